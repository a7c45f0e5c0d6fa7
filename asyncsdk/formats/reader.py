"""Splits a turn's tokens into its thought, its answer and its tool calls, as they arrive.

It reads tokens and not vLLM's text, in which a control token looks like its name spelled out.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from asyncsdk.formats.framing import CONTROL, Framing, start_of_partial
from asyncsdk.formats.tool_call_reader import ToolCallReader
from asyncsdk.formats.turn import Turn
from asyncsdk.types import ToolCallPiece

_MOST_TOKENS_IN_A_CHARACTER = 8  # Four bytes, and tokens that end inside the next character.


class Written(NamedTuple):
    reasoning: str
    text: str
    pieces: tuple[ToolCallPiece, ...]


class TurnReader:
    """`sampling` has vLLM's parameters about the text. `stop` applies to the answer alone."""

    def __init__(self, turn: Turn, sampling: Mapping[str, Any]) -> None:
        self.has_stopped = False
        """Whether the answer has reached one of the `stop` strings."""
        self.has_ended = False
        """Whether the model has ended its turn, and was not cut off."""
        self.thought_tokens = 0
        self._calls = ToolCallReader(turn.tool_calls) if turn.tool_calls else None
        self._framing = framing = turn.framing or Framing()
        self._place = framing.start
        self._tokens = turn.format.tokens
        self._control_tokens = turn.format.control_tokens
        self._call_tokens = set(turn.tool_calls.tokens.values()) if turn.tool_calls else set()
        self._skips_special = sampling.get("skip_special_tokens") is not False
        self._keeps_stop = bool(sampling.get("include_stop_str_in_output"))
        self._stop_tokens = sampling.get("stop_token_ids") or ()
        stop = sampling.get("stop") or ()
        self._stops = [text.encode() for text in ([stop] if isinstance(stop, str) else stop)]
        self._tail = framing.spelled(framing.tail)
        self._unfinished: list[int] = []
        """Tokens that end inside a character."""
        self._line_breaks: bytes | None = None
        """Those at the end of the thought so far. `None` until it has begun."""
        self._held = b""

    @classmethod
    def for_turn(cls, turn: Turn, sampling: Mapping[str, Any]) -> Self | None:
        """Return `None` if there is nothing to split, so that vLLM's own text will do."""
        return cls(turn, sampling) if turn.framing or turn.tool_calls else None

    def read(self, token_ids: Sequence[int], *, is_last: bool = False) -> Written:
        if self.has_stopped:
            return Written("", "", ())
        if is_last and token_ids and self._ends_the_turn(token_ids[-1]):
            self.has_ended = True
            token_ids = token_ids if self._keeps_stop else token_ids[:-1]
        thought = answer = b""
        for token in (*token_ids, None) if is_last else token_ids:
            piece = self._finish_character() if token is None else self._piece(token)
            move = self._framing.advance(self._place, piece, is_last=token is None)
            self.thought_tokens += move.place.phase == "thought" and token is not None
            self._place = move.place
            thought += move.thought
            answer += move.answer
        text = self._answer(answer, is_last)
        pieces: tuple[ToolCallPiece, ...] = ()
        if self._calls is not None:
            text, pieces = self._calls.read(text, is_last=is_last or self.has_stopped)
        return Written(self._thought(thought), text, pieces)

    def _ends_the_turn(self, token: int) -> bool:
        is_control = self._tokens.names.get(token) in self._control_tokens
        is_ours = token in self._call_tokens or token in self._framing.pieces
        return token in self._stop_tokens or (is_control and not is_ours)

    def _piece(self, token: int) -> bytes:
        if token in self._framing.pieces:
            return self._finish_character() + self._framing.pieces[token]
        if self._is_skipped(token):
            return b""
        self._unfinished.append(token)
        text = self._tokens.text(self._unfinished)
        if text.endswith("\ufffd") and len(self._unfinished) % _MOST_TOKENS_IN_A_CHARACTER:
            return b""
        self._unfinished.clear()
        return text.encode()

    def _is_skipped(self, token: int) -> bool:
        is_special = token in self._tokens.special
        return self._skips_special and is_special and token not in self._call_tokens

    def _finish_character(self) -> bytes:
        unfinished, self._unfinished = self._unfinished, []
        return self._tokens.text(unfinished).encode()

    def _thought(self, written: bytes) -> str:
        """Leave out the line breaks at both ends, which the template writes itself."""
        text = written.lstrip(b"\n") if self._line_breaks is None else self._line_breaks + written
        inner = text.rstrip(b"\n")
        if text:
            self._line_breaks = text[len(inner) :]
        return self._decoded(inner)

    def _answer(self, written: bytes, is_last: bool) -> str:
        """Hold back what may turn out to be a stop string, or the tail."""
        text = self._held + written
        if found := [(text.find(stop), stop) for stop in self._stops if stop in text]:
            end, stop = min(found)
            self.has_stopped = True
            return self._decoded(text[:end] + (stop if self._keeps_stop else b""))
        if self._tail and text.rstrip().endswith(self._tail):
            end = text.rindex(self._tail)
        elif is_last:
            end = len(text)
        else:
            end = min(start_of_partial(text, marker) for marker in (self._tail, *self._stops))
        self._held = text[end:]
        return self._decoded(text[:end])

    def _decoded(self, text: bytes) -> str:
        """A marker's token that is out of its place reads as any other token would."""
        if CONTROL in text:
            for token, piece in self._framing.pieces.items():
                text = text.replace(piece, b"" if self._is_skipped(token) else piece[1:])
        return text.decode(errors="replace")
