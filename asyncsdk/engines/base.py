"""The seam between the client and whatever writes tokens."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from asyncsdk.options import Options
from asyncsdk.prompts import Prompt
from asyncsdk.result import Delta, FinishReason, Stats, Usage
from asyncsdk.schemas.spec import Backend, Plan, Spec


@dataclass(frozen=True)
class Request:
    """One generation. `options` is checked and merged with the defaults, and holds no `None`."""

    id: str
    prompt: Prompt
    spec: Spec | None
    options: Options


@dataclass(frozen=True, kw_only=True)
class Summary:
    """How a generation ended."""

    finish_reason: FinishReason
    usage: Usage
    backend: str | None = None
    closed_early: bool = False


class Engine(ABC):
    """A source of tokens. `EngineHost` calls every method on one asyncio loop of its own.

    Methods raise the SDK's errors. After `aclose`, `start` may be called again on a new loop.
    """

    model: str
    default_temperature: float = 1.0

    @abstractmethod
    async def start(self) -> None:
        """Get ready to serve. `aclose` follows even if this fails or is cancelled."""

    @abstractmethod
    async def aclose(self) -> None:
        """Give back all that `start` took."""

    @abstractmethod
    def generate(self, request: Request) -> AsyncGenerator[Delta | Summary, None]:
        """Yield deltas, then one summary. Closing or cancelling this aborts the request."""

    @abstractmethod
    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        """Compile a constraint. `None` stands for the engine's default backend."""

    @abstractmethod
    async def stats(self) -> Stats:
        """Ask the engine for its load and cache figures. An answer is also its sign of life."""

    def identity(self) -> dict[str, object]:
        """What a checkpoint knows the model by. A change to it makes stored rows stale."""
        return {"model": self.model}

    @property
    def dead(self) -> bool:
        """Whether only a restart can make the engine serve again."""
        return False


def new_request_id() -> str:
    return uuid.uuid4().hex
