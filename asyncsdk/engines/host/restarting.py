"""Restarts a dead engine, for `Client(auto_restart=True)`."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from asyncsdk.engines.base import Engine
from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.errors import EngineDeadError
from asyncsdk.support.retry import Backoff
from asyncsdk.types import Backend, Event, LoRA, Plan, Prompt, Rendering, Request, Spec, Stats

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
STEADY_SECONDS = 300.0
"""After an engine has served for this long, the pauses start again from the first."""
_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 5.0

logger = logging.getLogger("asyncsdk.engine")


class RestartingEngine(Engine):
    """Wraps an engine. Calls wait while it restarts.

    A call that is running when the engine dies fails and is not repeated, as it may be the cause.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.model = engine.model
        self._supervisor: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._running_calls = 0
        self._down = False
        self._next_attempt: asyncio.Future[BaseException | None] = asyncio.Future()
        await self._engine.start()
        self.model = self._engine.model
        self._supervisor = asyncio.create_task(self._supervise())

    async def aclose(self) -> None:
        if supervisor := self._supervisor:
            self._supervisor = None
            supervisor.cancel()
            await asyncio.wait([supervisor])
        await self._engine.aclose()

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        async with self._counted_call(), aclosing(self._engine.generate(request)) as events:
            async for event in events:
                yield event

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        async with self._counted_call():
            return await self._engine.prepare(spec, backend)

    async def render(self, request: Request) -> Rendering:
        async with self._counted_call():
            return await self._engine.render(request)

    async def task_of(self, lora: LoRA) -> TunedTask | None:
        async with self._counted_call():
            return await self._engine.task_of(lora)

    async def stats(self) -> Stats:
        if self._is_down():
            raise EngineDeadError("The engine has died, and is being restarted.")
        async with self._counted_call():
            return await self._engine.stats()

    def can_score(self, prompt: Prompt) -> bool:
        return self._engine.can_score(prompt)

    async def until_serving(self) -> None:
        """If the engine is down, wait for the next restart, and raise if that fails."""
        while self._is_down():
            if (failure := await asyncio.shield(self._next_attempt)) is not None:
                message = f"The engine has died, and has not restarted yet. {failure}"
                raise EngineDeadError(message) from failure

    def _is_down(self) -> bool:
        return self._down or self._engine.dead

    @asynccontextmanager
    async def _counted_call(self) -> AsyncIterator[None]:
        await self.until_serving()
        self._running_calls += 1
        try:
            yield
        finally:
            self._running_calls -= 1

    async def _supervise(self) -> None:
        backoff = Backoff(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        while True:
            began = time.monotonic()
            while not self._is_down():  # noqa: ASYNC110  # vLLM has a flag, and no event.
                await asyncio.sleep(_POLL_SECONDS)
            self._down = True
            if time.monotonic() - began >= STEADY_SECONDS:
                backoff.pauses = 0
            pause = backoff.next_pause()
            logger.warning("The engine for %s is down. It restarts in %g s.", self.model, pause)
            failure = await self._restart_after(pause)
            self._down = failure is not None
            attempt, self._next_attempt = self._next_attempt, asyncio.Future()
            attempt.set_result(failure)

    async def _restart_after(self, pause: float) -> BaseException | None:
        # Let running calls receive their error first. After a shutdown they would hang.
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._running_calls:  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
        try:
            await self._engine.aclose()
            await asyncio.sleep(pause)
            await self._engine.start()
        except BaseException as error:  # A Rust panic is no `Exception`.
            if self._supervisor is None:  # The client is closing.
                raise
            logger.warning("The engine for %s did not restart: %s", self.model, error)
            return error
        logger.info("The engine for %s has restarted.", self.model)
        return None
