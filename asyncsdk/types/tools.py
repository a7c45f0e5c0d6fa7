"""Tools as engines see them, and the calls that a model makes."""

import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from asyncsdk.types.events import ToolCall, ToolCallPiece, Usage
from asyncsdk.types.messages import Message
from asyncsdk.types.result import Result

T_co = TypeVar("T_co", covariant=True)
Function = Callable[..., Any]
Tool = Function | Mapping[str, Any]
Approve = Callable[[ToolCall], bool | Awaitable[bool]]

REFUSAL = "Error: this call was not approved, and did not run."
"""What the model is given as the result of a call that `approve` has refused."""


@dataclass(frozen=True, kw_only=True)
class Step(Generic[T_co]):
    """One turn of a model that has tools.

    Attributes:
        tool_calls: The calls that it asks for. Empty if it has answered.
        answer: Its answer, or `None` if it asks for calls.
        messages: The conversation with this turn. Add a `tool` message for each call, and go on.
        reasoning: What a reasoning model wrote first.
        usage: The turn's token counts.
        dropped_messages: How many of the oldest messages `on_overflow="trim"` left out.
    """

    tool_calls: tuple[ToolCall, ...]
    answer: Result[T_co] | None
    messages: list[Message] = field(hash=False)
    reasoning: str | None = None
    usage: Usage = Usage()
    dropped_messages: int = 0


@dataclass(frozen=True)
class ToolUse:
    """The tools of one request, and how the model may use them."""

    definitions: tuple[Mapping[str, Any], ...]
    """What the model is shown, in OpenAI's shape. With none, it must answer."""
    required: bool = False
    only: tuple[str, ...] | None = None
    """The names of the tools that it may call, if it is shown others too."""
    several: bool = True
    """Whether a turn may have more than one call."""
    source: str | None = None
    """The text that quotes in the arguments are copied from, if a tool has any."""

    def callable_schemas(self) -> dict[str, Mapping[str, Any]]:
        """Return the schema of the arguments for each tool that may be called."""
        functions = (definition["function"] for definition in self.definitions)
        return {
            function["name"]: function["parameters"]
            for function in functions
            if self.only is None or function["name"] in self.only
        }


def new_tool_call_id() -> str:
    return uuid.uuid4().hex[:9]  # Mistral's templates take only nine letters or digits.


def assistant_message(
    text: str, reasoning: str | None, tool_calls: Iterable[tuple[str, str, str]]
) -> dict[str, Any]:
    """Write a model's turn, given the id, the name and the JSON text of each tool call."""
    sent = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id_, name, arguments in tool_calls
    ]
    if not sent:
        return {"role": "assistant", "content": text}
    message = {"role": "assistant", "content": text.strip() or None, "tool_calls": sent}
    if reasoning:  # A template shows the thought before tool calls, and not that of an answer.
        message["reasoning"] = reasoning
    return message


def joined_tool_calls(pieces: Iterable[ToolCallPiece]) -> list[tuple[str, str]]:
    """Return the name and the JSON text of each call."""
    calls: dict[int, tuple[str, str]] = {}
    for position, name, arguments in pieces:
        known_name, earlier = calls.get(position, (name or "", ""))
        calls[position] = (known_name, earlier + arguments)
    return list(calls.values())
