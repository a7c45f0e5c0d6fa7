"""Reads tool calls from a turn's text while the model writes it.

vLLM's parsers are not used for this. They guess where the mask has already decided, and so change
values: `3` behind a `$ref` becomes `"3"`, and a call whose text holds `</tool_call>` is dropped.
"""

import json
import re

from asyncsdk.formats.calls import CallRules, pattern_of
from asyncsdk.formats.members import read_members
from asyncsdk.types import ToolCallPiece

_DECODER = json.JSONDecoder()
_END_OF_NAME = r"(?=[^\w.-])"


class CallReader:
    """Splits one turn into its text and its calls. The mask has kept the calls well formed.

    JSON arguments are given as they are written. Others are given as JSON, once they are whole.
    """

    def __init__(self, rules: CallRules) -> None:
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
        self._new = 0
        """How much of it came with the latest output."""
        self._has_text = False
        self._is_calling = False
        self._name = ""
        self._arguments: str | None = None
        """Those of the unfinished call, so far."""

    def read(self, output: str, *, is_last: bool = False) -> tuple[str, tuple[ToolCallPiece, ...]]:
        """Take more output, and return the text and the pieces of calls that are now certain."""
        self._unread += output
        self._new = len(output)
        text = "" if self._is_calling else self._read_text(is_last)
        pieces = []
        while self._is_calling and (piece := self._read_piece()):
            pieces.append(piece)
        if is_last and self._is_calling and not self.call_count:  # It was cut off before its name.
            self.call_count, self._arguments = 1, ""
            pieces.append(ToolCallPiece(0, "", ""))
        return text, tuple(pieces)

    def _read_text(self, is_last: bool) -> str:
        """Take the text up to where calls start, or may turn out to."""
        unread, end = self._unread, len(self._unread)
        for offset in range(len(unread)):
            triggers = self._tags if offset or self._has_text else self._triggers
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
        if self._arguments is None:
            return self._read_name()
        if not self._unread:
            return None
        piece = self._read_members() if self._format.members else self._read_json(self._arguments)
        return None if piece is None else ToolCallPiece(self.call_count - 1, None, piece)

    def _read_json(self, earlier: str) -> str:
        written = earlier + self._unread
        try:
            end = _DECODER.raw_decode(written)[1]
            piece, self._arguments = written[len(earlier) : end], None
        except (ValueError, RecursionError):  # They are not finished.
            piece, self._arguments = self._unread, written
        self._unread = self._unread[len(piece) :]
        return piece

    def _read_members(self) -> str | None:
        endings = filter(None, (self._format.closing, self._format.separator))
        if not any(ending in self._unread[-self._new - len(ending) :] for ending in endings):
            return None  # Parsing at every token would take quadratic time.
        found = read_members(self._unread, self._format, self._rules.schemas[self._name])
        if found is None:
            return None
        arguments, self._unread = found
        self._arguments = None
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
                self._unread, self._name, self._arguments = self._unread[found.end() :], name, ""
                self.call_count += 1
                return ToolCallPiece(self.call_count - 1, name, "")
        return None
