"""Checks that a text is a sentence of a grammar, with Earley's algorithm.

Lark's own parser accepts the same texts, but cannot be stopped at a time limit. It also builds a
parse forest, and took 13 to 90 times as long on the grammars that were measured.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from asyncsdk.schemas import limits
from asyncsdk.schemas.grammar import LoadedGrammar
from asyncsdk.schemas.regex import compile_pattern, timed_match

_Item = tuple[int, int, int]
"""A rule's number, how many of its symbols have been read, and the position where it began."""

_END = "$end"


class _Failure(NamedTuple):
    """The furthest position that was reached, and the terminals that could have come next."""

    position: int
    expected: list[str]


class Recogniser:
    """Checks texts against one grammar. It builds no parse tree."""

    def __init__(self, grammar: LoadedGrammar) -> None:
        self._ignored = grammar.ignored
        self._display_names = {
            terminal.name: f"{terminal.pattern.raw or terminal.name:.40}"
            for terminal in grammar.terminals
        }
        self._display_names[_END] = "the end"
        self._terminals = {
            terminal.name: compile_pattern(terminal.pattern.to_regexp())
            for terminal in grammar.terminals
        }
        # Rule 0 is our own: the grammar's `start`, and then the end of the text.
        self._heads = ["", *(rule.origin.name for rule in grammar.rules)]
        self._bodies = [["start", _END]]
        self._bodies += [[symbol.name for symbol in rule.expansion] for rule in grammar.rules]
        self._rule_numbers: dict[str, list[int]] = {}
        for number, head in enumerate(self._heads):
            self._rule_numbers.setdefault(head, []).append(number)

    def find_error(self, text: str) -> str | None:
        """Say why the text is not a sentence, or return `None`. May raise `TimeoutError`."""
        # The first pass tries one match of each terminal, which is quick and usually enough.
        if self._read(text, thorough=False) is None:
            return None
        failure = self._read(text, thorough=True)
        return None if failure is None else self._describe(failure, text)

    def _describe(self, failure: _Failure, text: str) -> str:
        position = failure.position
        line = text.count("\n", 0, position) + 1
        column = position - text.rfind("\n", 0, position)
        found = repr(text[position : position + 20]) if position < len(text) else "the end"
        names = sorted(self._display_names.get(name, name) for name in failure.expected)
        wanted = " or ".join(names[:8]) or "nothing"
        return f"at line {line}, column {column}, found {found} but expected {wanted}"

    def _read(self, text: str, *, thorough: bool) -> _Failure | None:
        """Run Earley's algorithm over the text. Return `None` if it is a sentence."""
        items_at: defaultdict[int, set[_Item]] = defaultdict(set, {0: {(0, 0, 0)}})
        # For each position, the items there that wait for each rule name.
        waiting: dict[int, dict[str, list[_Item]]] = {}
        failure = _Failure(0, [])
        for position in range(len(text) + 1):
            if not (items := items_at.pop(position, None)):
                continue
            wanted = self._predict_and_complete(items, position, waiting)
            if position == len(text) and _END in wanted:
                return None
            failure = _Failure(position, list(wanted))
            for name, scanning in wanted.items():
                for end in self._match_ends(name, text, position, thorough=thorough):
                    items_at[end].update((rule, dot + 1, start) for rule, dot, start in scanning)
            for name in self._ignored:
                for end in self._match_ends(name, text, position, thorough=False):
                    items_at[end].update(*wanted.values())
        return failure

    def _predict_and_complete(
        self, items: set[_Item], position: int, waiting: dict[int, dict[str, list[_Item]]]
    ) -> dict[str, list[_Item]]:
        """Begin and finish rules at one position. Return the items that want each terminal."""
        here = waiting[position] = {}
        wanted: dict[str, list[_Item]] = {}
        empty: set[str] = set()  # The rule names that have matched no text here.
        pending = list(items)
        while pending:
            limits.check_time()
            rule, dot, start = item = pending.pop()
            found: list[_Item] = []
            if dot == len(self._bodies[rule]):  # The rule is finished, so its parents move on.
                if start == position:
                    empty.add(self._heads[rule])
                parents = waiting[start].get(self._heads[rule], ())
                found = [(parent, read + 1, began) for parent, read, began in parents]
            elif (name := self._bodies[rule][dot]) not in self._rule_numbers:
                wanted.setdefault(name, []).append(item)
            else:  # It waits for another rule, which begins here.
                if name not in here:
                    found = [(number, 0, position) for number in self._rule_numbers[name]]
                here.setdefault(name, []).append(item)
                if name in empty:
                    found.append((rule, dot + 1, start))
            pending += [new for new in found if new not in items]
            items.update(found)
        return wanted

    def _match_ends(self, name: str, text: str, position: int, *, thorough: bool) -> Iterator[int]:
        """Yield where a terminal's match ends. If `thorough`, also try each prefix of the match."""
        pattern = self._terminals.get(name)
        if pattern is None or not (longest := timed_match(pattern.match, text, position)):
            return
        yield longest.end()
        if thorough:
            for end in range(position + 1, longest.end()):
                if found := timed_match(pattern.match, text[position:end]):
                    yield position + found.end()
