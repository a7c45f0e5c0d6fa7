"""Restates a pattern in the syntax that every backend reads.

Backends know only regular languages, and each has its own dialect. So a pattern is parsed, and
then written again from characters, groups and repeats alone.
"""

import re
import re._parser as sre  # type: ignore[import-not-found]
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import regex

from asyncsdk.schemas import budget, limits
from asyncsdk.schemas.regex import charsets
from asyncsdk.schemas.regex.charsets import EVERYTHING, Charset
from asyncsdk.schemas.regex.parsing import Item, charset_of, parse

_REPEATS = (sre.MAX_REPEAT, sre.MIN_REPEAT, sre.POSSESSIVE_REPEAT)
_START_ANCHORS = [(sre.AT, sre.AT_BEGINNING), (sre.AT, sre.AT_BEGINNING_STRING)]
_END_ANCHORS = [(sre.AT, sre.AT_END), (sre.AT, sre.AT_END_STRING)]
_NEEDS_ESCAPE_IN_JSON = charsets.union(((0, 0x1F), *charsets.from_characters('"\\')))
# In a JSON string, xgrammar reads `(a+b)?` as if it also allowed `a+`. It gets this form right.
_OPTIONAL = "{0,1}"
_MAX_NEGATED_ALTERNATIVES = 64


@dataclass(frozen=True)
class Dialect:
    """Adjustments to how a pattern is restated."""

    ascii_words: bool = False
    r"""Keep `\w` to ASCII, for backends that are slow on large sets."""
    raw_json: bool = False
    """Leave out what JSON must escape, for backends that match a string's raw text."""
    lazy: bool = False
    """Stop a lazy repeat at the character that follows it, as a lexer does."""


class RestatedPattern(NamedTuple):
    parts: tuple[str, ...]
    """Patterns that must all match the whole text: the main one, then its look-aheads."""
    exact: bool
    """If false, the parts admit some texts that the original does not."""
    example: str
    """A short text that matches the main pattern."""


@lru_cache(maxsize=256)
def restate_pattern(pattern: str, dialect: Dialect, *, searching: bool) -> RestatedPattern:
    """Restate a pattern. With `searching` it may match anywhere, as in JSON Schema."""
    try:
        items, flags = parse(pattern)
    except (re.error, regex.error, OverflowError):
        return RestatedPattern((_PatternWriter(dialect).any_text,), exact=False, example="")
    writer = _PatternWriter(dialect)
    body, lookaheads = writer.split_off_lookaheads(items, flags, searching)
    side = _Side.ANY_TEXT if searching else _Side.EDGE
    text, example = writer.sequence(body, flags, side, side)
    return RestatedPattern((text, *lookaheads), writer.exact, example)


class _Side(Enum):
    """What lies to the left or right of a part of a pattern."""

    ANY_TEXT = auto()
    """The unanchored end of a search."""
    EDGE = auto()
    """The start or end of the text."""
    PATTERN = auto()
    """More of the pattern."""


_Fragment = tuple[str, str]
"""A part of the restated pattern, and a short text that matches it."""


class _PatternWriter:
    """Writes parsed items as text, and clears `exact` whenever it has to admit more."""

    def __init__(self, dialect: Dialect) -> None:
        self.exact = True
        self._dialect = dialect
        self._groups: dict[int, _Fragment] = {}
        self.any_text = self._characters(EVERYTHING)[0] + "*"

    def split_off_lookaheads(
        self, items: list[Item], flags: int, searching: bool
    ) -> tuple[list[Item], list[str]]:
        """Turn look-aheads at the start of the text into patterns of their own."""
        start = 1 if items and items[0] in _START_ANCHORS else 0
        lookaheads: list[str] = []
        while (start or not searching) and items[start:]:
            operator, argument = items[start]
            if operator not in (sre.ASSERT, sre.ASSERT_NOT):
                break
            direction, inner = argument
            if direction < 0:  # A look-behind.
                break
            if operator is sre.ASSERT:
                lookaheads.append(self.sequence(inner, flags, _Side.EDGE, _Side.ANY_TEXT)[0])
            elif (negated := self._not_starting_with(list(inner), flags)) is not None:
                lookaheads += negated
            else:
                self.exact = False
            del items[start]
        return items, lookaheads

    def sequence(
        self,
        items: Sequence[Item],
        flags: int,
        left: _Side = _Side.PATTERN,
        right: _Side = _Side.PATTERN,
    ) -> _Fragment:
        """Write items that follow one another."""
        items = list(items)
        while items and left is not _Side.PATTERN and items[0] in _START_ANCHORS:
            items, left = items[1:], _Side.EDGE
        while items and right is not _Side.PATTERN and items[-1] in _END_ANCHORS:
            items, right = items[:-1], _Side.EDGE
        if not items:
            return self.any_text if _Side.ANY_TEXT in (left, right) else "", ""
        pieces = []
        for index, item in enumerate(items):
            following = items[index + 1] if index + 1 < len(items) else None
            sides = (_Side.PATTERN if index else left, _Side.PATTERN if following else right)
            pieces.append(self._item(item, following, flags, *sides))
            budget.spend(sum(map(len, pieces[-1])))
        return "".join(text for text, _ in pieces), "".join(example for _, example in pieces)

    def _item(
        self, item: Item, following: Item | None, flags: int, left: _Side, right: _Side
    ) -> _Fragment:
        operator, argument = item
        if operator is sre.SUBPATTERN:
            group, added_flags, removed_flags, inner = argument
            fragment = self.sequence(inner, (flags | added_flags) & ~removed_flags, left, right)
            self._groups[group] = fragment
            return fragment
        if operator is sre.BRANCH:
            return _either([self.sequence(branch, flags, left, right) for branch in argument[1]])
        if operator is sre.LITERAL:
            limits.check_encodable("pattern", chr(argument))
        if (charset := self._charset(item, flags)) is not None:
            text, example = self._characters(charset)
        elif operator in _REPEATS:
            text, example = self._repeat(item, following, flags)
        else:
            text, example = self._approximate(item, flags)
        before = self.any_text if left is _Side.ANY_TEXT else ""
        after = self.any_text if right is _Side.ANY_TEXT else ""
        return before + text + after, example

    def _repeat(self, item: Item, following: Item | None, flags: int) -> _Fragment:
        operator, (least, most, inner) = item
        self.exact &= operator is not sre.POSSESSIVE_REPEAT
        charset = self._charset(inner[0], flags) if len(inner) == 1 else None
        if charset is None:
            text, example = self.sequence(inner, flags)
            text = text and f"(?:{text})"
        else:
            if self._dialect.lazy and operator is sre.MIN_REPEAT and following:
                charset = charsets.without(charset, self._charset(following, flags) or ())
            text, example = self._characters(charset)
        most = "" if most == sre.MAXREPEAT else most
        count = {(0, ""): "*", (1, ""): "+"}.get((least, most), f"{{{least},{most}}}")
        budget.spend(len(example) * least)
        return text and text + count, example * least

    def _approximate(self, item: Item, flags: int) -> _Fragment:
        """Write an item that is not regular as one that admits more. Assertions are left out."""
        operator, argument = item
        self.exact = False
        if operator is sre.GROUPREF:
            return self._groups.get(argument, (self.any_text, ""))
        if operator is sre.ATOMIC_GROUP:
            return self.sequence(argument, flags)
        if operator is sre.GROUPREF_EXISTS:
            return _either([self.sequence(branch or (), flags) for branch in argument[1:]])
        return "", ""

    def _not_starting_with(self, items: list[Item], flags: int) -> list[str] | None:
        """Write a negative look-ahead as one pattern for each of its alternatives.

        Returns `None` unless each alternative is a fixed sequence of single characters.
        """
        for index, (operator, argument) in enumerate(items):
            if operator is sre.BRANCH or (operator is sre.SUBPATTERN and not any(argument[1:3])):
                branches = argument[1] if operator is sre.BRANCH else [argument[3]]
                patterns: list[str] = []
                for branch in branches:
                    spliced = [*items[:index], *branch, *items[index + 1 :]]
                    more = self._not_starting_with(spliced, flags)
                    if more is None or len(patterns) > _MAX_NEGATED_ALTERNATIVES:
                        return None
                    patterns += more
                return patterns
        # Built from the end. At each position the text ends, differs, or agrees and differs later.
        anchored = bool(items) and items[-1] in _END_ANCHORS
        rest = self._characters(EVERYTHING)[0] + "+" if anchored else None
        for item in reversed(items[: len(items) - anchored]):
            if (charset := self._charset(item, flags)) is None:
                return None
            differs = self._characters(charsets.complement(charset))[0] + self.any_text
            agrees = f"|{self._characters(charset)[0]}{rest}" if rest else ""
            rest = f"(?:{differs}{agrees}){_OPTIONAL}"
            budget.spend(len(rest))
        return [rest] if rest else None

    def _characters(self, charset: Charset) -> _Fragment:
        if self._dialect.raw_json:
            charset = charsets.without(charset, _NEEDS_ESCAPE_IN_JSON)
        return charsets.to_regex(charset), charsets.example(charset)

    def _charset(self, item: Item, flags: int) -> Charset | None:
        return charset_of(item, flags, self._dialect.ascii_words)


def _either(branches: list[_Fragment]) -> _Fragment:
    texts = [text for text, _ in branches if text]
    optional = _OPTIONAL if len(texts) < len(branches) else ""
    text = f"(?:{'|'.join(texts)}){optional}" if texts else ""
    return text, min((example for _, example in branches), key=len)
