"""What an engine is asked to do, and by when."""

import math
import secrets
import time
import uuid
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import anyio

from asyncsdk.types.messages import Prompt
from asyncsdk.types.options import Options
from asyncsdk.types.spec import Spec
from asyncsdk.types.tools import ToolUse

T = TypeVar("T")


def new_id() -> str:
    return uuid.uuid4().hex


def new_salt() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Deadline:
    """The moment at which a call's `timeout` runs out. The default never does."""

    timeout: float | None = None
    at: float = math.inf
    """On the clock of `time.monotonic`, which all threads share."""

    @classmethod
    def after(cls, timeout: float | None) -> Self:
        return cls() if timeout is None else cls(timeout, time.monotonic() + timeout)

    def postponed(self, seconds: float) -> Self:
        return replace(self, at=self.at + seconds)

    def seconds_left(self) -> float | None:
        return None if self.timeout is None else self.at - time.monotonic()

    def has_passed(self) -> bool:
        return time.monotonic() >= self.at

    def error(self) -> TimeoutError:
        return TimeoutError(f"The request did not finish within its timeout of {self.timeout} s.")

    async def enforce(self, work: Awaitable[T]) -> T:
        """Await some work, or raise `error` if it does not end in time."""
        with anyio.move_on_after(self.seconds_left()):
            value = await work
            # Work that blocks this loop cannot be interrupted, so check again afterwards.
            if not self.has_passed():
                return value
        raise self.error()


@dataclass(frozen=True)
class Request:
    """One generation, as an engine receives it. A call makes one for each attempt.

    Attributes:
        id: The `request_id` of the result.
        prompt: The prompt, with the system text, the shown schema and any feedback in place.
        spec: The constraint's `kind` and `source`, or `None` for plain text.
        options: The options, checked and merged with the defaults. Unset ones are left out.
    """

    id: str
    prompt: Prompt
    spec: Spec | None
    options: Options
    deadline: Deadline = field(default=Deadline(), compare=False, repr=False)
    source: str | None = None
    """The text that quotes are copied from, if the constraint has any."""
    labels: Mapping[str, float] | None = None
    """If set, the answer is the likeliest of these texts. Each has a log-weight to start from."""
    blanks: tuple[Prompt, ...] = field(default=(), compare=False, repr=False)
    """The prompt with texts that say nothing. They show the model's bias among the `labels`."""
    tools: ToolUse | None = None
    """If set, the model may write tool calls in place of an answer."""
    greedy: bool = False
    """Whether to use a temperature of 0, unless the model thinks first and would then loop."""
    streamed: bool = field(default=True, compare=False, repr=False)
    """Whether someone reads the deltas as they come. If not, an engine may join them."""
    salt: str = field(default_factory=new_salt, compare=False, repr=False)
    """Requests with equal salts may share their whole prompts in the engine's caches."""
    stand_ins: tuple[Prompt, ...] = field(default=(), compare=False, repr=False)
    """The prompt with other texts in place of the user's. All requests may share their start."""

    @classmethod
    def new(
        cls,
        prompt: Prompt,
        spec: Spec | None,
        options: Options,
        deadline: Deadline = Deadline(),  # It is frozen.
    ) -> Self:
        """A request with a fresh id."""
        return cls(new_id(), prompt, spec, options, deadline)
