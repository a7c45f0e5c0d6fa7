"""Cuts a document into overlapping pieces, and merges their items so that each is listed once.

A piece ends at the edge of a sentence or a line. Where two neighbours share little text, an item
may lie across the *seam* between them, so one more piece, a *bridge*, covers that.

Only the text that two pieces share can give an item twice. Two sightings are one item if their
values stand at the same places there, and none of their values disagree.

A value may be only implied, as a count of 1 is, and yet match some unrelated text. So the places
that count are those of an item's *core*: the values in the sentence of its longest text.
"""

import json
import re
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
from asyncsdk.schemas.source import Source, Span
from asyncsdk.support.threads import take_turns
from asyncsdk.types import Evidence, Result
from asyncsdk.types.paths import Path, pointer_of

# A full stop ends no sentence after an initial or a short title, as in "J. Smith" or "Mr. Smith".
_SENTENCE = re.compile(
    r"""\S.*?(?:(?<=[。！？])|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)["'”’)\]]*(?=\s)|$)""",
    re.MULTILINE,
)
_UNITS_IN_A_PIECE = 4  # If they are cut from a long sentence.
_BRIDGE_REACH = 64
_SHORT_SENTENCE = 64
_EXTENT = attrgetter("extent")


class Piece(NamedTuple):
    """The span of the document that one prompt holds."""

    start: int
    end: int
    seam: Span | None = None
    """Set on a bridge: the start of one piece, and the end of the piece before it.

    Neither of those two holds an item that runs from before the first offset to after the second.
    """


def pieces_of(document: str, size: int, within: Piece | None = None) -> list[Piece]:
    """Cut a document, or a piece of it, and bridge the seams at which little text is shared.

    The bridges come last, since a checkpoint knows each piece by its index.
    """
    start, end, seam = within or Piece(0, len(document))
    pieces = [Piece(start + a, start + b) for a, b in cut(document[start:end], size)]
    reach = min(size // 2, _BRIDGE_REACH)  # A full stop may end only an abbreviation.
    found = [*pieces, *bridges(document, pieces, reach, enough=min(reach, _BRIDGE_REACH // 2))]
    if seam is None:
        return found
    return [each._replace(seam=seam) for each in found if _crosses(each[:2], seam)]


def split(document: str, piece: Piece) -> list[Piece] | None:
    """Cut a piece into shorter ones. Return `None` if it is one short sentence or line."""
    text = document[piece.start : piece.end]
    longest = max(len(sentence.rstrip()) for sentence in _SENTENCE.findall(text))
    size = max(2 * len(text) // 3, min(longest, _SHORT_SENTENCE))
    return pieces_of(document, size, piece) if size < len(text) else None


def bridges(document: str, pieces: Iterable[Piece], reach: int, *, enough: int) -> list[Piece]:
    """Cover `reach` characters to each side of a seam, unless `enough` are shared there."""
    neighbours = pairwise(sorted(piece for piece in pieces if piece.seam is None))
    apart = ((first, second) for first, second in neighbours if first.end - second.start < enough)
    return list(filter(None, (_bridge(document, *pair, reach) for pair in apart)))


def _bridge(document: str, first: Piece, second: Piece, reach: int) -> Piece | None:
    """Its ends are the edges of sentences if any are in reach, or else of words."""
    middle, seam = (first.end + second.start) // 2, (second.start, first.end)
    low, high = middle - reach, middle + reach
    around = document[first.start : second.end]
    sentences = [match.span() for match in _SENTENCE.finditer(around)]
    words = [span for span in pairwise(Source(around).edges()) if around[slice(*span)].strip()]
    start = end = None
    for spans in (words, sentences):
        shifted = [(first.start + a, first.start + b) for a, b in spans]
        start = min((a for a, _ in shifted if low <= a < min(seam)), default=start)
        end = max((b for _, b in shifted if max(seam) < b <= high), default=end)
    return None if start is None or end is None else Piece(start, end, seam)


def cut(document: str, size: int) -> list[Span]:
    """Return pieces of at most `size` characters, which cover all but whitespace.

    A piece starts with the last sentence of the one before it, if that leaves room for a new one.
    """
    units = list(_units(document, size))
    pieces: list[Span] = []
    first = 0
    while first < len(units):
        last = first
        while last + 1 < len(units) and units[last + 1][1] - units[first][0] <= size:
            last += 1
        pieces.append((units[first][0], units[last][1]))
        can_repeat = first < last < len(units) - 1 and units[last + 1][1] - units[last][0] <= size
        first = last if can_repeat else last + 1
    return pieces


def _units(document: str, size: int) -> Iterator[Span]:
    """Yield the sentences. One that is longer than a piece is cut between words, if it has any."""
    longest = max(size // _UNITS_IN_A_PIECE, 1)
    words = re.compile(rf"\S.{{0,{longest - 1}}}(?<=\S)(?!\S)|\S{{1,{size}}}")
    unspaced = re.compile(rf"\S{{1,{longest}}}")
    for sentence in _SENTENCE.finditer(document):
        start, end = sentence.start(), sentence.start() + len(sentence[0].rstrip())
        if end - start <= size:
            yield start, end
            continue
        for found in words.finditer(document, start, end):
            if len(found[0]) < size:
                yield found.span()
            else:  # Not a word, but a run of a script that has no spaces.
                yield from (each.span() for each in unspaced.finditer(document, *found.span()))


@dataclass(frozen=True, eq=False)
class Sighting:
    """An item, as one piece lists it. All offsets count from the document's start."""

    piece: Piece
    value: Any
    data: Any
    """As the model wrote it."""
    evidence: Mapping[str, Evidence]
    """By pointer within the item."""
    spans: Mapping[Path, Span]
    """Where its values stand, for those that the text spells."""
    core: Mapping[Path, Span]
    """Those of the spans that are in the sentence of its longest text."""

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
        return self._around(self.spans.values())

    @cached_property
    def position(self) -> int:
        return self._around(self.core.values())[0]

    @property
    def is_spread_out(self) -> bool:
        """Whether it takes several lines or sentences."""
        return len(self.core) < len(self.spans)

    @property
    def is_at_its_seam(self) -> bool:
        """Whether a bridge lists it, and the pieces on both sides may have seen only parts."""
        if (seam := self.piece.seam) is None:
            return False
        return _crosses(self.extent, seam) or (self.is_spread_out and _overlap(self.extent, seam))

    def is_same_item(self, other: "Sighting") -> bool:
        """Two pieces may each see only a part of an item, or of one of its texts."""
        placed = self.spans.keys() & other.spans.keys()
        meeting = {path for path in placed if _overlap(self.spans[path], other.spans[path])}
        for path in self.leaves.keys() & other.leaves.keys():
            may_be_a_part = path in meeting and isinstance(self.leaves[path], str)
            if self.leaves[path] != other.leaves[path] and not may_be_a_part:
                return False
        in_both, in_either = self.core.keys() & other.core.keys(), {*self.core, *other.core}
        return in_both <= meeting and not meeting.isdisjoint(in_either)

    def rank(self) -> tuple[int, int, float]:
        """Of two sightings, the fuller is kept, and then the surer."""
        covered = sum(end - start for start, end in self.spans.values())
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
        spans, core = _spans_of(placed[at]), _spans_of(_core_of(placed[at]))
        found = Sighting(piece, value, written, evidence[str(at)], spans, core)
        is_located = 0 < len(spans) == len(found.leaves) or any(x.is_text for x in placed[at])
        if is_located:
            distinct.setdefault((found.key, *spans.values()), found)
        else:  # Nothing shows that an equal item is a repeat.
            distinct[at] = found
    return list(distinct.values())


def _core_of(leaves: list[Leaf]) -> list[Leaf]:
    if not leaves:
        return []
    main = max(leaves, key=lambda leaf: (leaf.is_quote, leaf.is_text, leaf.span[1] - leaf.span[0]))
    return [leaf for leaf in leaves if leaf.sentence == main.sentence]


def _spans_of(leaves: list[Leaf]) -> dict[Path, Span]:
    return {leaf.path[1:]: leaf.span for leaf in leaves}


class Doubt(NamedTuple):
    """Pairs of equal items from two neighbours, whose spans do not show if a pair is one item."""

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
        recent = _with_piece(recent, found[piece], matched)
    crossing = [item for items in found.values() for item in items if item.is_at_its_seam]
    items = with_fuller([*settled, *recent], crossing)
    unmatched = set(items) - matched
    doubts = []
    for first, second in pairwise(ordinary):
        shared = Piece(second.start, min(first.end, second.end))
        unsure = [item for item in found[second] if _may_be_in(document, shared, item)]
        if pairs := list(_equal_pairs(found[first], unsure, unmatched)):
            merged = [x for x in found[second] if x not in unmatched and x.position < shared.end]
            doubts.append(Doubt(shared, pairs, merged))
    return items, doubts


def duplicates(doubt: Doubt, in_shared_text: Iterable[Sighting]) -> Iterator[Sighting]:
    """Yield the item to drop from each pair that the shared text, read alone, also lists.

    That is the one of the two that was placed outside the shared text.
    """
    counts = Counter(item.key for item in in_shared_text)
    counts.subtract(item.key for item in doubt.merged)
    for first, second in doubt.pairs:
        if counts[first.key] > 0:
            counts[first.key] -= 1
            yield second if first.position >= doubt.shared.start else first


def _with_piece(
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


def with_fuller(items: list[Sighting], others: list[Sighting]) -> list[Sighting]:
    """Add each of `others` that is new, or is fuller than the sightings that it then replaces."""
    longest = max((end - start for start, end in map(_EXTENT, items + others)), default=0)
    items = sorted(items, key=_EXTENT)
    for item in others:
        start, end = item.extent
        low, high = (bisect_left(items, (at, 0), key=_EXTENT) for at in (start - longest, end))
        twins = list(filter(item.is_same_item, items[low:high]))
        if all(twin.rank() < item.rank() for twin in twins):
            kept = (each for each in items[low:high] if each not in twins)
            items[low:high] = sorted([*kept, item], key=_EXTENT)
    return items


def _may_be_in(document: str, shared: Piece, item: Sighting) -> bool:
    """Whether an item could come from the shared text, wherever it has been placed."""
    text = document[shared.start : shared.end].casefold()
    spelled = (document[start:end].casefold() for start, end in item.core.values())
    return bool(text) and all(each in text for each in spelled)


def _equal_pairs(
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


def _crosses(span: Span, seam: Span) -> bool:
    return span[0] < seam[0] and seam[1] < span[1]
