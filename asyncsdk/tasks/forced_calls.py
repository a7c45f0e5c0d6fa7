"""A schema rules out prose, so a model that wants to answer in prose may call a tool for ever.

A call that repeats the one just answered is therefore checked: it stands only if the model makes a
call with no schema too, as when it polls.
"""

from collections.abc import Sequence
from typing import Any

from asyncsdk.calls.call import Call
from asyncsdk.calls.tools import CalledTools, assistant_turn
from asyncsdk.errors import OutputError
from asyncsdk.formats.history import with_calls_as_json
from asyncsdk.types import Message, Result, Usage

TOKENS_TO_DECIDE = 32  # A short remark, and the start of a call.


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
