"""Cuts a document into overlapping pieces that end at the edges of sentences or lines."""

import re
from collections.abc import Iterator

from asyncsdk.schemas.source import Span

# A full stop ends no sentence after an initial or a short title, as in "J. Smith" or "Mr. Smith".
_SENTENCE = re.compile(
    r"""\S.*?(?:(?<=[。！？])|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)["'”’)\]]*(?=\s)|$)""",
    re.MULTILINE,
)
_PARTS_OF_A_LONG_SENTENCE = 4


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
