"""Reads tool calls from a turn's text while the model writes it.

vLLM's parsers are not used for this. They guess where the mask has already decided, and so change
values: `3` behind a `$ref` becomes `"3"`, and a call whose text holds `</tool_call>` is dropped.
"""

import re

from asyncsdk.formats.members import read_members
from asyncsdk.formats.tool_calls import ToolCallRules, pattern_of
from asyncsdk.support.json_text import JsonScanner
from asyncsdk.types import ToolCallPiece

_END_OF_NAME = r"(?=[^\w.-])"


class ToolCallReader:
    """Splits one turn into its text and its tool calls, which the mask has kept well formed.

    JSON arguments are given as they are written. Others are given as JSON, once they are whole.
    """

    def __init__(self, rules: ToolCallRules) -> None:
        self.call_count = 0
        self._rules = rules
        self._format = format = rules.format
        self._starts = format.starts(rules.schemas)
        # Beside a schema, a trigger that is no tag may begin the answer too.
        self._triggers = {
            start.trigger if start.is_tag or rules.allows_text else start.text
            for start in self._starts
        }
        self._tags = {start.trigger for start in self._starts if start.is_tag and rules.allows_text}
        self._unread = ""
        self._latest_length = 0
        """How much of the unread text came with the latest output."""
        self._has_text = False
        self._is_calling = False
        self._name: str | None = None
        """The tool whose arguments are being read."""
        self._scanner = JsonScanner()
        self._scanned_length = 0

    def read(self, output: str, *, is_last: bool = False) -> tuple[str, tuple[ToolCallPiece, ...]]:
        """Take more output, and return the text and the pieces of calls that are now certain."""
        self._unread += output
        self._latest_length = len(output)
        text = "" if self._is_calling else self._read_text(is_last)
        pieces = []
        while self._is_calling and (piece := self._read_piece()):
            pieces.append(piece)
        if is_last and self._is_calling and not self.call_count:  # It was cut off before its name.
            self.call_count, self._name = 1, ""
            pieces.append(ToolCallPiece(0, "", ""))
        return text, tuple(pieces)

    def _read_text(self, is_last: bool) -> str:
        """Take the text up to where calls start, or may turn out to."""
        unread, end = self._unread, len(self._unread)
        for offset in range(len(unread)):
            is_first = offset == 0 and not self._has_text
            triggers = self._triggers if is_first else self._tags
            self._is_calling = unread.startswith(tuple(triggers), offset)
            if self._is_calling or (
                not is_last and any(trigger.startswith(unread[offset:]) for trigger in triggers)
            ):
                end = offset
                break
        self._has_text |= end > 0
        self._unread = unread[end:]
        return unread[:end]

    def _read_piece(self) -> ToolCallPiece | None:
        if self._name is None:
            return self._read_name()
        if not self._unread:
            return None
        piece = self._read_members(self._name) if self._format.members else self._read_json()
        return None if piece is None else ToolCallPiece(self.call_count - 1, None, piece)

    def _read_json(self) -> str:
        """Take as much of the text as belongs to the arguments."""
        self._scanner.feed(self._unread)
        if self._scanner.end is None:
            length = len(self._unread)
            self._scanned_length += length
        else:
            length = self._scanner.end - self._scanned_length
            self._name, self._scanner, self._scanned_length = None, JsonScanner(), 0
        piece, self._unread = self._unread[:length], self._unread[length:]
        return piece

    def _read_members(self, name: str) -> str | None:
        """Take all of the arguments as JSON, or nothing if they are unfinished."""
        endings = filter(None, (self._format.closing, self._format.separator))
        if not any(end in self._unread[-self._latest_length - len(end) :] for end in endings):
            return None  # Parsing at every token would take quadratic time.
        found = read_members(self._unread, self._format, self._rules.schemas[name])
        if found is None:
            return None
        arguments, self._unread = found
        self._name = None
        return arguments

    def _read_name(self) -> ToolCallPiece | None:
        format = self._format
        if not self.call_count:
            heads = [(start.name, start.text) for start in self._starts]
        elif format.separator is not None:
            heads = [(name, format.separator + format.head(name)) for name in self._rules.schemas]
        else:
            return None
        for name, head in heads:
            if name not in self._unread:
                continue
            pattern = pattern_of(head) + ("" if format.infix else _END_OF_NAME)
            if found := re.match(pattern, self._unread):
                self._unread, self._name = self._unread[found.end() :], name
                self.call_count += 1
                return ToolCallPiece(self.call_count - 1, name, "")
        return None
