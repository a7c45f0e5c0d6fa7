"""Finds where in its source each value of an answer stands.

A value may occur many times. The right occurrence is the one beside the rest of its *item*: the
values of one element of a list, or those outside all lists. So numbers and plain strings are placed
too, where the source spells them, although only a quote's place is reported as its span.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import Any

import regex

from asyncsdk.schemas.json import Fitting, Shape
from asyncsdk.schemas.source import Source, Span, single_spaced
from asyncsdk.support.threads import take_turns
from asyncsdk.types.paths import Path, field_of

# Group 1 ends a sentence, and group 2 a clause. Any other match ends a word.
_BREAK = regex.compile(r"([\n\r。！？]|[.!?](?=\s))|([,;，、；](?!\d))|[\s:：]")
_DIGITS = regex.compile(r"\d(?:.*\d)?")
# Costs, in words of distance: of each break between two values, and of text that is used already.
_WORD, _CLAUSE, _SENTENCE = 1, 4, 1000
_TAKEN = 8
_OCCURRENCES_TRIED = 32


@dataclass(eq=False)
class Leaf:
    """A string or a number of the answer that occurs in the source."""

    path: Path
    is_quote: bool
    is_text: bool
    """Whether it is a quote or free text. A number or an enum's member may be only implied."""
    occurrences: list[Span]
    """In order. Leaves with equal values share the list."""
    span: Span = (0, 0)
    anchor: int = 0
    """Where its item stands."""
    sentence: int = 0
    """The number of the sentence that holds its span."""


def placed_leaves(shape: Shape, data: Any, source: str) -> list[Leaf]:
    """Return the leaves of valid data that occur in the source, each with its `span`."""
    text = _Text(source)
    items: defaultdict[Path, list[Leaf]] = defaultdict(list)
    item_at: dict[Path, Path] = {}
    for path, value, own in Fitting(text.holds).parts(shape, data):
        item = item_at.setdefault(path, item_at.get(path[:-1], ()))
        is_quote = bool(own and own.quoted)
        if isinstance(value, list) and not (own and own.prefix):  # A tuple is one item.
            item_at.update({(*path, at): (*path, at) for at in range(len(value))})
        elif occurrences := text.occurrences(value, is_quote):
            is_text = isinstance(value, str) and not (own and own.values)
            items[item].append(Leaf(path, is_quote, is_text, occurrences))
    placer = _Placer(text)
    for leaves in items.values():
        take_turns()
        placer.place(leaves)
    placed = [leaf for leaves in items.values() for leaf in leaves]
    _put_in_order(placed, text)
    return placed


class _Text(Source):
    """A source in which any value can be looked up, and distances measured."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._found: dict[tuple[str, bool], list[Span]] = {}
        self._breaks = [-1]
        self._costs = [0]  # The total up to each break.
        self._sentence_ends: list[int] = []
        for match in _BREAK.finditer(text):
            if match[1]:
                cost = _SENTENCE
                self._sentence_ends.append(match.start())
            else:
                cost = _CLAUSE if match[2] else _WORD
            self._breaks.append(match.start())
            self._costs.append(self._costs[-1] + cost)

    def occurrences(self, value: object, is_quote: bool) -> list[Span]:
        """Find a value. Only a quote must match in case."""
        if isinstance(value, int | float) and not isinstance(value, bool):
            return self._numbers.get(abs(value), [])
        if not isinstance(value, str):
            return []
        if (value, is_quote) not in self._found:
            if is_quote:
                spans = self.spans(value)
            else:
                spans = self._lowered.spans(_lower(single_spaced(value)))
            self._found[value, is_quote] = list(spans)
        return self._found[value, is_quote]

    def distance(self, one: Span, other: Span) -> int:
        start, end = min(one[1], other[1]), max(one[0], other[0])
        before, after = (self._costs[bisect_left(self._breaks, at) - 1] for at in (start, end))
        return max(after - before, 0)

    def sentence_of(self, span: Span) -> int:
        return bisect_left(self._sentence_ends, span[0])

    @cached_property
    def _lowered(self) -> Source:
        return Source(_lower(self.text))

    @cached_property
    def _numbers(self) -> dict[float, list[Span]]:
        found = defaultdict(list)
        for start, end in pairwise(self.edges()):
            if digits := _DIGITS.search(self.text, start, end):
                for number in set(_readings(digits[0])):
                    found[number].append((start, end))
        return found


def _lower(text: str) -> str:
    return text.replace("İ", "I").lower()  # That letter alone would change the offsets.


def _readings(digits: str) -> Iterator[float]:
    """Yield the number with a point, and then with a comma, as its decimal mark."""
    for mark in ".,":
        with suppress(ValueError):
            yield float(regex.sub(rf"[^\w{mark}]", "", digits).replace(mark, "."))


class _Placer:
    """Places one item after another. Each field of a list prefers text that it has not used."""

    def __init__(self, text: _Text) -> None:
        self._text = text
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._untried: dict[tuple[str, int], list[Span]] = {}

    def place(self, leaves: list[Leaf]) -> None:
        """Try each place of the rarest leaf, and keep the one with the others closest to it.

        The rarest text is tried too, since a value that is only implied may match any other text.
        """
        unused = {leaf: self._unused(leaf) for leaf in leaves}
        by_rarity = sorted(leaves, key=lambda leaf: (not unused[leaf], len(leaf.occurrences)))
        rarest_text = next((leaf for leaf in by_rarity if leaf.is_text), by_rarity[0])
        tried = (
            (anchor, *self._beside(leaves, leaf, anchor))
            for leaf in dict.fromkeys((rarest_text, by_rarity[0]))
            for anchor in unused[leaf] or leaf.occurrences[:_OCCURRENCES_TRIED]
        )
        anchor, _, spans = min(tried, key=itemgetter(1))
        for leaf, span in zip(leaves, spans, strict=True):
            leaf.span, leaf.anchor, leaf.sentence = span, anchor[0], self._text.sentence_of(span)
            self._taken[field_of(leaf.path)].update(range(*span))

    def _beside(self, leaves: list[Leaf], anchored: Leaf, anchor: Span) -> tuple[int, list[Span]]:
        """Return the cost and the places of an item's leaves, if one of them is at `anchor`."""
        order = leaves.index(anchored)
        total, spans = _TAKEN * self._is_taken(anchored, anchor), []
        for at, leaf in enumerate(leaves):
            cost, span = (0, anchor) if at == order else self._nearest(leaf, anchor, at > order)
            if anchored.is_text and not leaf.is_text:  # It may be only implied, and so far away.
                cost = min(cost, _SENTENCE)
            total += cost
            spans.append(span)
        return total, spans

    def _unused(self, leaf: Leaf) -> list[Span]:
        """Return the first occurrences that the leaf's field has not taken."""
        key = (field_of(leaf.path), id(leaf.occurrences))
        if key not in self._untried:
            self._untried[key] = list(leaf.occurrences)
        spans = self._untried[key]
        at = 0
        while at < min(len(spans), _OCCURRENCES_TRIED):
            if self._is_taken(leaf, spans[at]):
                del spans[at]
            else:
                at += 1
        return spans[:_OCCURRENCES_TRIED]

    def _nearest(self, leaf: Leaf, anchor: Span, follows: bool) -> tuple[int, Span]:
        """Of two places that are equally near, take the one that keeps the answer's order."""
        at = bisect_left(leaf.occurrences, anchor)
        near = leaf.occurrences[max(at - 2, 0) : at + 2]
        if follows:
            near.reverse()
        return min(((self._cost(leaf, span, anchor), span) for span in near), key=itemgetter(0))

    def _cost(self, leaf: Leaf, span: Span, anchor: Span) -> int:
        is_taken = self._is_taken(leaf, span) or (span[0] < anchor[1] and anchor[0] < span[1])
        return self._text.distance(span, anchor) + _TAKEN * is_taken

    def _is_taken(self, leaf: Leaf, span: Span) -> bool:
        return not self._taken[field_of(leaf.path)].isdisjoint(range(*span))


def _put_in_order(leaves: list[Leaf], text: _Text) -> None:
    """Where a sentence has one occurrence for each leaf of a value, pair them off in order.

    Nearness alone would give 10 to the second Ann in "Ann paid a sum of 10 and Ann paid 20".
    """
    groups: defaultdict[tuple[int, int], list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        groups[id(leaf.occurrences), leaf.sentence].append(leaf)
    for (_, sentence), group in groups.items():
        every = group[0].occurrences
        start = bisect_left(every, sentence, key=text.sentence_of)
        end = bisect_left(every, sentence + 1, key=text.sentence_of)
        if end - start == len(group):
            group.sort(key=lambda leaf: leaf.anchor)
            for leaf, span in zip(group, every[start:end], strict=True):
                leaf.span = span
