"""What an engine sends while it answers a request, and what a stream shows of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts.

    Attributes:
        prompt_tokens: The tokens that the model read.
        completion_tokens: The tokens that it wrote, thinking included.
        cached_tokens: The part of the prompt that the prefix cache held.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cached_tokens + other.cached_tokens,
        )


@dataclass(frozen=True, slots=True)
class Logprob:
    """One token's log-probability.

    Attributes:
        token_id: Its number in the vocabulary.
        token: Its text.
        logprob: The natural logarithm of its probability.
        top: The likeliest tokens at its position, best first.
    """

    token_id: int
    token: str
    logprob: float
    top: tuple["Logprob", ...] = ()


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool.

    Attributes:
        id: The `tool_call_id` of the message that answers it.
        name: The tool's name.
        arguments: They have passed validation. A function's have the types of its signature.
    """

    id: str
    name: str
    arguments: Mapping[str, Any] = field(hash=False)


class ToolCallPiece(NamedTuple):
    """Unvalidated text of the tool call at `position` in its turn. Only the first has its name."""

    position: int
    name: str | None
    arguments: str


@dataclass(frozen=True)
class ToolResult:
    """How a call ended.

    Attributes:
        call: The call that it answers.
        value: What the function returned.
        refused: Whether `approve` kept the function from running. The value is then `None`.
    """

    call: ToolCall
    value: Any = field(default=None, hash=False)
    refused: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Delta:
    """What the model wrote in one step: part of the answer, of its thinking, or of both.

    Attributes:
        text: The next part of the answer.
        reasoning: The next part of the thought.
        token_ids: The tokens of this step.
        logprobs: An entry for each token, if the `logprobs` option is set.
        tool_call: In a stream with tools, a finished `ToolCall`. The delta then has no text.
        tool_result: How a tool call ended. It has the `call`, the function's `value`, and whether
            `approve` has `refused` it.
    """

    text: str = ""
    reasoning: str = ""
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[Logprob, ...] | None = None
    tool_call: ToolCall | None = None
    tool_result: ToolResult | None = None
    tool_call_pieces: tuple[ToolCallPiece, ...] = field(default=(), repr=False)
    """How an engine passes tool calls on. `Client.stream` gives each whole, as `tool_call`."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    """How a request ended."""

    finish_reason: FinishReason
    usage: Usage
    backend: str | None = None
    closed_early: bool = False
    closed_at: tuple[int, ...] = ()
    """The offsets in the answer at which closing ruled out some text."""
    shares: Mapping[str, float] | None = None
    """The probability of each of the request's `labels`."""


Event = Delta | Summary
"""An engine answers with any number of deltas, and then one summary. The class is the tag."""


@dataclass(frozen=True, slots=True)
class Partial:
    """The JSON so far, as plain dicts and lists. What has not been written yet is absent.

    Strings grow; numbers, booleans and enum members appear only when whole. The SDK never changes
    a snapshot, and later ones share its finished parts, so copy `data` before you edit it.
    """

    data: Any
