"""Estimates how large a pattern becomes when compiled, to refuse one that would fill memory."""

import re

from asyncsdk.schemas import limits
from asyncsdk.schemas.regex.syntax import CHARACTER_CLASS, UNICODE_PROPERTY

# For a repeat such as `{2,5}`, group 1 is `2` and group 2 is `,5`.
_PIECES = re.compile(
    rf"\(\?#[^)]*\)?|{CHARACTER_CLASS}|{UNICODE_PROPERTY}|\\."
    r"|\{([0-9]+)(,[0-9]*)?\}[?+]?|[*+?]+|.",
    re.S,
)
# In a verbose pattern, this matches whitespace and comments. Group 1 is text to keep.
_LAYOUT = re.compile(rf"({CHARACTER_CLASS}|\\.)|\s+|#[^\n]*", re.S)
_VERBOSE_FLAG = re.compile(r"\(\?[a-zA-Z01]*x")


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
        if piece[1] or text[0] == "+":
            copies = int(piece[1][-12:]) + bool(piece[2]) if piece[1] else 2
            size += last_size * max(copies - 1, 0)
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
