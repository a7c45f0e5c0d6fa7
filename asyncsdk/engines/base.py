"""The interface that every engine implements."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from pathlib import Path

from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.types import Backend, Event, LoRA, Plan, Prompt, Rendering, Request, Spec, Stats


class Engine(ABC):
    """A source of tokens. `EngineHost` calls every method on one asyncio loop of its own.

    Methods raise the SDK's errors. After `aclose`, `start` may be called again on a new loop.
    """

    model: str
    default_temperature: float = 1.0
    context_length: int | None = None
    """The model's `max_model_len`, if a start has found it."""
    can_think: bool = False
    """Whether the model may think before it answers, as far as a start can tell."""

    @abstractmethod
    async def start(self) -> None:
        """Get ready to serve. `aclose` follows even if this fails or is cancelled."""

    @abstractmethod
    async def aclose(self) -> None:
        """Release everything that `start` acquired."""

    @abstractmethod
    def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        """Yield deltas, then one summary. Closing or cancelling this aborts the request."""

    @abstractmethod
    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        """Compile a constraint. `None` stands for the engine's default backend."""

    async def render(self, request: Request) -> Rendering:
        """Apply the chat template to a request's prompt, and count its tokens."""
        raise NotImplementedError

    async def task_of(self, lora: LoRA) -> TunedTask | None:
        """Return what `tune` trained an adapter for, if its folder is at hand and says so."""
        return await asyncio.to_thread(lambda: TunedTask.read(Path(os.path.expanduser(lora.path))))

    @abstractmethod
    async def stats(self) -> Stats:
        """Ask the engine for its load and cache figures. An answer also shows it is alive."""

    def can_score(self, prompt: Prompt) -> bool:
        """Whether a request with this prompt may have `labels`."""
        return True

    def identity(self) -> dict[str, object]:
        """Identifies the model in a checkpoint's digests. If it changes, rows are recomputed."""
        return {"model": self.model}

    @property
    def dead(self) -> bool:
        """Whether only a restart can make the engine serve again."""
        return False
