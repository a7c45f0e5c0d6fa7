"""Cuts a document into overlapping pieces that end at the edges of sentences or lines."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from asyncsdk.schemas.source import Source, Span

# A full stop ends no sentence after an initial or a short title, as in "J. Smith" or "Mr. Smith".
_SENTENCE = re.compile(
    r"""\S.*?(?:(?<=[。！？])|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)["'”’)\]]*(?=\s)|$)""",
    re.MULTILINE,
)
_PARTS_OF_A_LONG_SENTENCE = 4
_BRIDGE_REACH = 64
_SHORT_SENTENCE = 64


class Piece(NamedTuple):
    start: int
    end: int
    seam: Span | None = None
    """Makes it a *bridge*, for the items that run from before one offset to after the other.

    These are the start of one piece and the end of the one before, so neither holds such an item.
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
    return [each._replace(seam=seam) for each in found if crosses(each[:2], seam)]


def split(document: str, piece: Piece) -> list[Piece] | None:
    """Cut a piece into shorter ones. Return `None` if it is one short sentence or line."""
    text = document[piece.start : piece.end]
    longest = max(len(sentence.rstrip()) for sentence in _SENTENCE.findall(text))
    size = max(2 * len(text) // 3, min(longest, _SHORT_SENTENCE))
    return pieces_of(document, size, piece) if size < len(text) else None


def crosses(span: Span, seam: Span) -> bool:
    return span[0] < seam[0] and seam[1] < span[1]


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
    longest = max(size // _PARTS_OF_A_LONG_SENTENCE, 1)
    part = re.compile(rf"\S.{{0,{longest - 1}}}(?<=\S)(?!\S)|\S{{1,{size}}}")
    unspaced = re.compile(rf"\S{{1,{longest}}}")
    for sentence in _SENTENCE.finditer(document):
        start, end = sentence.start(), sentence.start() + len(sentence[0].rstrip())
        if end - start <= size:
            yield start, end
            continue
        for found in part.finditer(document, start, end):
            if len(found[0]) < size:
                yield found.span()
            else:  # Not a word, but a run of a script that has no spaces.
                yield from (each.span() for each in unspaced.finditer(document, *found.span()))
