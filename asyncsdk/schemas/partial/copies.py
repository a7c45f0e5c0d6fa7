"""Copies of a growing list or dict, at a cost that does not grow with it.

A snapshot holds a copy of each open container, so the cost of a long list would be quadratic. But a
reader usually drops each snapshot after the next one, and a copy that nothing refers to any more
can be brought up to date and used again without anyone seeing it change.
"""

import sys
from collections import deque
from dataclasses import dataclass
from typing import Any

_MIN_MEMBERS = 256  # A smaller container is quicker to copy.
_KEPT_COPIES = 8  # The kept copies of outer containers refer to those of inner ones.


@dataclass(slots=True)
class _Copy:
    members: Any
    additions: int = 0
    """How many of the container's additions it has."""

    def references(self) -> int:
        # Only this shows that a plain list is unused. It halves the time for 24,000 numbers.
        return sys.getrefcount(self.members)


_UNSHARED = _Copy([]).references()  # Measured, since it may differ between versions of Python.


class GrowingContainer:
    """A list or dict that only gains members."""

    def __init__(self, members: list[Any] | dict[str, Any]) -> None:
        self.members: Any = members
        self._additions: list[Any] = members if isinstance(members, list) else []
        """A list's items, or a dict's pairs of key and value, in the order of their arrival."""
        self._copies: deque[_Copy] = deque(maxlen=_KEPT_COPIES)

    def add(self, key: str | int | None, value: Any) -> None:
        """Add a finished member. In a list, `key` is `None`."""
        if key is None:
            self.members.append(value)
        else:
            self.members[key] = value
            self._additions.append((key, value))

    def copy(self) -> Any:
        """Return a copy that nothing else holds. The caller may put the next member in it."""
        if len(self.members) < _MIN_MEMBERS:
            return self.members.copy()
        copy = next((kept for kept in self._copies if kept.references() == _UNSHARED), None)
        if copy is None:
            copy = _Copy(self.members.copy())
            self._copies.append(copy)
        elif isinstance(copy.members, list):
            copy.members[copy.additions :] = self._additions[copy.additions :]
        else:
            copy.members.update(self._additions[copy.additions :])
        copy.additions = len(self._additions)
        return copy.members
