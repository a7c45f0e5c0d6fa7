"""The text that quotes are copied from: where a quote may start and end, and where one occurs."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

import regex

Span = tuple[int, int]

_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED = "".join(rf"\p{{Script={script}}}" for script in _UNSPACED_SCRIPTS) + "ーｰ"
_WORD_CHARACTER = rf"[^\W{_UNSPACED}]"
_UNIT = regex.compile(rf"{_WORD_CHARACTER}+|.", regex.DOTALL)
_WORD = regex.compile(rf"{_WORD_CHARACTER}+|\w")
_INSIDE_WORD = regex.compile(rf"(?<={_WORD_CHARACTER})(?={_WORD_CHARACTER})")
_BLANKS = re.compile(r"\s+")


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    """Return the words. In a script without spaces, each character counts as one."""
    return _WORD.findall(text)


class Source:
    """A text that is quoted from."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._spaced = _BLANKS.sub(" ", text)

    def units(self) -> list[str]:
        """Split the text into words, spaces and other characters. A quote is a run of these."""
        return _UNIT.findall(self._spaced.strip())

    def holds(self, quote: str) -> bool:
        return next(self._starts(quote), None) is not None

    def spans(self, quote: str) -> Iterator[Span]:
        """Yield each occurrence, as offsets into the original text."""
        for start in self._starts(quote):
            yield self._original_offset(start), self._original_offset(start + len(quote))

    def _starts(self, quote: str) -> Iterator[int]:
        text = self._spaced
        start = text.find(quote) if quote and quote == quote.strip() else -1
        while start >= 0:
            if not any(_INSIDE_WORD.match(text, edge) for edge in (start, start + len(quote))):
                yield start
            start = text.find(quote, start + 1)

    def _original_offset(self, offset: int) -> int:
        index = bisect_right(self._removed, offset, key=lambda entry: entry[0])
        return offset + self._removed[index - 1][1]

    @cached_property
    def _removed(self) -> list[tuple[int, int]]:
        """Offsets in the single-spaced text, each with how many blanks were removed before it."""
        entries = [(0, 0)]
        for run in re.finditer(r"\s{2,}", self._text):
            removed = entries[-1][1] + len(run[0]) - 1
            entries.append((run.end() - removed, removed))
        return entries
