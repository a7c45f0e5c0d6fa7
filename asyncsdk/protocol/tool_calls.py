"""How a model spells tool calls in its output, and how to read them from it while it writes."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from asyncsdk.types import CallPiece, ToolUse

_TAG = re.compile(r"<[^<>]+>")
_DECODER = json.JSONDecoder()


class CallFormat(NamedTuple):
    """The text around a turn's calls. Each call is a name, `infix`, and a JSON object."""

    opening: str
    infix: str
    separator: str | None
    """`None` if a turn can hold only one call."""
    closing: str

    @property
    def tag(self) -> str | None:
        """The tag that starts the calls. Only a format that has one lets text come before them."""
        found = _TAG.match(self.opening)
        return found[0] if found else None

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """Spell calls, given each one's name and JSON."""
        separator = self.separator or f"{self.closing}\n{self.opening}"
        inner = separator.join(f"{name}{self.infix}{arguments}" for name, arguments in calls)
        return f"{self.opening}{inner}{self.closing}"


@dataclass(frozen=True)
class CallRules:
    """All that decides which calls a turn may hold. It travels to the hook."""

    format: CallFormat
    schemas: dict[str, Mapping[str, Any]]
    """The arguments of each tool that may be called."""
    several: bool
    allows_text: bool
    """Whether the turn may be plain text, or start with some."""

    @classmethod
    def of(cls, tools: ToolUse, format: CallFormat, *, has_schema: bool) -> "CallRules | None":
        """Return the rules, or `None` if the answer's schema says all that there is to say."""
        if has_schema and not tools.definitions:
            return None
        several = tools.several and tools.only is None and format.separator is not None
        return cls(format, tools.callable_schemas(), several, not (has_schema or tools.required))


class CallReader:
    """Splits one turn into its text and its calls. The mask has kept the calls well formed."""

    def __init__(self, rules: CallRules) -> None:
        self.call_count = 0
        self._format = format = rules.format
        self._names = list(rules.schemas)
        self._starts = [f"{format.opening}{name}{format.infix}" for name in self._names]
        self._trigger = format.tag or (format.opening if rules.allows_text else None)
        """The text after which the mask allows only a call."""
        self._text_may_precede = rules.allows_text and format.tag is not None
        self._unread = ""
        self._is_answer = not self._names
        self._arguments: str | None = None
        """Those of the unfinished call, so far."""

    @property
    def is_in_call(self) -> bool:
        return self._arguments is not None

    def read(self, output: str, *, is_last: bool = False) -> tuple[str, tuple[CallPiece, ...]]:
        """Take more output, and return the text and the pieces of calls that are now certain."""
        self._unread += output
        text = "" if self.call_count else self._read_text(is_last)
        pieces = []
        while not self._is_answer and (piece := self._read_piece()):
            pieces.append(piece)
        if is_last and self._unread and not self.call_count:  # It was cut off before its name.
            self.call_count, self._arguments = 1, ""
            pieces.append(CallPiece(0, "", ""))
        return text, tuple(pieces)

    def _read_text(self, is_last: bool) -> str:
        """Take the text up to where calls start, or may turn out to."""
        unread = self._unread
        offsets = range(0 if self._is_answer else len(unread) if self._text_may_precede else 1)

        def may_start_calls(offset: int) -> bool:
            rest = unread[offset:]
            may_go_on = not is_last or (self._trigger and rest.startswith(self._trigger))
            return any(
                rest.startswith(start) or (start.startswith(rest) and may_go_on)
                for start in self._starts
            )

        end = next(filter(may_start_calls, offsets), len(unread))
        self._is_answer |= end > 0 and not self._text_may_precede
        self._unread = unread[end:]
        return unread[:end]

    def _read_piece(self) -> CallPiece | None:
        if self._arguments is None:
            return self._read_name()
        if not self._unread:
            return None
        written = self._arguments + self._unread
        try:
            end = _DECODER.raw_decode(written)[1]
            piece, self._arguments = written[len(self._arguments) : end], None
        except (ValueError, RecursionError):  # They are not finished.
            piece, self._arguments = self._unread, written
        self._unread = self._unread[len(piece) :]
        return CallPiece(self.call_count - 1, None, piece)

    def _read_name(self) -> CallPiece | None:
        before = self._format.separator if self.call_count else self._format.opening
        for name in self._names:
            if self._unread.startswith(start := f"{before}{name}{self._format.infix}"):
                self._unread, self._arguments = self._unread.removeprefix(start), ""
                self.call_count += 1
                return CallPiece(self.call_count - 1, name, "")
        return None


def joined_calls(pieces: Iterable[CallPiece]) -> list[tuple[str, str]]:
    """Return the name and the JSON text of each call."""
    calls: dict[int, tuple[str, str]] = {}
    for position, name, arguments in pieces:
        known_name, earlier = calls.get(position, (name or "", ""))
        calls[position] = (known_name, earlier + arguments)
    return list(calls.values())
