"""Lark and GBNF grammars: checking them, and restating them for the backends."""

import re
from collections import defaultdict
from functools import cache
from typing import Literal, NamedTuple

import lark

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, expansion, limits, patterns
from asyncsdk.schemas.gbnf import gbnf_to_lark
from asyncsdk.schemas.spec import Rule, Spec

_BUNDLED = ("common.lark", "python.lark", "unicode.lark")
_LONGEST_EXAMPLE = 2048


class Rules(NamedTuple):
    """A grammar with its imports, templates and shorthand resolved."""

    terminals: list[lark.lexer.TerminalDef]
    rules: list[lark.grammar.Rule]
    ignored: list[str]


class Plain(NamedTuple):
    """A restated grammar, what the restating loses, and a short sentence."""

    text: str
    unenforced: tuple[Rule, ...]
    example: str


def detect_syntax(text: str) -> Literal["lark", "gbnf"]:
    return "gbnf" if re.search(r"^[ \t]*[\w-]+\s*::=", text, re.M) else "lark"


def load(spec: Spec) -> Rules:
    limits.check("grammar", len(spec.source), limits.GRAMMAR_CHARACTERS, "characters")
    try:
        spec.source.encode()
        text = gbnf_to_lark(spec.source) if spec.kind == "gbnf" else spec.source
        expansion.check_grammar(text)
        builder = lark.load_grammar.GrammarBuilder(import_paths=[_refuse_files])
        builder.load_grammar(text, "<string>")
        grammar = Rules(*builder.build().compile(["start"], set()))
        _check(grammar)
    except (SchemaError, TimeoutError):
        raise
    except Exception as error:
        raise SchemaError(f"The {spec.kind} grammar is broken: {error!s:.500}") from None
    return grammar


def _check(grammar: Rules) -> None:
    defined = {rule.origin.name for rule in grammar.rules}
    if "start" not in defined:
        raise SchemaError("The grammar has no `start` rule.")
    for name in {it.name for r in grammar.rules for it in r.expansion if not it.is_term} - defined:
        raise ValueError(f"the rule {name} is used, but not defined.")
    sources = [terminal.pattern.to_regexp() for terminal in grammar.terminals]
    patterns.check_unrolled("set of terminals", sum(map(patterns.unrolled_size, sources)))
    for terminal in grammar.terminals:
        if terminal.pattern.min_width == 0:
            raise ValueError(f"the terminal {terminal.user_repr()} can match empty text.")


def _refuse_files(base: object, name: str) -> tuple[str, str]:
    if (base is None and name in _BUNDLED) or isinstance(base, lark.load_grammar.PackageResource):
        raise OSError  # Lark goes on to its own library.
    raise SchemaError(f"A grammar may import only Lark's own libraries, not {name!r}.")


def plain_lark(spec: Spec, *, by_character: bool) -> Plain:
    """The grammar as plain rules and portable terminals.

    `by_character` is for a backend whose lexer never gives a character back. It could not finish
    `[a-z]+ "ing"`, and would force letters for ever in `"a"+ "ab"`. So each terminal becomes a
    rule over single characters, which leaves the lexer nothing to decide.
    """
    grammar = load(spec)
    prefix = "t" if by_character else "T"
    names = {"start": "start"} | {it.name: f"{prefix}{n}" for n, it in enumerate(grammar.terminals)}
    ignored = " | ".join(names[name] for name in grammar.ignored)
    rules = _finite_rules(grammar)
    alternatives = defaultdict(list)
    for rule in rules:
        for symbol in (rule.origin, *rule.expansion):
            names.setdefault(symbol.name, f"r{len(names)}")
        gap = " gap" if ignored and by_character else ""
        body = " ".join(names[it.name] + gap * it.is_term for it in rule.expansion)
        alternatives[names[rule.origin.name]].append(body or '""')
    lines = [f"{name}: {' | '.join(bodies)}" for name, bodies in alternatives.items()]

    unenforced = []
    examples = {}
    for terminal in grammar.terminals:
        written = patterns.portable(_source(terminal), patterns.Dialect(lazy=True), searching=False)
        body = patterns.as_rule(written.parts[0]) if by_character else f"/{written.parts[0]}/"
        lines.append(f"{names[terminal.name]}: {body}")
        examples[terminal.name] = written.example[-_LONGEST_EXAMPLE:]
        if not written.exact or written.parts[1:]:
            unenforced.append(Rule(f"#/{terminal.name}", "pattern"))
    if ignored:
        lines.append(f"gap: ({ignored})*" if by_character else f"%ignore {ignored}")
    for rule in rules:
        example = "".join(examples[it.name] for it in rule.expansion)[-_LONGEST_EXAMPLE:]
        budget.spend()
        name = rule.origin.name
        examples[name] = min(examples.get(name, example), example, key=len)
    return Plain("\n".join(lines) + "\n", tuple(unenforced), examples["start"])


def _finite_rules(grammar: Rules) -> list[lark.grammar.Rule]:
    """The rules that can come to an end, each after those that it needs for that.

    On the others, a backend may force text for ever.
    """
    finite = {terminal.name for terminal in grammar.terminals}
    missing = {rule: {it.name for it in rule.expansion} - finite for rule in grammar.rules}
    users = defaultdict(list)
    for rule, names in missing.items():
        for symbol in rule.expansion:
            if symbol.is_term and symbol.name in names:
                raise SchemaError(f"The terminal {symbol.name} is declared, but has no pattern.")
        for name in names:
            users[name].append(rule)
    found = [rule for rule, names in missing.items() if not names]
    for rule in found:  # The list grows as we go.
        finite.add(rule.origin.name)
        for user in users.pop(rule.origin.name, ()):
            missing[user].remove(rule.origin.name)
            if not missing[user]:
                found.append(user)
    if "start" not in finite:
        raise SchemaError("The grammar has no sentence: its first rule never comes to an end.")
    return found


def _source(terminal: lark.lexer.TerminalDef) -> str:
    return terminal.pattern.to_regexp().replace(_escaped_string(), r'"(?:[^"\\\n]|\\.)*"')


@cache
def _escaped_string() -> str:
    """Lark's pattern for a quoted string, which looks behind where a plain one would do."""
    parser = lark.Lark("start: ESCAPED_STRING\n%import common.ESCAPED_STRING")
    return parser.get_terminal("ESCAPED_STRING").pattern.to_regexp()
