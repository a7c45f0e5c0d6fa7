"""What closing must leave to the model: a number, a quote, an enum's member, a date or a code.

Free text and a list are still true when they end early, but these *exact values* are not. Even a
mask that only forbids a comma could change one, since the model may then take a digit instead.
"""

import re
from typing import NamedTuple

from asyncsdk.decoding.text_state import TextState
from asyncsdk.schemas.programs import Hints

_REST_OF_STRING = rb'(?:[^"\\]|\\.)*+"'
_REST_OF_KEY = re.compile(_REST_OF_STRING + b":")
_SCALAR_START = re.compile(rb'[\s:,]*["\w\x80-\xff-]')
_WORD_BYTE = re.compile(rb"[\w.\x80-\xff]")
_SEPARATOR = re.compile(rb"[\s,;]")
# A key, an empty string, or else a scalar that the model will need room for.
_SCALAR = re.compile(rb'"%b:|""|("%b|[\w.+-]+)' % (_REST_OF_STRING, _REST_OF_STRING))
_LETTERS_OF_FREE_TEXT = 20


class OutputEnd(NamedTuple):
    """The end of an output, where its next token is chosen."""

    state: TextState
    last_byte: bytes
    ending: bytes
    """A short text that would complete the output."""
    next_bytes: bytes
    """The printable ASCII bytes that the constraint allows next."""
    hints: Hints

    @property
    def is_free_text(self) -> bool:
        letters = sum(chr(byte).islower() for byte in self.next_bytes)  # Capitals spell codes.
        return b" " in self.next_bytes and letters >= _LETTERS_OF_FREE_TEXT

    @property
    def is_in_key(self) -> bool:
        return self.state.open_string is not None and bool(_REST_OF_KEY.match(self.ending))

    def decides_exact_value(self, kept: list[bytes], lost: list[bytes]) -> bool:
        """Say whether a mask that keeps some texts and loses others could change such a value."""
        if self.is_free_text or self.is_in_key or self.state.escaped:
            return False
        if self.last_byte >= b"\x80" and b"\x80" <= self.ending[:1] < b"\xc0":
            return False  # Inside a character, free text looks like any other. The client checks.
        if self.state.open_string is not None:
            return any(not text.startswith(b'"') for text in (*kept, *lost))
        if (after_values := self.hints.after_values) and not after_values.endswith(self.ending):
            return True  # With no quotes around it, a value could be under way anywhere.
        # A pattern's words hold together, as `AB-` and `2026-03-13` do. A grammar's are terms.
        if self.hints.is_pattern and not all(map(_SEPARATOR.match, lost)):
            return True
        if _WORD_BYTE.match(self.last_byte) and any(map(_WORD_BYTE.match, (*kept, *lost))):
            return True
        return any(map(_SCALAR_START.match, kept)) and any(map(_SCALAR_START.match, lost))


def count_in(state: TextState, ending: bytes) -> int:
    """Count the exact values in a JSON ending. It has the shortest of each, such as `0`."""
    if state.open_string is not None:
        ending = ending.partition(b'"')[2]
    return sum(map(bool, _SCALAR.findall(ending)))
