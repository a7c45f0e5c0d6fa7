"""Reads JSON as it arrives, in one pass, and shows only what can no longer turn out wrong."""

import json
import re
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncsdk.schemas.places import Place

_TOKEN = re.compile(r'[ \t\n\r]*(?:([\[\]{},:"])|([^ \t\n\r\[\]{},:"]+))?')
_CHARACTERS = re.compile(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*')
_ESCAPE_LENGTH = len(r"\u0000")
_WORDS = {"true": True, "false": False, "null": None}
_SCALAR = "0"  # Stands for any number or word, among the marks that may come next.
_VALUE = '{["' + _SCALAR
_NOTHING: Any = object()


@dataclass(frozen=True, slots=True)
class Partial:
    """The JSON so far, as plain dicts and lists. What has not been written yet is absent.

    Strings grow; numbers, booleans and enum members appear only when whole. The SDK never changes
    a snapshot, and later ones share its finished parts, so copy `data` before you edit it.
    """

    data: Any


@dataclass(slots=True)
class _Open:
    """A list or object whose end has not come yet."""

    members: Any
    place: "Place"
    start: int
    hidden: bool
    watched: bool
    key: str | None = None


class PartialParser:
    """Takes any valid JSON in pieces of any size, and stops quietly at the first fault.

    With `watch`, the keys that lead to a list, `spans` gets the start and end of each element.
    """

    def __init__(self, root: "Place", watch: tuple[str, ...] | None = None) -> None:
        self.changed = False
        """Whether a snapshot would differ from the last one."""
        self.spans: deque[tuple[int, int]] = deque()
        self._root = root
        self._watch = watch
        self._stack: list[_Open] = []
        self._value = _NOTHING
        self._expected = _VALUE
        self._held = ""  # A number or an escape that the next piece may continue.
        self._offset = 0
        self._string: list[str] | None = None
        self._string_start = 0
        self._string_place: Place | None = None  # A key has none.
        self._string_shown = False

    def feed(self, piece: str) -> None:
        text, position = self._held + piece, 0
        while position < len(text) and self._expected:
            read = self._read_token if self._string is None else self._read_string
            if position == (position := read(text, position)):
                break
        self._held = text[position:] if self._expected else ""
        self._offset += position

    def finish(self) -> None:
        """Say that the text is complete, and so is a number at its very end."""
        self.feed(" ")

    def snapshot(self) -> Partial:
        """Copies only the containers that are still open."""
        self.changed = False
        value: Any = self._string_so_far() if self._string_shown else self._value
        for container in reversed(self._stack):
            if not container.hidden:
                members = container.members.copy()
                if value is not _NOTHING:
                    _put(members, container.key, value)
                value = members
        return Partial(value)

    def _read_token(self, text: str, position: int) -> int:
        match = _TOKEN.match(text, position)
        assert match is not None
        mark, word = match.groups()
        end = match.end()
        if word and end == len(text) and word not in _WORDS:
            return match.start(2)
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
            self._show()
            self._add(value, end - len(word), end)

    def _read_mark(self, mark: str, at: int) -> None:
        if mark == '"':
            self._string, self._string_start = [], at
            self._string_place = self._place() if _SCALAR in self._expected else None
            self._show_string(grown=False)
        elif mark == ":":
            self._expected = _VALUE
        elif mark == ",":
            self._expected = _VALUE if "]" in self._expected else '"'
        elif mark in "[{":
            self._open(mark == "[", at)
        else:
            closed = self._stack.pop()
            if closed.hidden:
                self._show()
            self._add(closed.members, closed.start, at + 1)

    def _open(self, is_list: bool, at: int) -> None:
        place = self._place()
        watched = (
            is_list
            and self._watch is not None
            and len(self._watch) == len(self._stack)
            and self._watch == tuple(container.key for container in self._stack)
        )
        hidden = self._hidden() or place.holds_containers
        self._stack.append(_Open([] if is_list else {}, place, at, hidden, watched))
        self._expected = _VALUE + "]" if is_list else '"}'
        self._show()

    def _read_string(self, text: str, position: int) -> int:
        match = _CHARACTERS.match(text, position)
        assert match is not None
        assert self._string is not None
        characters, end = match[0], match.end()
        closed = text.startswith('"', end)
        if not closed and len(text) - end >= _ESCAPE_LENGTH:
            self._expected = ""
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
        if self._string_place is None:
            self._stack[-1].key, self._expected = value, ":"
        else:
            if characters or not self._string_shown:
                self._show()
            self._add(value, self._string_start, self._offset + end + 1)
        self._string, self._string_shown = None, False
        return end + 1

    def _show_string(self, *, grown: bool) -> None:
        if self._string_shown:
            self.changed |= grown
        elif (place := self._string_place) and not self._hidden():
            self._string_shown = not place.holds_string(self._string_so_far())
            self.changed |= self._string_shown

    def _string_so_far(self) -> str:
        assert self._string is not None
        self._string[:] = ["".join(self._string)]
        return self._string[0]

    def _add(self, value: Any, start: int, end: int) -> None:
        if not self._stack:
            self._value, self._expected = value, ""
            return
        parent = self._stack[-1]
        _put(parent.members, parent.key, value)
        self._expected = ",]" if parent.key is None else ",}"
        if parent.watched:
            self.spans.append((start, end))

    def _place(self) -> "Place":
        if not self._stack:
            return self._root
        parent = self._stack[-1]
        return parent.place.child(len(parent.members) if parent.key is None else parent.key)

    def _hidden(self) -> bool:
        return bool(self._stack) and self._stack[-1].hidden

    def _show(self) -> None:
        self.changed |= not self._hidden()


def _put(members: Any, key: str | None, value: Any) -> None:
    if key is None:
        members.append(value)
    else:
        members[key] = value
