"""Parses JSON as it arrives, in one pass. A snapshot holds nothing that later text can undo."""

import json
import re
from collections import deque
from dataclasses import dataclass
from typing import Any

from asyncsdk.schemas.partial.copies import GrowingContainer
from asyncsdk.schemas.partial.positions import SchemaPosition
from asyncsdk.types import Partial

# Group 1 is a punctuation mark. Group 2 is a word: a number, `true`, `false` or `null`.
_TOKEN = re.compile(r'[ \t\n\r]*(?:([\[\]{},:"])|([^ \t\n\r\[\]{},:"]+))?')
_STRING_CHARACTERS = re.compile(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*')
_ESCAPE_LENGTH = len(r"\u0000")
_WORDS = {"true": True, "false": False, "null": None}
_SCALAR = "0"  # In a set of expected marks, this stands for any word.
_VALUE = '{["' + _SCALAR
_NO_VALUE: Any = object()


@dataclass(slots=True)
class _OpenContainer:
    """A list or object that has not been closed yet."""

    contents: GrowingContainer
    position: SchemaPosition
    start: int
    """The offset of its opening bracket in the whole text."""
    hidden: bool
    """Whether snapshots leave it out until it is closed."""
    watched: bool
    """Whether the spans of its elements are recorded."""
    key: str | None = None
    """In an object, the key that was read last."""


class PartialParser:
    """Parses JSON from pieces of any size. At a syntax error it stops, without raising.

    `watch` holds the keys that lead to one list, whose finished elements are noted in `spans`.
    """

    def __init__(self, root: SchemaPosition, watch: tuple[str, ...] | None = None) -> None:
        self.changed = False
        """Whether a snapshot would differ from the last one."""
        self.spans: deque[tuple[int, int]] = deque()
        """The start and end offsets of each finished element of the watched list."""
        self._root = root
        self._watch = watch
        self._stack: list[_OpenContainer] = []
        self._value = _NO_VALUE
        self._expected = _VALUE  # The marks that may come next. Empty once parsing has ended.
        self._unread = ""  # A number or an escape that the next piece may continue.
        self._offset = 0  # Where `_unread` starts in the whole text.
        self._string: list[str] | None = None  # The pieces of the string that is being read.
        self._string_start = 0
        self._string_position: SchemaPosition | None = None  # `None` while reading a key.
        self._string_shown = False

    def feed(self, piece: str) -> None:
        """Parse the next piece of the text."""
        text, index = self._unread + piece, 0
        while index < len(text) and self._expected:
            read = self._read_token if self._string is None else self._read_string
            end = read(text, index)
            if end == index:  # The rest needs more text.
                break
            index = end
        self._unread = text[index:] if self._expected else ""
        self._offset += index

    def finish(self) -> None:
        """Mark the end of the text, which completes a number that is still being read."""
        self.feed(" ")

    def snapshot(self) -> Partial:
        """Return the value so far. Only the containers that are still open are copied."""
        self.changed = False
        value: Any = self._string_so_far() if self._string_shown else self._value
        for container in reversed(self._stack):
            if not container.hidden:
                members = container.contents.copy()
                if value is not _NO_VALUE:
                    _put(members, container.key, value)
                value = members
        return Partial(value)

    def _read_token(self, text: str, index: int) -> int:
        """Read one mark or word. Return the index at which to go on."""
        match = _TOKEN.match(text, index)
        assert match is not None
        mark, word = match.groups()
        end = match.end()
        if word and end == len(text) and word not in _WORDS:
            return match.start(2)  # The next piece may continue this word.
        if (mark or word) and (mark or _SCALAR) not in self._expected:
            self._expected = ""
        elif word:
            self._read_scalar(word, self._offset + end)
        elif mark:
            self._read_mark(mark, self._offset + end - 1)
        return end

    def _read_scalar(self, word: str, end: int) -> None:
        try:
            value = _WORDS[word] if word in _WORDS else json.loads(word)
        except ValueError:
            self._expected = ""
        else:
            self._note_change()
            self._finish_value(value, end - len(word), end)

    def _read_mark(self, mark: str, offset: int) -> None:
        if mark == '"':
            self._string, self._string_start = [], offset
            self._string_position = self._next_position() if _SCALAR in self._expected else None
            self._show_string(grown=False)
        elif mark == ":":
            self._expected = _VALUE
        elif mark == ",":
            self._expected = _VALUE if "]" in self._expected else '"'
        elif mark in "[{":
            self._open(mark == "[", offset)
        else:
            closed = self._stack.pop()
            if closed.hidden:
                self._note_change()
            self._finish_value(closed.contents.members, closed.start, offset + 1)

    def _open(self, is_list: bool, offset: int) -> None:
        position = self._next_position()
        watched = (
            is_list
            and self._watch is not None
            and len(self._watch) == len(self._stack)
            and self._watch == tuple(container.key for container in self._stack)
        )
        hidden = self._in_hidden_container() or position.hides_containers
        contents = GrowingContainer([] if is_list else {})
        self._stack.append(_OpenContainer(contents, position, offset, hidden, watched))
        self._expected = _VALUE + "]" if is_list else '"}'
        self._note_change()

    def _read_string(self, text: str, index: int) -> int:
        """Read as much of the open string as the text has. Return the index at which to go on."""
        match = _STRING_CHARACTERS.match(text, index)
        assert match is not None
        assert self._string is not None
        characters, end = match[0], match.end()
        closed = text.startswith('"', end)
        if not closed and len(text) - end >= _ESCAPE_LENGTH:
            self._expected = ""  # The escape here is broken, and not just unfinished.
        if "\\" in characters:
            decoded = json.loads(f'"{characters}"', strict=False)
            if not closed and "\ud800" <= decoded[-1] <= "\udbff" and characters[-1].isascii():
                decoded, end = decoded[:-1], end - _ESCAPE_LENGTH  # Half of a surrogate pair.
            characters = decoded
        self._string.append(characters)
        if not closed:
            self._show_string(grown=bool(characters))
            return end

        value = "".join(self._string)
        if self._string_position is None:
            self._stack[-1].key, self._expected = value, ":"
        else:
            if characters or not self._string_shown:
                self._note_change()
            self._finish_value(value, self._string_start, self._offset + end + 1)
        self._string, self._string_shown = None, False
        return end + 1

    def _show_string(self, *, grown: bool) -> None:
        """Start to show the unfinished string if its position allows, or note that it grew."""
        if self._string_shown:
            self.changed |= grown
        elif (position := self._string_position) and not self._in_hidden_container():
            self._string_shown = not position.hides_string(self._string_so_far())
            self.changed |= self._string_shown

    def _string_so_far(self) -> str:
        assert self._string is not None
        self._string[:] = ["".join(self._string)]
        return self._string[0]

    def _finish_value(self, value: Any, start: int, end: int) -> None:
        """Put a finished value into its container, or make it the root."""
        if not self._stack:
            self._value, self._expected = value, ""
            return
        parent = self._stack[-1]
        parent.contents.add(parent.key, value)
        self._expected = ",]" if parent.key is None else ",}"
        if parent.watched:
            self.spans.append((start, end))

    def _next_position(self) -> SchemaPosition:
        """Return the schema position of the value that starts next."""
        if not self._stack:
            return self._root
        parent = self._stack[-1]
        step = len(parent.contents.members) if parent.key is None else parent.key
        return parent.position.child(step)

    def _in_hidden_container(self) -> bool:
        return bool(self._stack) and self._stack[-1].hidden

    def _note_change(self) -> None:
        self.changed |= not self._in_hidden_container()


def _put(members: Any, key: str | None, value: Any) -> None:
    if key is None:
        members.append(value)
    else:
        members[key] = value
