"""Finds where each key and value stands in JSON text, which may be unfinished or still arriving."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from asyncsdk.types.paths import Path

# Group 1 is punctuation. Group 2 is a literal, and group 3 any other word, such as a number.
_TOKEN = re.compile(r'[ \t\n\r]*(?:([\[\]{},:"])|(true|false|null)|([^ \t\n\r\[\]{},:"]+))?')
_STRING_CHARACTERS = re.compile(r'(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+')
_ESCAPE_LENGTH = len(r"\u0000")
_LITERALS = {"true": True, "false": False, "null": None}

# What may come next: the punctuation that is allowed, and `_WORD` if a word is.
_WORD = "0"
_VALUE = '{["' + _WORD
_FIRST_ITEM = _VALUE + "]"
_KEY = '"'
_FIRST_KEY = _KEY + "}"
_NOTHING = ""


@dataclass(slots=True, eq=False)
class Mark:
    """One finished piece of the text, from the offset `start` up to `end`.

    - `open` is an opening bracket, and `value` is that bracket.
    - `key` is a key with its colon.
    - `scalar` is a string, a number, a boolean or null, and `value` is that, decoded.
    - `close` is a whole list or object. It follows the marks of the members.
    """

    kind: Literal["open", "key", "scalar", "close"]
    start: int
    end: int
    parent: "Mark | None"
    """The opening bracket of the list or object that holds the value. `None` at the root."""
    step: str | int
    """The value's key or index in its parent."""
    value: Any = None
    is_leaf: bool = False
    """Whether it is a scalar, or closes an empty list or object."""

    @property
    def path(self) -> Path:
        """The path of the value that it opens, names, is or closes."""
        steps, mark = [], self
        while mark.parent is not None:
            steps.append(mark.step)
            mark = mark.parent
        return tuple(reversed(steps))

    def is_at(self, path: Path) -> bool:
        """Compare with `path`, at a cost that does not grow with the depth of this mark."""
        if self.parent is None:
            return not path
        return bool(path) and self.step == path[-1] and self.parent.is_at(path[:-1])


def marks_in(text: str) -> list[Mark]:
    """Return the marks of a whole text."""
    scanner = JsonScanner()
    return scanner.feed(text) + scanner.finish()


class JsonScanner:
    """Reads one JSON value from pieces of any size, in one pass.

    It stops at the end of that value, or at a syntax error. It never raises.
    """

    def __init__(self) -> None:
        self.end: int | None = None
        """The offset at which the value ended, once it has."""
        self._expected = _VALUE
        self._parent: Mark | None = None
        self._step: str | int = ""
        self._marks: list[Mark] = []  # Those found in the current piece.
        self._unread = ""  # A number or an escape that the next piece may continue.
        self._offset = 0  # Where `_unread` starts in the whole text.
        self._string: list[str] | None = None  # The pieces of the string that is being read.
        self._string_start = 0
        self._is_key = False

    @property
    def is_broken(self) -> bool:
        """Whether it has stopped at a syntax error."""
        return self._expected == _NOTHING and self.end is None

    def feed(self, piece: str) -> list[Mark]:
        """Read the next piece of the text, and return the marks that it completes."""
        self._marks = []
        is_plain = not (self._unread or '"' in piece or "\\" in piece)
        if is_plain and self._string is not None and self._expected:
            self._string.append(piece)  # Plain text inside a string, as most pieces are.
            self._offset += len(piece)
            return self._marks
        text, index = self._unread + piece, 0
        while index < len(text) and self._expected:
            if self._string is None:
                end = self._read_token(text, index)
            else:
                end = self._read_string(self._string, text, index)
            if end == index:  # The rest needs more text.
                break
            index = end
        self._unread = text[index:] if self._expected else ""
        self._offset += index
        return self._marks

    def finish(self) -> list[Mark]:
        """Mark the end of the text, which completes a number that is still being read."""
        return self.feed(" ") if self._string is None else []

    def open_string(self) -> str | None:
        """Return the string value that the text ends in, up to its last whole character."""
        if self._string is None or self._is_key:
            return None
        if len(self._string) != 1:
            self._string = ["".join(self._string)]
        return self._string[0]

    def _read_token(self, text: str, index: int) -> int:
        """Read one word or sign of punctuation. Return the index at which to go on."""
        match = _TOKEN.match(text, index)
        assert match is not None
        sign, literal, word = match.groups()
        end = match.end()
        if sign:
            self._read_sign(sign, self._offset + end)
        elif word and end == len(text):
            return match.start(3)  # The next piece may continue it.
        elif literal or word:
            self._read_word(literal or word, self._offset + end)
        return end

    def _read_word(self, word: str, end: int) -> None:
        if _WORD not in self._expected:
            self._expected = _NOTHING
            return
        try:
            value = _LITERALS[word] if word in _LITERALS else json.loads(word)
        except ValueError:
            self._expected = _NOTHING
        else:
            self._end_value("scalar", end - len(word), end, value, is_leaf=True)

    def _read_sign(self, sign: str, end: int) -> None:
        if sign not in self._expected:
            self._expected = _NOTHING
        elif sign == '"':
            self._string, self._string_start = [], end - 1
            self._is_key = _WORD not in self._expected
        elif sign == ":":
            self._marks.append(Mark("key", self._string_start, end, self._parent, self._step))
            self._expected = _VALUE
        elif sign == ",":
            if isinstance(self._step, int):
                self._step, self._expected = self._step + 1, _VALUE
            else:
                self._expected = _KEY
        elif sign in "[{":
            self._parent = Mark("open", end - 1, end, self._parent, self._step, sign)
            self._marks.append(self._parent)
            self._step, self._expected = (0, _FIRST_ITEM) if sign == "[" else ("", _FIRST_KEY)
        else:
            opening = self._parent
            assert opening is not None
            self._parent, self._step = opening.parent, opening.step
            is_empty = self._expected in (_FIRST_ITEM, _FIRST_KEY)
            self._end_value("close", opening.start, end, None, is_leaf=is_empty)

    def _read_string(self, pieces: list[str], text: str, index: int) -> int:
        """Read as much of the open string as the text has. Return the index at which to go on."""
        match = _STRING_CHARACTERS.match(text, index)
        assert match is not None
        characters, end = match[0], match.end()
        is_closed = text.startswith('"', end)
        if not is_closed and len(text) - end >= _ESCAPE_LENGTH:
            self._expected = _NOTHING  # The escape here is broken, and not just unfinished.
        if "\\" in characters:
            decoded = json.loads(f'"{characters}"', strict=False)
            if not is_closed and "\ud800" <= decoded[-1] <= "\udbff" and characters[-1].isascii():
                decoded, end = decoded[:-1], end - _ESCAPE_LENGTH  # Half of a surrogate pair.
            characters = decoded
        pieces.append(characters)
        if not is_closed:
            return end

        self._string = None
        if self._is_key:
            self._step, self._expected = "".join(pieces), ":"
        else:
            value, after = "".join(pieces), self._offset + end + 1
            self._end_value("scalar", self._string_start, after, value, is_leaf=True)
        return end + 1

    def _end_value(
        self, kind: Literal["scalar", "close"], start: int, end: int, value: Any, is_leaf: bool
    ) -> None:
        self._marks.append(Mark(kind, start, end, self._parent, self._step, value, is_leaf))
        if self._parent is None:
            self.end, self._expected = end, _NOTHING
        else:
            self._expected = ",]" if isinstance(self._step, int) else ",}"
