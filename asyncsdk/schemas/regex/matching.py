"""Compiles patterns and matches them under a time limit, which Python's `re` does not have.

A pattern is measured first, since compiling one with large repeats could fill memory.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import regex

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.regex.syntax import CHARACTER_CLASS, UNICODE_PROPERTY, in_python_syntax

_Match = regex.Match[str] | None

_SECONDS_HOLDING_GIL = 0.01
_STEPS_TO_COMPILE = 10
_FLAG_LETTERS = {re.I: "i", re.M: "m", re.S: "s", re.X: "x", re.A: "a"}

# For a repeat such as `{2,5}`, group 1 is `2` and group 2 is `,5`.
_PIECES = re.compile(
    rf"\(\?#[^)]*\)?|{CHARACTER_CLASS}|{UNICODE_PROPERTY}|\\."
    r"|\{([0-9]+)(,[0-9]*)?\}[?+]?|[*+?]+|.",
    re.S,
)
# In a verbose pattern, this matches whitespace and comments. Group 1 is text to keep.
_LAYOUT = re.compile(rf"({CHARACTER_CLASS}|\\.)|\s+|#[^\n]*", re.S)
_VERBOSE_FLAG = re.compile(r"\(\?[a-zA-Z01]*x")


@lru_cache(maxsize=512)
def compile_pattern(pattern: str, *, strict_end: bool = False) -> regex.Pattern[str]:
    """Compile a pattern. Raises `SchemaError` if it is broken or too large.

    With `strict_end`, `$` does not match before a final line break, as in JSON Schema.
    """
    limits.check("pattern", len(pattern), limits.PATTERN_CHARACTERS, "characters")
    limits.check_encodable("pattern", pattern)
    limits.count_steps(_STEPS_TO_COMPILE)
    try:
        translated = in_python_syntax(pattern, strict_end=strict_end)
        check_unrolled_size("pattern", unrolled_size(translated))
        return regex.compile(translated, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise SchemaError(f"The pattern {pattern!r:.100} is broken: {error}.") from None


def text_with_flags(pattern: re.Pattern[str]) -> str:
    """Return the text of a compiled pattern, with its flags written inline."""
    flags = "".join(letter for flag, letter in _FLAG_LETTERS.items() if pattern.flags & flag)
    return (f"(?{flags})" if flags else "") + pattern.pattern


def pattern_occurs(pattern: str, text: str, *, strict_end: bool = False) -> bool:
    """Whether the pattern matches anywhere in the text. May raise `TimeoutError`."""
    return timed_match(compile_pattern(pattern, strict_end=strict_end).search, text) is not None


def timed_match(match: Callable[..., _Match], *arguments: Any) -> _Match:
    """Call a compiled pattern's `match` or `search`. Raises `TimeoutError` if it takes too long."""
    limits.count_steps()
    try:
        # Most matches are quick, so the first try keeps the GIL. Releasing it for an instant many
        # times would starve a thread that waits for it. Only a slow match lets other threads run.
        return match(*arguments, timeout=_SECONDS_HOLDING_GIL, concurrent=False)
    except TimeoutError:
        return match(*arguments, timeout=limits.MATCH_SECONDS, concurrent=True)


def unrolled_size(pattern: str) -> int:
    """Estimate how many parts `regex` compiles a pattern into. `x{9}` makes nine copies of `x`."""
    readings = [pattern]
    if _VERBOSE_FLAG.search(pattern):  # The flag may cover only a part, so measure both ways.
        readings.append(_LAYOUT.sub(r"\1", pattern))
    return max(map(_count_parts, readings))


def check_unrolled_size(what: str, size: int) -> None:
    """Raise `SchemaError` if a result of `unrolled_size` is over the limit."""
    limits.check(what, size, limits.PATTERN_EXPANSION, "parts, once its repeats are written out")


def _count_parts(pattern: str) -> int:
    size = 0
    last_size = 0  # The size of the item that a repeat would apply to.
    group_starts = []  # The size so far at each group that is still open.
    for piece in _PIECES.finditer(pattern):
        text = piece[0]
        if least := piece[1]:
            copies = int(least[-12:]) + bool(piece[2])
            size += last_size * max(copies - 1, 0)
        elif text[0] == "+":
            size += last_size
        elif text == "(":
            group_starts.append(size)
            size, last_size = size + 1, 0
        elif text == ")":
            last_size = size - (group_starts.pop() if group_starts else 0)
        elif not text.startswith(("(?#", "*", "?")):
            last_size = 1 + len(text) // 16
            size += last_size
        if size > limits.PATTERN_EXPANSION:
            break
    return size
