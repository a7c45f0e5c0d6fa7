"""Builds snapshots of a JSON value as it arrives. They hold nothing that later text can undo."""

from dataclasses import dataclass
from typing import Any

from asyncsdk.schemas.partial.positions import SchemaPosition
from asyncsdk.support.json_text import JsonScanner, Mark
from asyncsdk.types import Partial

_NO_VALUE: Any = object()


@dataclass(slots=True)
class _OpenContainer:
    """A list or object that has not been closed yet."""

    members: Any
    """The list or dict of those that are finished."""
    position: SchemaPosition
    is_hidden: bool
    """Whether snapshots leave it out until it is closed."""
    key: str | int | None = None
    """In an object, the key that was read last."""


class PartialParser:
    """Parses JSON from pieces of any size. At a syntax error it stops, without raising."""

    def __init__(self, root: SchemaPosition) -> None:
        self.changed = False
        """Whether a snapshot would differ from the last one."""
        self._root = root
        self._scanner = JsonScanner()
        self._stack: list[_OpenContainer] = []
        self._value = _NO_VALUE
        self._shown_string = _NO_VALUE  # The unfinished string in the last snapshot.

    def feed(self, piece: str) -> None:
        """Parse the next piece of the text."""
        for mark in self._scanner.feed(piece):
            self._read(mark)
        if not self.changed:
            self.changed = self._visible_string() != self._shown_string

    def finish(self) -> None:
        """Mark the end of the text, which completes a number that is still being read."""
        for mark in self._scanner.finish():
            self._read(mark)

    def snapshot(self) -> Partial:
        """Return the value so far. Only the containers that are still open are copied."""
        self.changed = False
        value = self._shown_string = self._visible_string()
        for container in reversed(self._stack):
            if container.is_hidden:
                continue
            members = container.members.copy()
            if value is not _NO_VALUE:
                _put(members, container.key, value)
            value = members
        return Partial(self._value if value is _NO_VALUE else value)

    def _read(self, mark: Mark) -> None:
        if mark.kind == "key":
            self._stack[-1].key = mark.step
        elif mark.kind == "scalar":
            self._add(mark.value, is_new=mark.value != self._shown_string)
            self._shown_string = _NO_VALUE
        elif mark.kind == "open":
            position = self._next_position()
            is_hidden = self._is_hidden() or position.hides_containers
            members: Any = [] if mark.value == "[" else {}
            self._stack.append(_OpenContainer(members, position, is_hidden))
            self.changed |= not is_hidden
        else:
            closed = self._stack.pop()
            self._add(closed.members, is_new=closed.is_hidden)

    def _add(self, value: Any, *, is_new: bool) -> None:
        """Put a finished value in its place. It `is_new` unless snapshots already show it all."""
        if not self._stack:
            self._value = value
            self.changed |= is_new
            return
        parent = self._stack[-1]
        _put(parent.members, parent.key, value)
        self.changed |= is_new and not parent.is_hidden

    def _visible_string(self) -> Any:
        """Return the unfinished string, or `_NO_VALUE` if there is none to show."""
        text = self._scanner.open_string()
        if text is None:
            return _NO_VALUE
        is_shown_already = self._shown_string is not _NO_VALUE
        if is_shown_already or not (self._is_hidden() or self._next_position().hides_string(text)):
            return text
        return _NO_VALUE

    def _next_position(self) -> SchemaPosition:
        """Return the schema position of the value that is being read."""
        if not self._stack:
            return self._root
        parent = self._stack[-1]
        step = len(parent.members) if parent.key is None else parent.key
        return parent.position.child(step)

    def _is_hidden(self) -> bool:
        return bool(self._stack) and self._stack[-1].is_hidden


def _put(members: Any, key: str | int | None, value: Any) -> None:
    if key is None:
        members.append(value)
    else:
        members[key] = value
