"""Tracks the facts about the end of a text that masks and drafts depend on.

It does not use `support/json_text.py`. A guide keeps one state for each token, to roll back and to
try drafts, and a token may end inside a character. This takes 0.8 microseconds a token, where a
copy of that scanner takes 3.9.
"""

import re
from typing import NamedTuple

_QUOTE, _BACKSLASH, _POINT = b'"\\.'
_BLANKS = b" \t\r\n"
_MAX_STRING_BYTES_KEPT = 256
_INSIDE_A_STRING = re.compile(rb'[^"\\]*[^"\\ \t\r\n]').fullmatch


class TextState(NamedTuple):
    """Whether a text ends inside a JSON string, a fraction or a run of whitespace."""

    is_json: bool
    open_string: bytes | None = None
    """The first bytes of the unfinished JSON string. `None` outside one, and in other text."""
    escaped: bool = False
    """Whether the last byte is a backslash that starts an escape."""
    trailing_blanks: int = 0
    decimals: int | None = None
    """The count of digits after the point, if the text ends in that part of a JSON number."""

    def after(self, piece: bytes) -> "TextState":
        """Return the state once `piece` has been appended to the text."""
        is_json, string, escaped, blanks, decimals = self
        if string is not None and not escaped and _INSIDE_A_STRING(piece):  # Most tokens are.
            return TextState(is_json, (string + piece)[:_MAX_STRING_BYTES_KEPT])
        for byte in piece:
            if decimals is not None and 0x30 <= byte <= 0x39:
                decimals += 1
            elif byte == _POINT and is_json and string is None:
                decimals = 0
            else:
                decimals = None
            blanks = blanks + 1 if byte in _BLANKS else 0
            if string is None:
                if is_json and byte == _QUOTE:
                    string = b""
            elif byte == _QUOTE and not escaped:
                string = None
            else:
                escaped = byte == _BACKSLASH and not escaped
                if len(string) < _MAX_STRING_BYTES_KEPT:
                    string += bytes((byte,))
        return TextState(is_json, string, escaped, blanks, decimals)
