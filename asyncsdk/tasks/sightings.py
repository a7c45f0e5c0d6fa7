"""Merges the items that the pieces of a document list, so that each is listed once.

Only the text that two pieces share can give an item twice. Two sightings are one item if their
values stand at the same places there, and none of their values disagree.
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

from asyncsdk.calls.places import placed_leaves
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
        starts, ends = zip(*self.places.values(), strict=True) if self.places else ((), ())
        return min(starts, default=self.piece.start), max(ends, default=self.piece.start)

    @property
    def is_placed(self) -> bool:
        """Whether the text spells all of it. Otherwise its place is a guess, or unknown."""
        return bool(self.places) and len(self.places) == len(self.leaves)

    def is_same_item(self, other: "Sighting") -> bool:
        """Two pieces may each see only a part of an item, or of one of its texts."""
        placed = self.places.keys() & other.places.keys()
        for path in self.leaves.keys() & other.leaves.keys():
            if path in placed and not _overlap(self.places[path], other.places[path]):
                return False
            may_be_a_part = path in placed and isinstance(self.leaves[path], str)
            if self.leaves[path] != other.leaves[path] and not may_be_a_part:
                return False
        return bool(placed)

    def rank(self) -> tuple[int, int, float]:
        """Of two sightings, the fuller is kept, and then the surer."""
        covered = sum(end - start for start, end in self.places.values())
        least = min((each.probability for each in self.evidence.values()), default=0)
        return len(self.leaves), covered, least


def sightings_in(document: str, piece: Piece, shape: Shape, result: Result[Any]) -> list[Sighting]:
    """Return a piece's items. One that the model repeats at the same place is listed once."""
    take_turns()
    data = json.loads(result.text)
    evidence: defaultdict[str, dict[str, Evidence]] = defaultdict(dict)
    for pointer, each in result.evidence.items():
        index, slash, rest = pointer[1:].partition("/")
        evidence[index][slash + rest] = each
    places: defaultdict[object, dict[Path, Span]] = defaultdict(dict)
    for leaf in placed_leaves(shape, data, document[piece.start : piece.end]):
        span = (piece.start + leaf.span[0], piece.start + leaf.span[1])
        places[leaf.path[0]][leaf.path[1:]] = span
        own, pointer = evidence[str(leaf.path[0])], pointer_of(leaf.path[1:])
        if leaf.is_quote and pointer in own:
            own[pointer] = replace(own[pointer], span=span)
    distinct: dict[object, Sighting] = {}
    for at, (value, written) in enumerate(zip(result.value, data, strict=True)):
        found = Sighting(piece, value, written, evidence[str(at)], places[at])
        distinct.setdefault((found.key, *found.places.values()) if found.places else at, found)
    return list(distinct.values())


class Doubt(NamedTuple):
    """Equal items from two pieces, of which the places cannot tell whether they are the same."""

    shared: Piece
    pairs: list[tuple[Sighting, Sighting]]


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
    crossing = [
        item
        for piece, items in found.items()
        for item in items
        if piece.seam and crosses(item.extent, piece.seam)
    ]
    items = _bridged([*settled, *recent], crossing)
    unmatched = set(items) - matched
    doubts = []
    for first, second in pairwise(ordinary):
        shared = Piece(second.start, min(first.end, second.end))
        unsure = [item for item in found[second] if _may_be_in(document, shared, item)]
        if pairs := list(_equal(found[first], unsure, unmatched)):
            doubts.append(Doubt(shared, pairs))
    return items, doubts


def duplicates(doubt: Doubt, in_shared_text: Iterable[Sighting]) -> Iterator[Sighting]:
    """Yield one of each pair whose item the shared text holds: the one that was placed outside."""
    counts = Counter(item.key for item in in_shared_text)
    for first, second in doubt.pairs:
        if counts[first.key] > 0:
            counts[first.key] -= 1
            yield second if first.extent[0] >= doubt.shared.start else first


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


def _bridged(items: list[Sighting], crossing: list[Sighting]) -> list[Sighting]:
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
    """Whether an item whose place is not sure could come from the shared text."""
    text = document[shared.start : shared.end].casefold()
    spelled = (document[start:end].casefold() for start, end in item.places.values())
    return bool(text) and not item.is_placed and all(each in text for each in spelled)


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
