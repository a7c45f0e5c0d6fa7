"""Restates a pattern in the syntax that every backend reads.

Backends know only regular languages, and each has its own dialect. So a pattern is parsed, and
then written again from characters, groups and repeats alone.
"""

import re

# Private, but neither `re` nor `regex` has a public parser. Only this module may import it.
import re._parser as sre  # type: ignore[import-not-found]
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import regex

from asyncsdk.schemas import limits
from asyncsdk.schemas.regex import charsets
from asyncsdk.schemas.regex.charsets import EVERYTHING, Charset
from asyncsdk.schemas.regex.syntax import POSIX_CLASS, UNICODE_PROPERTY, in_python_syntax

_Item = tuple[Any, Any]
"""One part of a parsed pattern: an operator of `re._parser`, and its argument."""

_REPEATS = (sre.MAX_REPEAT, sre.MIN_REPEAT, sre.POSSESSIVE_REPEAT)
_START_ANCHORS = [(sre.AT, sre.AT_BEGINNING), (sre.AT, sre.AT_BEGINNING_STRING)]
_END_ANCHORS = [(sre.AT, sre.AT_END), (sre.AT, sre.AT_END_STRING)]
_NEEDS_ESCAPE_IN_JSON = charsets.union(((0, 0x1F), *charsets.from_characters('"\\')))
# In a JSON string, xgrammar reads `(a+b)?` as if it also allowed `a+`. It gets this form right.
_OPTIONAL = "{0,1}"
_MAX_NEGATED_ALTERNATIVES = 64

_TOKENS = re.compile(rf"{UNICODE_PROPERTY}|{POSIX_CLASS}|\\.|\[\^?\]?|.", re.S)
_BEYOND_ASCII = charsets.complement(((0, 0x7F),))
_NAMED_SET = re.compile(r"\\[dDsSwWpP]|\[:.")
_CATEGORIES = {
    "DIGIT": ("[0-9]", r"\d"),
    "SPACE": (r"[ \t\n\r\f\v]", r"[\s\x1c-\x1f]"),
    "WORD": (r"[\p{L}0-9_]", r"\w"),
}
r"""The narrowest and the widest reading that any dialect has of `\d`, `\s` and `\w`."""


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
    writer = _PatternWriter(dialect)
    try:
        tree = sre.parse("".join(_with_plain_classes(in_python_syntax(pattern))))
    except (re.error, regex.error, OverflowError):
        return RestatedPattern((writer.any_text,), exact=False, example="")
    items, flags = list(tree), tree.state.flags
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
        self, items: list[_Item], flags: int, searching: bool
    ) -> tuple[list[_Item], list[str]]:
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
        items: Sequence[_Item],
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
            text = self.any_text if _Side.ANY_TEXT in (left, right) else ""
            return text, ""
        pieces = []
        for index, item in enumerate(items):
            following = items[index + 1] if index + 1 < len(items) else None
            sides = (_Side.PATTERN if index else left, _Side.PATTERN if following else right)
            pieces.append(self._item(item, following, flags, *sides))
            limits.count_text(sum(map(len, pieces[-1])))
        return "".join(text for text, _ in pieces), "".join(example for _, example in pieces)

    def _item(
        self, item: _Item, following: _Item | None, flags: int, left: _Side, right: _Side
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

    def _repeat(self, item: _Item, following: _Item | None, flags: int) -> _Fragment:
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
        limits.count_text(len(example) * least)
        return text and text + count, example * least

    def _approximate(self, item: _Item, flags: int) -> _Fragment:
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

    def _not_starting_with(self, items: list[_Item], flags: int) -> list[str] | None:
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
            limits.count_text(len(rest))
        return [rest] if rest else None

    def _characters(self, charset: Charset) -> _Fragment:
        if self._dialect.raw_json:
            charset = charsets.without(charset, _NEEDS_ESCAPE_IN_JSON)
        return charsets.to_regex(charset), charsets.example(charset)

    def _charset(self, item: _Item, flags: int) -> Charset | None:
        return _charset_of(item, flags, self._dialect.ascii_words)


def _either(branches: list[_Fragment]) -> _Fragment:
    shortest = min((example for _, example in branches), key=len)
    texts = [text for text, _ in branches if text]
    if not texts:
        return "", shortest
    optional = _OPTIONAL if len(texts) < len(branches) else ""
    return f"(?:{'|'.join(texts)}){optional}", shortest


def _with_plain_classes(pattern: str) -> Iterator[str]:
    """Spell out the sets of characters that the `regex` module reads and Python's `re` does not."""
    in_class = negated = False
    tokens = _TOKENS.findall(pattern)
    for index, token in enumerate(tokens):
        if in_class and token == "-" and any(map(_NAMED_SET.match, tokens[index - 1 : index + 2])):
            yield r"\-"  # As in `[\w-.]`, where the dash cannot form a range.
        elif token[2:] and (token[1] in "pP" or (in_class and token.startswith("[:"))):
            # A Unicode property or a POSIX class: list its characters.
            charset = charsets.matching(f"[{token}]")
            if token.startswith("[:") and not token.startswith("[:^") and not negated:
                # Rust keeps a POSIX class to ASCII, so take the reading that admits less.
                charset = charsets.without(charset, _BEYOND_ASCII)
            body = charsets.class_body(charset)
            limits.count_text(32 * len(body))  # The parser makes objects for each character.
            yield body if in_class else f"[{body}]"
        elif in_class:
            in_class = not token.endswith("]") or token.startswith("\\")
            # Without the escape, `re` warns about nested sets.
            yield "\\" + token if token[0] in "[&~|" else token
        else:
            in_class = token.startswith("[") and not token.startswith("[:")
            negated = token.startswith("[^")
            yield token


def _charset_of(
    item: _Item, flags: int, ascii_words: bool, negated: bool = False
) -> Charset | None:
    """Return the characters that an item matches, or `None` unless it always matches exactly one.

    `ascii_words` is as in `Dialect`. `negated` says that the item is inside `[^...]`.
    """
    operator, argument = item
    if operator in (sre.LITERAL, sre.RANGE):
        charset: Charset = (argument if operator is sre.RANGE else (argument, argument),)
        return charsets.with_both_cases(charset) if flags & re.I else charset
    if operator is sre.NOT_LITERAL:
        return charsets.complement(_charset_of((sre.LITERAL, argument), flags, ascii_words) or ())
    if operator is sre.ANY:
        return EVERYTHING if flags & re.S else charsets.complement(charsets.from_characters("\n"))
    if operator is sre.CATEGORY:
        return _category_charset(str(argument), flags, ascii_words, negated)
    if operator is sre.IN:
        negated = argument[0][0] is sre.NEGATE
        members = [
            _charset_of(member, flags, ascii_words, negated) for member in argument[negated:]
        ]
        charset = charsets.union(span for member in members for span in member or ())
        return charsets.complement(charset) if negated else charset
    if operator is sre.SUBPATTERN and len(argument[3]) == 1 and not any(argument[1:3]):
        return _charset_of(argument[3][0], flags, ascii_words)  # One item, and no flags of its own.
    if operator is sre.BRANCH and all(len(branch) == 1 for branch in argument[1]):
        options = [_charset_of(branch[0], flags, ascii_words) for branch in argument[1]]
        if None not in options:
            return charsets.union(span for option in options for span in option or ())
    return None


def _category_charset(name: str, flags: int, ascii_words: bool, negated: bool) -> Charset:
    r"""Return the characters of `\d`, `\s`, `\w` or an inverse, as far as all dialects agree."""
    kind = name.rpartition("_")[2]
    narrow, wide = _CATEGORIES[kind]
    is_ascii = flags & re.A or (ascii_words and kind != "SPACE")
    if is_ascii and kind == "WORD":
        narrow = r"(?a:\w)"
    is_inverse = "_NOT_" in name
    # Where the set will be complemented, the widest reading leaves the fewest characters.
    use_wide = is_inverse != negated and not is_ascii
    charset = charsets.matching(wide if use_wide else narrow)
    return charsets.complement(charset) if is_inverse else charset
