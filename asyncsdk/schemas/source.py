"""The text that quotes are copied from: where a quote may start and end, and where one occurs."""

import re
from collections.abc import Iterator
from itertools import accumulate

import regex

from asyncsdk.types.messages import NOT_TEXT

Span = tuple[int, int]


def _of_scripts(*names: str) -> str:
    return "".join(rf"\p{{Script={name}}}" for name in names)


_UNSPACED = _of_scripts("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED += "ーｰ"
_WORD = regex.compile(rf"[^\W{_UNSPACED}]+|\w")

# These join particles and case endings to a name, so a quote may end after any syllable.
_SUFFIXING = _of_scripts("Hangul", "Bengali", "Gujarati", "Kannada", "Malayalam", "Tamil", "Telugu")
_SEMITIC = _of_scripts("Hebrew", "Arabic")
_LETTER = rf"[^\W\d{_UNSPACED}{_SUFFIXING}{_SEMITIC}]"
_SEMITIC_LETTER = rf"(?=\w)[{_SEMITIC}](?<!\d)"
# Hebrew and Arabic join "and", "in", "the" and the like to the start of a word.
_PREFIX_LETTER = r"[ובכלמשהوفبكلا]\p{M}*"
_PREFIX = rf"(?<=(?<!\w)(?:{_PREFIX_LETTER}){{0,3}})(?={_PREFIX_LETTER}\w\w)\X"

# A run such as 1,2,3 or 13.03.2026 is several numbers, since no one number is written like that.
_GROUPED = (
    r"\d{1,3}(?P<mark>[,.'’٬，\u00a0\u2009\u202f])(?:\d{2,3}(?P=mark)){0,8}\d{3}"
    r"(?!(?P=mark)?\d)(?:[.,٫．]\d+)?"
)
_DECIMAL = r"(?<!\d\.)\d+[.٫．]\d++(?!\.\d)|(?<!\d,)\d+,\d++(?!,\d)|(?<![\w.])\.\d+"
_NUMBER = rf"(?:{_GROUPED}|{_DECIMAL}|\d+)(?:[eE][+\-−]\d+)?(?:(?=\p{{M}})\X)?"
# A dash between two words or numbers is a hyphen or a range.
_MINUS = rf"(?<!{_LETTER}|[{_SEMITIC}\d%)\]\-]|\d\w)[\-−–－]\p{{Sc}}?(?=\.?\d)"

_UNIT = regex.compile(
    r"[\s\x1c-\x1f]+"
    rf"|(?:{_MINUS})?(?:{_NUMBER}|(?={_LETTER})\X)++"
    rf"|{_PREFIX}|(?:(?={_SEMITIC_LETTER})\X)++|\X"
)
_BLANKS = re.compile(r"\s+")


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    """Return the words. In a script without spaces, each character counts as one."""
    return _WORD.findall(text)


class Source:
    """A text that is quoted from."""

    def __init__(self, text: str) -> None:
        self.text = text
        units = [match[0] for match in _UNIT.finditer(text)]
        self._units = [unit if unit.isalnum() else _BLANKS.sub(" ", unit) for unit in units]
        self._spaced = "".join(self._units)
        spaced, original = (accumulate(map(len, each), initial=0) for each in (self._units, units))
        self._edges = dict(zip(spaced, original, strict=True))
        """Maps each edge's offset in the single-spaced text to its offset in the original."""

    def units(self) -> list[str]:
        """Return the words, numbers, spaces and other graphemes. A quote is a run of these."""
        return self._units

    def edges(self) -> list[int]:
        """Return the offsets between the units, with those of the text's start and end."""
        return list(self._edges.values())

    def holds(self, quote: str) -> bool:
        return next(self.spans(quote), None) is not None

    def spans(self, quote: str) -> Iterator[Span]:
        """Yield each occurrence, as offsets into the original text."""
        is_quotable = quote and quote == quote.strip() and NOT_TEXT not in quote
        start = self._spaced.find(quote) if is_quotable else -1
        while start >= 0:
            if start in self._edges and (end := start + len(quote)) in self._edges:
                yield self._edges[start], self._edges[end]
            start = self._spaced.find(quote, start + 1)
