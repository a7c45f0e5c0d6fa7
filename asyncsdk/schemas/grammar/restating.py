"""Restates a grammar in the plain subset of Lark that the backends read."""

import heapq
import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import lark

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.grammar.loading import LoadedGrammar, load_grammar
from asyncsdk.schemas.regex import Dialect, restate_pattern
from asyncsdk.types import Rule, Spec

_MAX_EXAMPLE_LENGTH = 2048
# One token of a restated pattern. Group 1 is set if it matches a character, and not for operators.
_PATTERN_TOKEN = re.compile(r"\(\?:|[)|*+]|\{[0-9,]+\}|(\[[^\]]*\]|\\x..|\\.|.)", re.S)


class RestatedGrammar(NamedTuple):
    text: str
    unenforced: tuple[Rule, ...]
    """The terminals whose restated patterns admit more than the original ones."""
    example: str
    """A short sentence, or the end of one."""


def restate_grammar(spec: Spec, *, by_character: bool) -> RestatedGrammar:
    """Write a grammar as plain rules and restated terminals.

    `by_character` is for a backend whose lexer always takes the longest match. Such a lexer could
    not finish `[a-z]+ "ing"`, and would force letters for ever in `"a"+ "ab"`. So each terminal
    becomes a rule over single characters, which leaves the lexer nothing to decide.
    """
    grammar = load_grammar(spec)
    prefix = "t" if by_character else "T"
    names = {terminal.name: f"{prefix}{n}" for n, terminal in enumerate(grammar.terminals)}
    lines = []
    unenforced = []
    examples = {}
    for terminal in grammar.terminals:
        restated = restate_pattern(_terminal_pattern(terminal), Dialect(lazy=True), searching=False)
        body = _pattern_as_rule(restated.parts[0]) if by_character else f"/{restated.parts[0]}/"
        lines.append(f"{names[terminal.name]}: {body}")
        examples[terminal.name] = restated.example
        if not restated.exact or restated.parts[1:]:
            unenforced.append(Rule(f"#/{terminal.name}", "pattern"))

    # Ignored text may come at the start and after each terminal. The backends' own `%ignore`
    # leaves out the start.
    gap = " gap" if grammar.ignored else ""
    if gap:
        lines.append(f"gap: ({' | '.join(names[name] for name in grammar.ignored)})*")
    alternatives = defaultdict(list)
    for rule in _finite_rules(grammar, {name: len(text) for name, text in examples.items()}):
        limits.check_time()
        name = rule.origin.name
        names.setdefault(name, f"r{len(names)}")
        body = " ".join(names[symbol.name] + gap * symbol.is_term for symbol in rule.expansion)
        alternatives[names[name]].append(body or '""')
        if name not in examples:
            example = "".join(examples[symbol.name] for symbol in rule.expansion)
            examples[name] = example[-_MAX_EXAMPLE_LENGTH:]
    lines += [f"{name}: {' | '.join(bodies)}" for name, bodies in alternatives.items()]
    text = "\n".join([f"start:{gap} {names['start']}", *lines, ""])
    return RestatedGrammar(text, tuple(unenforced), examples["start"])


def _finite_rules(
    grammar: LoadedGrammar, terminal_lengths: dict[str, int]
) -> list[lark.grammar.Rule]:
    """Return the rules that can end within the limit, each after the rules that it relies on.

    The others are left out, since a backend that enters one may force text for ever. The first
    rule of each name is the one with the shortest text.
    """
    lengths = dict(terminal_lengths)
    missing = [
        {symbol.name for symbol in rule.expansion if symbol.name not in lengths}
        for rule in grammar.rules
    ]
    users = defaultdict(list)
    ready: list[tuple[int, int]] = []  # A heap of each rule's shortest length, and its index.

    def offer(index: int) -> None:
        if not missing[index]:
            length = sum(lengths[symbol.name] for symbol in grammar.rules[index].expansion)
            # The cap keeps the numbers small where each rule doubles the last.
            heapq.heappush(ready, (min(length, limits.SENTENCE_CHARACTERS + 1), index))

    for index, rule in enumerate(grammar.rules):
        for symbol in rule.expansion:
            if symbol.is_term and symbol.name not in lengths:
                raise SchemaError(f"The terminal {symbol.name} is declared, but has no pattern.")
        for name in missing[index]:
            users[name].append(index)
        offer(index)
    finite_rules = []
    while ready:
        length, index = heapq.heappop(ready)
        rule = grammar.rules[index]
        lengths.setdefault(rule.origin.name, length)
        if length <= limits.SENTENCE_CHARACTERS:
            finite_rules.append(rule)
        for user in users.pop(rule.origin.name, ()):
            missing[user].remove(rule.origin.name)
            offer(user)
    if "start" not in lengths:
        raise SchemaError("The grammar has no sentence: its first rule never comes to an end.")
    limit = limits.SENTENCE_CHARACTERS
    limits.check("grammar", lengths["start"], limit, "characters in its shortest sentence")
    return finite_rules


def _pattern_as_rule(restated: str) -> str:
    """Write a restated pattern as the body of a Lark rule, with a terminal for each character."""

    def translate(token: re.Match[str]) -> str:
        return f" /{token[1]}/" if token[1] else token[0].replace("(?:", " (")

    return _PATTERN_TOKEN.sub(translate, restated).strip() or '""'


def _terminal_pattern(terminal: lark.lexer.TerminalDef) -> str:
    """Return a terminal's pattern, with Lark's `ESCAPED_STRING` replaced by a regular one."""
    return terminal.pattern.to_regexp().replace(_escaped_string_pattern(), r'"(?:[^"\\\n]|\\.)*"')


@cache
def _escaped_string_pattern() -> str:
    """Return Lark's pattern for a quoted string. It has a look-behind, which backends lack."""
    parser = lark.Lark("start: ESCAPED_STRING\n%import common.ESCAPED_STRING")
    return parser.get_terminal("ESCAPED_STRING").pattern.to_regexp()
