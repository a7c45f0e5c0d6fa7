"""A schema rules out prose, so a model that wants to answer in prose may call a tool for ever.

A call that repeats the one just answered is therefore checked: it stands only if the model makes a
call with no schema too, as when it polls.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from asyncsdk.calls.call import Call
from asyncsdk.calls.stream import Stream
from asyncsdk.calls.tools import CalledTools, assistant_turn
from asyncsdk.errors import OutputError
from asyncsdk.formats.history import with_calls_as_json
from asyncsdk.types import CallDelta, Delta, Message, Result, Usage

TOKENS_TO_DECIDE = 32  # A short remark, and the start of a call.


class Checked(NamedTuple):
    """The call whose output is the turn's, and the tokens that other calls took to find that."""

    call: Call[Any]
    other_usage: Usage = Usage()

    def counted(self, result: Result[Any]) -> Result[Any]:
        return replace(result, usage=self.other_usage + result.usage)


def last_calls(messages: Sequence[Message]) -> list[object]:
    """Return the calls whose results the model has just been given."""
    turns = (message for message in reversed(messages) if message["role"] != "tool")
    return _calls_of(next(turns, {}))


def is_bare_repeat(result: Result[Any], messages: Sequence[Message]) -> bool:
    """Whether a turn makes one of the `last_calls` again, with no thought that led to it."""
    calls, earlier = _calls_of(assistant_turn(result)), last_calls(messages)
    return not result.reasoning and any(call in earlier for call in calls)


def _calls_of(turn: Message) -> list[object]:
    """A caller may send a call back with its JSON in another layout."""
    calls = with_calls_as_json(turn)["tool_calls"] if turn.get("tool_calls") else ()
    return [call["function"] for call in calls]


async def makes_a_call(without_schema: Call[Any]) -> tuple[bool, Usage]:
    try:
        result = await without_schema.drain()
    except OutputError as error:  # A call that is cut off.
        return True, error.usage
    return isinstance(result.value, CalledTools), result.usage


class CheckedStream(Stream[Any]):
    """Holds back a turn's tool calls until they are checked. An answer may take their place."""

    def __init__(self, call: Call[Any], check: Callable[[Call[Any]], Awaitable[Checked]]) -> None:
        super().__init__(call)
        self._check = check
        self._checked = Checked(call)
        self._held: deque[Delta] = deque()
        self._is_closed = False

    async def result(self) -> Result[Any]:
        return self._checked.counted(await super().result())

    async def aclose(self) -> None:
        self._is_closed = True
        self._held.clear()
        await super().aclose()

    async def _next_delta(self) -> Delta:
        if self._held:
            return self._held.popleft()
        delta = await super()._next_delta()
        if not isinstance(delta, CallDelta):
            return delta
        self._held.append(delta)
        mailbox = await self._call.send()
        while (later := await mailbox.receive()) is not None:
            self._held.append(later)
        with suppress(OutputError):  # The reader gets it after the deltas, as from any stream.
            await self._call.result()  # A stream has no retries.
            self._checked = await self._check(self._call)
        if self._checked.call is not self._call:
            self._call = self._checked.call
            self._held.clear()
            if self._is_closed:
                self._call.abort()
        return await self._next_delta()
