"""Lark and GBNF grammars: checking them, recognising their sentences, and restating them."""

import re
import threading
import time
from collections import defaultdict
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import lark
import regex

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits, patterns
from asyncsdk.schemas.gbnf import gbnf_to_lark
from asyncsdk.schemas.spec import Rule, Spec

_BUNDLED = ("common.lark", "python.lark", "unicode.lark")
_LONGEST_EXAMPLE = 2048


class Plain(NamedTuple):
    """A restated grammar, what the restating loses, and a short sentence."""

    text: str
    unenforced: tuple[Rule, ...]
    example: str


def detect_syntax(text: str) -> Literal["lark", "gbnf"]:
    return "gbnf" if re.search(r"^[ \t]*[\w-]+\s*::=", text, re.M) else "lark"


def load(spec: Spec, lexer: str = "dynamic") -> lark.Lark:
    limits.check("grammar", len(spec.source), limits.GRAMMAR_CHARACTERS, "characters")
    try:
        spec.source.encode()
        text = gbnf_to_lark(spec.source) if spec.kind == "gbnf" else spec.source
        options: Any = {"lexer": lexer, "ambiguity": "forest", "regex": True}
        parser = lark.Lark(text, import_paths=[_refuse_files], **options)
    except SchemaError:
        raise
    except Exception as error:
        raise SchemaError(f"The {spec.kind} grammar is broken: {error!s:.500}") from None
    if not parser.rules:
        raise SchemaError("The grammar has no `start` rule.")
    return parser


def _refuse_files(base: object, name: str) -> tuple[str, str]:
    if (base is None and name in _BUNDLED) or isinstance(base, lark.load_grammar.PackageResource):
        raise OSError  # Lark goes on to its own library.
    raise SchemaError(f"A grammar may import only Lark's own libraries, not {name!r}.")


class Recogniser:
    """Says whether a text is a sentence of a grammar, within a time limit."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._call = threading.local()
        self._quick = self._time_limited(load(spec))

    def complaint(self, text: str) -> str | None:
        """Why the text is no sentence, if it is none. May raise `TimeoutError`."""
        self._call.deadline = time.monotonic() + limits.PARSE_SECONDS
        try:
            try:
                self._quick.parse(text)
            except lark.LarkError:
                self._thorough.parse(text)
        except lark.LarkError as error:
            return str(error).strip().splitlines()[0]
        return None

    @cached_property
    def _thorough(self) -> lark.Lark:
        """Also tries the shorter matches of each terminal."""
        return self._time_limited(load(self._spec, "dynamic_complete"))

    def _time_limited(self, parser: lark.Lark) -> lark.Lark:
        compiled = {
            it.name: patterns.compile_checked(it.pattern.to_regexp()) for it in parser.terminals
        }

        def match(terminal: Any, text: str, index: int = 0) -> regex.Match[str] | None:
            if time.monotonic() > self._call.deadline:
                raise TimeoutError
            pattern = compiled.get(terminal.name)
            return pattern and pattern.match(text, index, timeout=limits.MATCH_SECONDS)

        earley: Any = parser.parser.parser
        earley.term_matcher = match
        return parser


def plain_lark(spec: Spec, *, by_character: bool) -> Plain:
    """The grammar with its imports, templates and shorthand resolved.

    `by_character` is for a backend whose lexer never gives a character back. It could not finish
    `[a-z]+ "ing"`, and would force letters for ever in `"a"+ "ab"`. So each terminal becomes a
    rule over single characters, which leaves the lexer nothing to decide.
    """
    parser = load(spec)
    prefix = "t" if by_character else "T"
    names = {"start": "start"} | {it.name: f"{prefix}{n}" for n, it in enumerate(parser.terminals)}
    ignored = " | ".join(names[name] for name in parser.ignore_tokens)
    rules = _finite_rules(parser)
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
    for terminal in parser.terminals:
        written = patterns.portable(_source(terminal), patterns.Dialect(lazy=True), searching=False)
        body = patterns.as_rule(written.parts[0]) if by_character else f"/{written.parts[0]}/"
        lines.append(f"{names[terminal.name]}: {body}")
        examples[terminal.name] = written.example
        if not written.exact or written.parts[1:]:
            unenforced.append(Rule(f"#/{terminal.name}", "pattern"))
    if ignored:
        lines.append(f"gap: ({ignored})*" if by_character else f"%ignore {ignored}")
    for rule in rules:
        example = "".join(examples[it.name] for it in rule.expansion)[-_LONGEST_EXAMPLE:]
        name = rule.origin.name
        examples[name] = min(examples.get(name, example), example, key=len)
    return Plain("\n".join(lines) + "\n", tuple(unenforced), examples["start"])


def _finite_rules(parser: lark.Lark) -> list[lark.grammar.Rule]:
    """The rules that can come to an end, each after those that it needs for that.

    On the others, a backend may force text for ever.
    """
    finite = {terminal.name for terminal in parser.terminals}
    missing = {rule: {it.name for it in rule.expansion} - finite for rule in parser.rules}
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
