"""The messages between a client and the hook, which is our code inside vLLM's core process.

They are JSON strings, so that both vLLM's own channels and HTTP can carry them. A change to
their fields needs a new `server.VERSION`.
"""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from asyncsdk import errors
from asyncsdk.formats.framing import Framing
from asyncsdk.formats.tool_calls import ToolCallRules
from asyncsdk.types import MaskOptions, Plan, Rule, Spec, Stats

KEY = "asyncsdk"
"""The entry of a request's `extra_args` that holds its `Guidance`."""
UTILITY = "asyncsdk_ask"
"""The method that the hook adds to vLLM's core. Its first argument is one of these questions:

- "prepare", with a `Guidance` and a unique ticket. The answer is an `Enforcement`.
- "cancel", with the ticket of a "prepare" that nobody awaits any more.
- "stats". The answer is `Stats`.
"""
PROPOSER = "asyncsdk.plugin.entry_points.EmptyProposer"
"""When vLLM's V1 model runner has this draft proposer, the hook writes the drafts."""
DRAFT_METHOD = "asyncsdk"
"""The speculative method that does the same on its V2 model runner."""

TRIAL = Spec("regex", "(?#asyncsdk)[7]")
"""The constraint of the start-up request that tests the hook. The cache's statistics omit it."""
TRIAL_TEXT = "7"
DRAFT_TRIAL = Spec("regex", "(?#asyncsdk)1a2b3c4d.+")
"""The same for drafts. Tokenizers split its forced text, and its open end needs the model."""

FAILURE_MARK = "This error arose in asyncsdk's hook."
"""In the log of a failed start, it tells the host that vLLM may still work without the hook."""
TOKENIZER_MARK = "no backend can read this model's tokenizer"
"""In the log of a failed start, it tells the host that vLLM's version is not the cause."""

_ENFORCEMENT_PREFIX = "asyncsdk:"
_ERRORS = {
    kind.__name__: kind
    for kind in (
        errors.SchemaError,
        errors.RequestError,
        errors.UnquotableError,
        errors.OverloadedError,
        errors.EngineError,
    )
}


@dataclass(frozen=True)
class Guidance:
    """A request's constraint, and its options for enforcing it."""

    spec: Spec | None
    """The answer's constraint. It is `None` only beside `tool_calls`."""
    options: MaskOptions = field(default_factory=MaskOptions)
    framing: Framing | None = None
    """What the model may write before the answer, such as a thought."""
    source: str | None = None
    """The text that the constraint's quotes are copied from."""
    tool_calls: ToolCallRules | None = None
    """The tool calls that the model may write in place of the answer."""

    def encode(self) -> str:
        parts: dict[str, object] = {"tool_calls": self.tool_calls and vars(self.tool_calls)}
        parts["framing"] = self.framing and asdict(self.framing)
        return json.dumps(vars(self) | parts, default=str)

    @classmethod
    def decode(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["tool_calls"] = fields["tool_calls"] and ToolCallRules.from_json(
            fields["tool_calls"]
        )
        fields["framing"] = fields["framing"] and Framing(**fields["framing"])
        return cls(**fields | {"spec": fields["spec"] and Spec(*fields["spec"])})


@dataclass(frozen=True)
class Enforcement:
    """How a constraint was enforced, or why it was not.

    The hook sends one in answer to "prepare", and one as the stop reason of each guided request.
    """

    backend: str | None = None
    unenforced: tuple[Rule, ...] = ()
    closed_early: bool = False
    closed_at: tuple[int, ...] = ()
    """The offsets in the answer at which closing ruled out some text."""
    error: dict[str, Any] | None = None

    @classmethod
    def of_failure(cls, error: BaseException) -> Self:
        """Describe an error. Any type that the protocol does not name becomes `EngineError`."""
        kind = type(error).__name__ if type(error) in _ERRORS.values() else "EngineError"
        details = vars(error) if isinstance(error, errors.SchemaError) else {}
        return cls(error={"kind": kind, "message": str(error), "details": details})

    def encode(self) -> str:
        return _ENFORCEMENT_PREFIX + json.dumps(vars(self))

    @classmethod
    def decode(cls, text: str) -> Self:
        fields = json.loads(text.removeprefix(_ENFORCEMENT_PREFIX))
        fields["unenforced"] = tuple(Rule(*rule) for rule in fields["unenforced"])
        return cls(**fields | {"closed_at": tuple(fields["closed_at"])})

    @classmethod
    def from_stop_reason(cls, reason: object) -> Self:
        """Decode a stop reason. One that did not come from the hook gives an empty record."""
        is_ours = isinstance(reason, str) and reason.startswith(_ENFORCEMENT_PREFIX + "{")
        return cls.decode(str(reason)) if is_ours else cls()

    def failure(self) -> errors.AsyncSDKError | None:
        if self.error is None:
            return None
        return _ERRORS[self.error["kind"]](self.error["message"], **self.error["details"])

    def raise_if_failed(self) -> None:
        if error := self.failure():
            raise error

    def plan(self) -> Plan:
        """Return the answer to "prepare", or raise the error that it holds."""
        self.raise_if_failed()
        return Plan(str(self.backend), self.unenforced)


_cancellations: set[asyncio.Task[None]] = set()
"""Holds each task that sends a "cancel", as the event loop would not."""


async def ask_to_prepare(ask: Callable[..., Awaitable[list[str]]], guidance: Guidance) -> str:
    """Put "prepare" to each replica's hook. vLLM would not pass a cancellation on."""
    ticket = uuid.uuid4().hex

    async def cancel() -> None:
        with suppress(Exception):  # A core that has ended has nothing to cancel.
            await ask("cancel", ticket)

    try:
        return (await ask("prepare", guidance.encode(), ticket))[0]  # All answer alike.
    except asyncio.CancelledError:
        _cancellations.add(task := asyncio.create_task(cancel()))
        task.add_done_callback(_cancellations.discard)
        raise


@contextmanager
def marking_failures() -> Iterator[None]:
    """Add `FAILURE_MARK` to the traceback of any exception that is raised inside."""
    try:
        yield
    except Exception as error:
        error.add_note(FAILURE_MARK)
        raise


def encode_stats(stats: Stats) -> str:
    return json.dumps(asdict(stats))


def decode_stats(text: str) -> Stats:
    return Stats(**json.loads(text))


def total_stats(texts: Iterable[str]) -> Stats:
    """Decode the figures of each data-parallel replica, and add them up."""
    replicas = [json.loads(text) for text in texts]
    return Stats(**{name: sum(figures[name] for figures in replicas) for name in replicas[0]})
