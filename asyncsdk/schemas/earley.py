"""Says whether a text is a sentence of a grammar, by Earley's method.

Lark's own parser reads a grammar alike, but takes cubic time to set up and cannot be stopped.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from asyncsdk.schemas import budget, patterns
from asyncsdk.schemas.grammars import Rules

_Item = tuple[int, int, int]
"""A rule's number, how many of its symbols have been read, and where it began."""

_END = "$end"


class _Failure(NamedTuple):
    position: int
    expected: list[str]


class Recogniser:
    def __init__(self, grammar: Rules) -> None:
        self._ignored = grammar.ignored
        self._shown = {it.name: f"{it.pattern.raw or it.name:.40}" for it in grammar.terminals}
        self._shown[_END] = "the end"
        self._terminals = {
            it.name: patterns.compile_checked(it.pattern.to_regexp()) for it in grammar.terminals
        }
        self._heads = ["", *(rule.origin.name for rule in grammar.rules)]
        self._bodies = [["start", _END], *([it.name for it in r.expansion] for r in grammar.rules)]
        self._numbers: dict[str, list[int]] = {}
        for number, head in enumerate(self._heads):
            self._numbers.setdefault(head, []).append(number)

    def complaint(self, text: str) -> str | None:
        """Why the text is no sentence, if it is none. May raise `TimeoutError`."""
        failure = self._read(text, thorough=False) and self._read(text, thorough=True)
        if failure is None:
            return None
        position, expected = failure
        line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
        found = f"{text[position : position + 20]!r}" if text[position:] else "the end"
        wanted = " or ".join(sorted(self._shown.get(it, it) for it in expected)[:8]) or "nothing"
        return f"at line {line}, column {column}, found {found} but expected {wanted}"

    def _read(self, text: str, *, thorough: bool) -> _Failure | None:
        arriving: defaultdict[int, set[_Item]] = defaultdict(set, {0: {(0, 0, 0)}})
        waiting: dict[int, dict[str, list[_Item]]] = {}
        failure = _Failure(0, [])
        for position in range(len(text) + 1):
            if not (items := arriving.pop(position, None)):
                continue
            wanted = self._close(items, position, waiting)
            if position == len(text) and _END in wanted:
                return None
            failure = _Failure(position, list(wanted))
            for name, readers in wanted.items():
                for end in self._ends(name, text, position, thorough=thorough):
                    arriving[end].update((rule, dot + 1, start) for rule, dot, start in readers)
            for name in self._ignored:
                for end in self._ends(name, text, position, thorough=False):
                    arriving[end].update(*wanted.values())
        return failure

    def _close(
        self, items: set[_Item], position: int, waiting: dict[int, dict[str, list[_Item]]]
    ) -> dict[str, list[_Item]]:
        """Begin and finish rules at one position. Return the items that wait for each terminal."""
        here = waiting[position] = {}
        wanted: dict[str, list[_Item]] = {}
        empty: set[str] = set()
        pending = list(items)
        while pending:
            budget.spend()
            rule, dot, start = item = pending.pop()
            found: list[_Item] = []
            if dot == len(self._bodies[rule]):
                if start == position:
                    empty.add(self._heads[rule])
                parents = waiting[start].get(self._heads[rule], ())
                found = [(parent, read + 1, began) for parent, read, began in parents]
            elif (name := self._bodies[rule][dot]) not in self._numbers:
                wanted.setdefault(name, []).append(item)
            else:
                if name not in here:
                    found = [(number, 0, position) for number in self._numbers[name]]
                here.setdefault(name, []).append(item)
                if name in empty:
                    found.append((rule, dot + 1, start))
            pending += [it for it in found if it not in items]
            items.update(found)
        return wanted

    def _ends(self, name: str, text: str, position: int, *, thorough: bool) -> Iterator[int]:
        """Where a terminal's match ends; if `thorough`, its matches in each start of that too."""
        pattern = self._terminals.get(name)
        if pattern and (longest := patterns.timed(pattern.match, text, position)):
            yield longest.end()
            for end in range(position + 1, longest.end()) if thorough else ():
                if found := patterns.timed(pattern.match, text[position:end]):
                    yield position + found.end()
