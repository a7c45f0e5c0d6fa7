"""Regular expressions: matching under a time limit, and restating them for the backends.

Backends know only regular languages, and each has its own dialect. A pattern is therefore
parsed with Python's own parser and written again from characters, groups and repeats alone.
"""

import re
import re._parser as sre  # type: ignore[import-not-found]
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import regex

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, charsets, limits
from asyncsdk.schemas.charsets import EVERYTHING, Charset

_Item = tuple[Any, Any]
_Found = regex.Match[str] | None

_BRIEF_SECONDS = 0.01
_REPEATS = (sre.MAX_REPEAT, sre.MIN_REPEAT, sre.POSSESSIVE_REPEAT)
_STARTS = [(sre.AT, sre.AT_BEGINNING), (sre.AT, sre.AT_BEGINNING_STRING)]
_ENDS = [(sre.AT, sre.AT_END), (sre.AT, sre.AT_END_STRING)]
_NEEDS_ESCAPE_IN_JSON = charsets.union(((0, 0x1F), *charsets.of('"\\')))
# In a JSON string, xgrammar reads `(a+b)?` as if it also allowed `a+`. It gets this form right.
_OPTIONAL = "{0,1}"
_PROPERTY = r"\\[pP](?:\{\^?[A-Za-z0-9 &_.:=/-]{0,99}\}|[CLMNPSZ])"
_POSIX = r"\[:\^?[A-Za-z0-9 &_.:=/-]{0,99}?:\]"
_TOKENS = re.compile(rf"{_PROPERTY}|{_POSIX}|\\.|\[\^?\]?|\(\?<(?![=!])|.", re.S)
_CLASS = rf"\[\^?+\]?+(?:{_POSIX}|\\.|[^\]\\])*+\]?"
_PIECES = re.compile(
    rf"\(\?#[^)]*\)?|{_CLASS}|{_PROPERTY}|\\.|\{{([0-9]+)(,[0-9]*)?\}}[?+]?|[*+?]+|.", re.S
)
_LAYOUT = re.compile(rf"({_CLASS}|\\.)|\s+|#[^\n]*", re.S)
_VERBOSE = re.compile(r"\(\?[a-zA-Z01]*x")
_FLAG_LETTERS = {re.I: "i", re.M: "m", re.S: "s", re.X: "x", re.A: "a"}
_SET = re.compile(r"\\[dDsSwWpP]|\[:.")
_RESTATED = re.compile(r"\(\?:|[)|*+]|\{[0-9,]+\}|(\[[^\]]*\]|\\x..|\\.|.)", re.S)


@dataclass(frozen=True)
class Dialect:
    ascii_words: bool = False
    r"""Keep `\w` to ASCII, for backends that are slow on large sets."""
    raw_json: bool = False
    """Leave out what JSON must escape, for backends that match a string's raw text."""
    lazy: bool = False
    """Stop a lazy repeat at the character that follows it, as a lexer does."""


class Portable(NamedTuple):
    """Patterns that must all match in full. Unless `exact`, they admit more than the original."""

    parts: tuple[str, ...]
    exact: bool
    example: str


@lru_cache(maxsize=512)
def compile_checked(pattern: str) -> regex.Pattern[str]:
    limits.check("pattern", len(pattern), limits.PATTERN_CHARACTERS, "characters")
    try:
        pattern.encode()
        check_unrolled("pattern", unrolled_size(pattern))
        return regex.compile(pattern, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise SchemaError(f"The pattern {pattern!r:.100} is broken: {error}.") from None


def unrolled_size(pattern: str) -> int:
    """About how many parts `regex` makes of a pattern. It copies what is under a least count."""
    readings = [pattern, *([_LAYOUT.sub(r"\1", pattern)] if _VERBOSE.search(pattern) else ())]
    return max(map(_unrolled_size, readings))


def _unrolled_size(pattern: str) -> int:
    size, last, opened = 0, 0, []
    for piece in _PIECES.finditer(pattern):
        text = piece[0]
        if piece[1] or text[0] == "+":
            copies = int(piece[1][-12:]) + bool(piece[2]) if piece[1] else 2
            size += last * max(copies - 1, 0)
        elif text == "(":
            opened.append(size)
            size, last = size + 1, 0
        elif text == ")":
            last = size - (opened.pop() if opened else 0)
        elif not text.startswith(("(?#", "*", "?")):
            last = 1 + len(text) // 16
            size += last
        if size > limits.PATTERN_EXPANSION:
            break
    return size


def check_unrolled(what: str, size: int) -> None:
    limits.check(what, size, limits.PATTERN_EXPANSION, "parts, once its repeats are written out")


def source_of(pattern: re.Pattern[str]) -> str:
    """The text of a compiled pattern, with its flags."""
    flags = "".join(letter for flag, letter in _FLAG_LETTERS.items() if pattern.flags & flag)
    return (f"(?{flags})" if flags else "") + pattern.pattern


def search(pattern: str, text: str) -> bool:
    return timed(compile_checked(pattern).search, text) is not None


def timed(match: Callable[..., _Found], *arguments: Any) -> _Found:
    """Raises `TimeoutError` if the match takes too long. Other threads run meanwhile."""
    budget.spend()
    try:
        # Letting go of the GIL for an instant, again and again, starves a thread that waits for it.
        return match(*arguments, timeout=_BRIEF_SECONDS, concurrent=False)
    except TimeoutError:
        return match(*arguments, timeout=limits.MATCH_SECONDS, concurrent=True)


@lru_cache(maxsize=256)
def portable(pattern: str, dialect: Dialect, *, searching: bool) -> Portable:
    """Restate a pattern, which is either searched for or matched in full."""
    try:
        tree = _parse(pattern)
    except (re.error, regex.error, OverflowError):
        return Portable((_Writer(dialect).anything,), exact=False, example="")
    writer = _Writer(dialect)
    body, conditions = writer.split_off_lookaheads(list(tree), tree.state.flags, searching)
    text, example = writer.sequence(body, tree.state.flags, searching, searching)
    return Portable((text, *conditions), writer.exact, example)


def as_rule(restated: str) -> str:
    """A restated pattern as the body of a Lark rule, with a terminal for each character."""

    def piece(found: re.Match[str]) -> str:
        return f" /{found[1]}/" if found[1] else found[0].replace("(?:", " (")

    return _RESTATED.sub(piece, restated).strip() or '""'


def _parse(pattern: str) -> Any:
    return sre.parse("".join(_in_python_syntax(pattern)))


def _in_python_syntax(pattern: str) -> Iterator[str]:
    """Spell out what JavaScript and Rust patterns have and Python's `re` lacks."""
    in_class = False
    tokens = _TOKENS.findall(pattern)
    for index, token in enumerate(tokens):
        if in_class and token == "-" and any(map(_SET.match, tokens[index - 1 : index + 2])):
            yield r"\-"  # As in `[\w-.]`, where it can be no range.
        elif token[2:] and (token[1] in "pP" or (in_class and token.startswith("[:"))):
            body = charsets.class_body(charsets.matching(f"[{token}]"))
            budget.spend(32 * len(body))  # The parser makes objects of each character.
            yield body if in_class else f"[{body}]"
        elif in_class:
            in_class = not token.endswith("]") or token.startswith("\\")
            yield "\\" + token if token[0] in "[&~|" else token  # Or `re` warns of nested sets.
        else:
            in_class = token.startswith("[") and not token.startswith("[:")
            yield {"(?<": "(?P<", r"\z": r"\Z"}.get(token, token)


class _Writer:
    """Each method returns a pattern, and a short text that matches it.

    `left` and `right` say what lies on each side: `True` for the open end of a search, `False`
    for the end of the text, and `None` for more of the pattern.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.exact = True
        self._dialect = dialect
        self._groups: dict[int, tuple[str, str]] = {}
        self.anything = self._characters(EVERYTHING)[0] + "*"

    def split_off_lookaheads(
        self, items: list[_Item], flags: int, searching: bool
    ) -> tuple[list[_Item], list[str]]:
        """Turn look-aheads at the start of the text into patterns of their own."""
        start = 1 if items and items[0] in _STARTS else 0
        conditions: list[str] = []
        while (start or not searching) and items[start:]:
            operator, argument = items[start]
            if operator not in (sre.ASSERT, sre.ASSERT_NOT) or argument[0] < 0:
                break
            if operator is sre.ASSERT:
                conditions.append(self.sequence(argument[1], flags, False, True)[0])
            elif (negated := self._not_starting_with(list(argument[1]), flags)) is not None:
                conditions += negated
            else:
                self.exact = False
            del items[start]
        return items, conditions

    def sequence(
        self, items: Sequence[_Item], flags: int, left: bool | None, right: bool | None
    ) -> tuple[str, str]:
        items = list(items)
        while items and left is not None and items[0] in _STARTS:
            items, left = items[1:], False
        while items and right is not None and items[-1] in _ENDS:
            items, right = items[:-1], False
        if not items:
            return self.anything if left or right else "", ""
        pieces = []
        for index, item in enumerate(items):
            following = items[index + 1] if index + 1 < len(items) else None
            sides = (None if index else left, None if following else right)
            pieces.append(self._item(item, following, flags, *sides))
            budget.spend(sum(map(len, pieces[-1])))
        return "".join(text for text, _ in pieces), "".join(example for _, example in pieces)

    def _item(
        self,
        item: _Item,
        following: _Item | None,
        flags: int,
        left: bool | None,
        right: bool | None,
    ) -> tuple[str, str]:
        operator, argument = item
        if operator is sre.SUBPATTERN:
            group, added, removed, inner = argument
            written = self.sequence(inner, (flags | added) & ~removed, left, right)
            self._groups[group] = written
            return written
        if operator is sre.BRANCH:
            return _either([self.sequence(branch, flags, left, right) for branch in argument[1]])
        if (charset := self._charset(item, flags)) is not None:
            text, example = self._characters(charset)
        elif operator in _REPEATS:
            text, example = self._repeat(item, following, flags)
        else:
            text, example = self._nearest(item, flags)
        return self.anything * bool(left) + text + self.anything * bool(right), example

    def _repeat(self, item: _Item, following: _Item | None, flags: int) -> tuple[str, str]:
        operator, (least, most, inner) = item
        self.exact &= operator is not sre.POSSESSIVE_REPEAT
        charset = self._charset(inner[0], flags) if len(inner) == 1 else None
        if charset is None:
            text, example = self.sequence(inner, flags, None, None)
            text = text and f"(?:{text})"
        else:
            if self._dialect.lazy and operator is sre.MIN_REPEAT and following:
                charset = charsets.without(charset, self._charset(following, flags) or ())
            text, example = self._characters(charset)
        most = "" if most == sre.MAXREPEAT else most
        count = {(0, ""): "*", (1, ""): "+"}.get((least, most), f"{{{least},{most}}}")
        budget.spend(len(example) * least)
        return text and text + count, example * least

    def _nearest(self, item: _Item, flags: int) -> tuple[str, str]:
        """A wider stand-in for what is not regular. Assertions are simply left out."""
        operator, argument = item
        self.exact = False
        if operator is sre.GROUPREF:
            return self._groups.get(argument, (self.anything, ""))
        if operator is sre.ATOMIC_GROUP:
            return self.sequence(argument, flags, None, None)
        if operator is sre.GROUPREF_EXISTS:
            return _either([self.sequence(it or (), flags, None, None) for it in argument[1:]])
        return "", ""

    def _not_starting_with(self, items: list[_Item], flags: int) -> list[str] | None:
        """Negate a look-ahead made of fixed characters, with one pattern for each alternative."""
        for index, (operator, argument) in enumerate(items):
            if operator is sre.BRANCH or (operator is sre.SUBPATTERN and not any(argument[1:3])):
                branches = argument[1] if operator is sre.BRANCH else [argument[3]]
                found: list[str] = []
                for branch in branches:
                    spliced = [*items[:index], *branch, *items[index + 1 :]]
                    if (more := self._not_starting_with(spliced, flags)) is None or found[64:]:
                        return None
                    found += more
                return found
        whole = bool(items) and items[-1] in _ENDS
        rest = self._characters(EVERYTHING)[0] + "+" if whole else None
        for item in reversed(items[: len(items) - whole]):
            if (charset := self._charset(item, flags)) is None:
                return None
            differs = self._characters(charsets.complement(charset))[0] + self.anything
            agrees = f"|{self._characters(charset)[0]}{rest}" if rest else ""
            rest = f"(?:{differs}{agrees}){_OPTIONAL}"
            budget.spend(len(rest))
        return [rest] if rest else None

    def _characters(self, charset: Charset) -> tuple[str, str]:
        if self._dialect.raw_json:
            charset = charsets.without(charset, _NEEDS_ESCAPE_IN_JSON)
        return charsets.to_regex(charset), charsets.example(charset)

    def _charset(self, item: _Item, flags: int, negated: bool = False) -> Charset | None:
        """The characters that an item matches, if it always matches exactly one."""
        operator, argument = item
        if operator in (sre.LITERAL, sre.RANGE):
            found: Charset = (argument if operator is sre.RANGE else (argument, argument),)
            return charsets.with_both_cases(found) if flags & re.I else found
        if operator is sre.NOT_LITERAL:
            return charsets.complement(self._charset((sre.LITERAL, argument), flags) or ())
        if operator is sre.ANY:
            return EVERYTHING if flags & re.S else charsets.complement(charsets.of("\n"))
        if operator is sre.CATEGORY:
            return self._category(str(argument), flags, negated)
        if operator is sre.IN:
            negated = argument[0][0] is sre.NEGATE
            members = [self._charset(member, flags, negated) or () for member in argument[negated:]]
            found = charsets.union(span for member in members for span in member)
            return charsets.complement(found) if negated else found
        if operator is sre.SUBPATTERN and len(argument[3]) == 1 and not any(argument[1:3]):
            return self._charset(argument[3][0], flags)
        if operator is sre.BRANCH and all(len(branch) == 1 for branch in argument[1]):
            options = [self._charset(branch[0], flags) for branch in argument[1]]
            if None not in options:
                return charsets.union(span for option in options for span in option or ())
        return None

    def _category(self, name: str, flags: int, negated: bool) -> Charset:
        r"""Dialects differ on `\d`, `\s` and `\w`, so allow only what all of them allow."""
        inverse = "_NOT_" in name
        narrow, wide = {
            "DIGIT": ("[0-9]", r"\d"),
            "SPACE": (r"[ \t\n\r\f\v]", r"[\s\x1c-\x1f]"),
            "WORD": (r"(?a:\w)" if self._dialect.ascii_words else r"[\p{L}0-9_]", r"\w"),
        }[name.rpartition("_")[2]]
        if flags & re.A:
            narrow = wide = narrow if "WORD" not in name else r"(?a:\w)"
        # Taking the complement of the wide reading gives the narrow one.
        use_wide = inverse != negated and not (self._dialect.ascii_words and "SPACE" not in name)
        found = charsets.matching(wide if use_wide else narrow)
        return charsets.complement(found) if inverse else found


def _either(branches: list[tuple[str, str]]) -> tuple[str, str]:
    texts = [text for text, _ in branches if text]
    optional = _OPTIONAL if len(texts) < len(branches) else ""
    text = f"(?:{'|'.join(texts)}){optional}" if texts else ""
    return text, min((example for _, example in branches), key=len)
