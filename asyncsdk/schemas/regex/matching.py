"""Compiles patterns and matches them under a time limit, which Python's `re` does not have."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import regex

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, limits
from asyncsdk.schemas.regex.expansion import check_unrolled_size, unrolled_size
from asyncsdk.schemas.regex.syntax import in_python_syntax

_Match = regex.Match[str] | None

_SECONDS_HOLDING_GIL = 0.01
_STEPS_TO_COMPILE = 10
_FLAG_LETTERS = {re.I: "i", re.M: "m", re.S: "s", re.X: "x", re.A: "a"}


@lru_cache(maxsize=512)
def compile_pattern(pattern: str, *, strict_end: bool = False) -> regex.Pattern[str]:
    """Compile a pattern. Raises `SchemaError` if it is broken or too large.

    With `strict_end`, `$` does not match before a final line break, as in JSON Schema.
    """
    limits.check("pattern", len(pattern), limits.PATTERN_CHARACTERS, "characters")
    limits.check_encodable("pattern", pattern)
    budget.step(_STEPS_TO_COMPILE)
    try:
        translated = in_python_syntax(pattern, strict_end=strict_end)
        check_unrolled_size("pattern", unrolled_size(translated))
        return regex.compile(translated, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise SchemaError(f"The pattern {pattern!r:.100} is broken: {error}.") from None


def source_with_flags(pattern: re.Pattern[str]) -> str:
    """Return the text of a compiled pattern, with its flags written inline."""
    flags = "".join(letter for flag, letter in _FLAG_LETTERS.items() if pattern.flags & flag)
    return (f"(?{flags})" if flags else "") + pattern.pattern


def pattern_occurs(pattern: str, text: str, *, strict_end: bool = False) -> bool:
    """Whether the pattern matches anywhere in the text. May raise `TimeoutError`."""
    return timed_match(compile_pattern(pattern, strict_end=strict_end).search, text) is not None


def timed_match(match: Callable[..., _Match], *arguments: Any) -> _Match:
    """Call a compiled pattern's `match` or `search`. Raises `TimeoutError` if it takes too long."""
    budget.step()
    try:
        # Most matches are quick, so the first try keeps the GIL. Releasing it for an instant many
        # times would starve a thread that waits for it. Only a slow match lets other threads run.
        return match(*arguments, timeout=_SECONDS_HOLDING_GIL, concurrent=False)
    except TimeoutError:
        return match(*arguments, timeout=limits.MATCH_SECONDS, concurrent=True)
