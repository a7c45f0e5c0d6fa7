"""Where a text stands, as far as its last few bytes tell."""

from typing import NamedTuple

_QUOTE, _BACKSLASH = b'"\\'
_BLANKS = b" \t\r\n"
_KEPT = 256


class Place(NamedTuple):
    """A place in a text. Only JSON has strings; other text counts as being outside of one."""

    is_json: bool
    string: bytes | None = None
    """The start of the open string."""
    escaped: bool = False
    digits: int = 0
    blanks: int = 0
    """How many digits, or blanks, the text ends in."""
    exponent: int | None = None
    """The size of the exponent so far, inside that part of a JSON number."""

    def after(self, piece: bytes) -> "Place":
        is_json, string, escaped, digits, blanks, exponent = self
        for byte in piece:
            if exponent is not None:
                if 0x30 <= byte <= 0x39:
                    exponent = exponent * 10 + byte - 0x30
                elif byte not in b"+-":
                    exponent = None
            elif digits and byte in b"eE" and is_json and string is None:
                exponent = 0
            digits = digits + 1 if 0x30 <= byte <= 0x39 else 0
            blanks = blanks + 1 if byte in _BLANKS else 0
            if string is None:
                string = b"" if is_json and byte == _QUOTE else None
            elif byte == _QUOTE and not escaped:
                string = None
            else:
                escaped = byte == _BACKSLASH and not escaped
                if len(string) < _KEPT:
                    string += bytes((byte,))
        return Place(is_json, string, escaped, digits, blanks, exponent)
