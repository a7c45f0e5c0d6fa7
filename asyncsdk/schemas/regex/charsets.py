"""Sets of characters, as sorted ranges of code points."""

import sys
from collections.abc import Iterable
from functools import cache, lru_cache

import regex

from asyncsdk.schemas import limits

Charset = tuple[tuple[int, int], ...]

EVERYTHING: Charset = ((0, sys.maxunicode),)
_SURROGATES: Charset = ((0xD800, 0xDFFF),)
_LAST_LETTER = 0x323AF  # No letter or digit has a higher code point.
_LAST_CASED = 0x58F  # Case is ignored only up to here: Latin, Greek, Cyrillic and Armenian.


def union(ranges: Iterable[tuple[int, int]]) -> Charset:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def complement(charset: Charset) -> Charset:
    edges = [-1, *(edge for span in charset for edge in span), sys.maxunicode + 1]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return tuple((low + 1, high - 1) for low, high in gaps if low + 1 < high)


def without(charset: Charset, removed: Charset) -> Charset:
    return complement(union((*complement(charset), *removed)))


def from_characters(characters: str) -> Charset:
    return union((ord(character), ord(character)) for character in characters)


@lru_cache(maxsize=64)
def matching(pattern: str) -> Charset:
    r"""Return the characters that a one-character pattern such as `\p{Lu}` matches."""
    limits.count_text(_LAST_LETTER)
    runs = regex.finditer(f"(?:{pattern})+", _all_characters())
    found = [(run.start(), run.end() - 1) for run in runs]
    if found and found[-1][1] == _LAST_LETTER + 1:
        # The last character that was tried stands for all the higher ones.
        found[-1] = (found[-1][0], sys.maxunicode)
    return tuple(found)


@lru_cache(maxsize=256)
def with_both_cases(charset: Charset) -> Charset:
    """Add the other case of each letter in the set."""
    letters = (
        chr(code) for low, high in charset for code in range(low, min(high, _LAST_CASED) + 1)
    )
    others = "".join(other for letter in letters if len(other := letter.swapcase()) == 1)
    limits.count_text(32 * len(others))  # Each becomes a range of its own before they are joined.
    return union((*charset, *from_characters(others)))


def example(charset: Charset) -> str:
    """Return an ordinary-looking member of the set, or "" if there is none."""
    for character in "a0A-_.":
        if any(low <= ord(character) <= high for low, high in charset):
            return character
    printable = without(charset, ((0, 0x1F), *_SURROGATES)) or without(charset, _SURROGATES)
    return chr(printable[0][0]) if printable else ""


@lru_cache(maxsize=256)
def to_regex(charset: Charset) -> str:
    """Write the set in the syntax that all four backends read."""
    if not without(charset, _SURROGATES):
        charset = ()  # No text holds a surrogate.
    if len(charset) == 1 and charset[0][0] == charset[0][1]:
        character = chr(charset[0][0])
        if character in r"\.^$*+?()[]{}|":
            return "\\" + character
        escaped = _escape(charset[0][0], "/")
        return character if escaped == character else f"[{escaped}]"  # See `class_body`.
    if not without(complement(charset), _SURROGATES):
        return r"[\s\S]"
    # Some backends list every member of a range, so a huge set is written as a negation.
    if not charset or charset[-1][1] == sys.maxunicode:
        return f"[^{class_body(complement(charset))}]"
    return f"[{class_body(charset)}]"


def class_body(charset: Charset) -> str:
    """Write the set as the text between the brackets of a character class."""
    special = r"\]^-[&~|/"
    spans = without(charset, _SURROGATES)
    # Rust gets the negation wrong where two ranges meet across the surrogates.
    if not without(((0xD7FF, 0xD7FF), (0xE000, 0xE000)), spans):
        spans = union((*spans, *_SURROGATES))
    body = "".join(
        _escape(low, special) + ("" if low == high else "-" + _escape(high, special))
        for low, high in spans
    )
    # xgrammar reads `\x2da` as one escape, so a hex digit after an escape is escaped too.
    return regex.sub(
        r"(?<=\\x[0-9a-f]{2})[0-9a-fA-F]+",
        lambda digits: "".join(f"\\x{ord(digit):02x}" for digit in digits[0]),
        body,
    )


def _escape(code: int, special: str) -> str:
    plain = code >= 0x20 and not 0x7F <= code <= 0xA0 and chr(code) not in special
    return chr(code) if plain else f"\\x{code:02x}"


@cache
def _all_characters() -> str:
    return "".join(map(chr, range(_LAST_LETTER + 2)))
