"""Merges the items that the pieces of a document list, so that each is listed once.

Only the text that two pieces share can give an item twice. Two sightings are one item if their
values stand at the same places there, and none of their values disagree.

A value may be only implied, as a count of 1 is, and yet match some unrelated text. So the places
that count are those of an item's *core*: the values in the sentence of its longest text.
"""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from asyncsdk.calls.places import Leaf, placed_leaves
from asyncsdk.schemas.json import Fitting, Shape
from asyncsdk.schemas.source import Span
from asyncsdk.support.threads import take_turns
from asyncsdk.tasks.pieces import Piece, crosses
from asyncsdk.types import Evidence, Result
from asyncsdk.types.paths import Path, pointer_of

_EXTENT = attrgetter("extent")


@dataclass(frozen=True, eq=False)
class Sighting:
    """An item, as one piece lists it. All offsets count from the document's start."""

    piece: Piece
    value: Any
    data: Any
    """As the model wrote it."""
    evidence: Mapping[str, Evidence]
    """By pointer within the item."""
    places: Mapping[Path, Span]
    """Where its values stand, for those that the text spells."""
    core: Mapping[Path, Span]

    @cached_property
    def key(self) -> str:
        return json.dumps(self.data, sort_keys=True)

    @cached_property
    def leaves(self) -> dict[Path, Any]:
        parts = Fitting().parts(None, self.data)
        scalars = (part for part in parts if not isinstance(part.value, dict | list))
        return {path: value for path, value, _ in scalars if value not in (None, "")}

    @cached_property
    def extent(self) -> Span:
        return self._around(self.places.values())

    @cached_property
    def position(self) -> int:
        return self._around(self.core.values())[0]

    @property
    def is_spread_out(self) -> bool:
        """Whether it takes several lines or sentences."""
        return len(self.core) < len(self.places)

    @property
    def is_at_its_seam(self) -> bool:
        """Whether a bridge lists it, and the pieces on both sides may have seen only parts."""
        if (seam := self.piece.seam) is None:
            return False
        return crosses(self.extent, seam) or (self.is_spread_out and _overlap(self.extent, seam))

    def is_same_item(self, other: "Sighting") -> bool:
        """Two pieces may each see only a part of an item, or of one of its texts."""
        placed = self.places.keys() & other.places.keys()
        meeting = {path for path in placed if _overlap(self.places[path], other.places[path])}
        for path in self.leaves.keys() & other.leaves.keys():
            may_be_a_part = path in meeting and isinstance(self.leaves[path], str)
            if self.leaves[path] != other.leaves[path] and not may_be_a_part:
                return False
        in_both, in_either = self.core.keys() & other.core.keys(), {*self.core, *other.core}
        return in_both <= meeting and not meeting.isdisjoint(in_either)

    def rank(self) -> tuple[int, int, float]:
        """Of two sightings, the fuller is kept, and then the surer."""
        covered = sum(end - start for start, end in self.places.values())
        least = min((each.probability for each in self.evidence.values()), default=0)
        return len(self.leaves), covered, least

    def _around(self, spans: Iterable[Span]) -> Span:
        offsets = [offset for span in spans for offset in span] or [self.piece.start]
        return min(offsets), max(offsets)


def sightings_in(document: str, piece: Piece, shape: Shape, result: Result[Any]) -> list[Sighting]:
    """Return a piece's items. One that the model repeats at the same place is listed once."""
    take_turns()
    data = json.loads(result.text)
    evidence: defaultdict[str, dict[str, Evidence]] = defaultdict(dict)
    for pointer, each in result.evidence.items():
        index, slash, rest = pointer[1:].partition("/")
        evidence[index][slash + rest] = each
    placed: defaultdict[object, list[Leaf]] = defaultdict(list)
    for leaf in placed_leaves(shape, data, document[piece.start : piece.end]):
        leaf.span = (piece.start + leaf.span[0], piece.start + leaf.span[1])
        placed[leaf.path[0]].append(leaf)
        own, pointer = evidence[str(leaf.path[0])], pointer_of(leaf.path[1:])
        if leaf.is_quote and pointer in own:
            own[pointer] = replace(own[pointer], span=leaf.span)
    distinct: dict[object, Sighting] = {}
    for at, (value, written) in enumerate(zip(result.value, data, strict=True)):
        places, core = _places_of(placed[at]), _places_of(_core_of(placed[at]))
        found = Sighting(piece, value, written, evidence[str(at)], places, core)
        is_located = 0 < len(places) == len(found.leaves) or any(x.is_text for x in placed[at])
        distinct.setdefault((found.key, *places.values()) if is_located else at, found)
    return list(distinct.values())


def _core_of(leaves: list[Leaf]) -> list[Leaf]:
    main = max(leaves, key=lambda x: (x.is_quote, x.is_text, x.span[1] - x.span[0]), default=None)
    return [leaf for leaf in leaves if main and leaf.sentence == main.sentence]


def _places_of(leaves: list[Leaf]) -> dict[Path, Span]:
    return {leaf.path[1:]: leaf.span for leaf in leaves}


class Doubt(NamedTuple):
    """Equal items from two pieces, of which the places cannot tell whether they are the same."""

    shared: Piece
    pairs: list[tuple[Sighting, Sighting]]
    merged: list[Sighting]
    """The items of the shared text that are known to be the same."""


def merge(
    document: str, found: Mapping[Piece, list[Sighting]]
) -> tuple[list[Sighting], list[Doubt]]:
    """Return the items, and the doubts that only a look at the shared text alone can settle."""
    settled: list[Sighting] = []
    recent: list[Sighting] = []  # Those that a later piece may see again.
    matched: set[Sighting] = set()
    ordinary = sorted(piece for piece in found if piece.seam is None)
    for piece in ordinary:
        take_turns()
        settled += [item for item in recent if item.piece.end <= piece.start]
        recent = [item for item in recent if item.piece.end > piece.start]
        recent = _merged(recent, found[piece], matched)
    crossing = [item for items in found.values() for item in items if item.is_at_its_seam]
    items = bridged([*settled, *recent], crossing)
    unmatched = set(items) - matched
    doubts = []
    for first, second in pairwise(ordinary):
        shared = Piece(second.start, min(first.end, second.end))
        unsure = [item for item in found[second] if _may_be_in(document, shared, item)]
        if pairs := list(_equal(found[first], unsure, unmatched)):
            merged = [x for x in found[second] if x not in unmatched and x.position < shared.end]
            doubts.append(Doubt(shared, pairs, merged))
    return items, doubts


def duplicates(doubt: Doubt, in_shared_text: Iterable[Sighting]) -> Iterator[Sighting]:
    """Yield one of each pair whose item the shared text holds: the one that was placed outside."""
    counts = Counter(item.key for item in in_shared_text)
    counts.subtract(item.key for item in doubt.merged)
    for first, second in doubt.pairs:
        if counts[first.key] > 0:
            counts[first.key] -= 1
            yield second if first.position >= doubt.shared.start else first


def _merged(
    earlier: list[Sighting], found: Sequence[Sighting], matched: set[Sighting]
) -> list[Sighting]:
    """Add one piece's items. Each earlier item is the same as at most one of them."""
    unmatched, new = list(earlier), list(found)
    for needs_equal_data in (True, False):
        for at, item in enumerate(new):
            candidates = (x for x in unmatched if x.key == item.key or not needs_equal_data)
            if item not in matched and (twin := next(filter(item.is_same_item, candidates), None)):
                unmatched.remove(twin)
                later = max(twin.piece, item.piece, key=attrgetter("end"))
                new[at] = replace(max(twin, item, key=Sighting.rank), piece=later)
                matched.add(new[at])
    return [*unmatched, *new]


def bridged(items: list[Sighting], crossing: list[Sighting]) -> list[Sighting]:
    """Put each item of a bridge in place of the parts that the pieces on both sides have seen."""
    longest = max((end - start for start, end in map(_EXTENT, items + crossing)), default=0)
    items = sorted(items, key=_EXTENT)
    for item in crossing:
        start, end = item.extent
        low, high = (bisect_left(items, (at, 0), key=_EXTENT) for at in (start - longest, end))
        parts = list(filter(item.is_same_item, items[low:high]))
        if all(part.rank() < item.rank() for part in parts):
            others = (other for other in items[low:high] if other not in parts)
            items[low:high] = sorted([*others, item], key=_EXTENT)
    return items


def _may_be_in(document: str, shared: Piece, item: Sighting) -> bool:
    """Whether an item could come from the shared text, wherever it has been placed."""
    text = document[shared.start : shared.end].casefold()
    spelled = (document[start:end].casefold() for start, end in item.core.values())
    return bool(text) and all(each in text for each in spelled)


def _equal(
    first: Sequence[Sighting], second: Sequence[Sighting], kept: set[Sighting]
) -> Iterator[tuple[Sighting, Sighting]]:
    """Pair the last items of one piece with equal ones at the start of the next."""
    waiting: defaultdict[str, list[Sighting]] = defaultdict(list)
    for item in first:
        if item in kept:
            waiting[item.key].append(item)
    for item in second:
        if item in kept and waiting[item.key]:
            yield waiting[item.key].pop(), item


def _overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]
