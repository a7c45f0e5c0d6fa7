"""Restarts a dead engine, for `Client(auto_restart=True)`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from asyncsdk.engines.base import Engine
from asyncsdk.errors import EngineDeadError
from asyncsdk.support.retry import Backoff

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
STEADY_SECONDS = 300.0
"""After an engine has served for this long, the pauses start again from the first."""
_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 5.0

logger = logging.getLogger("asyncsdk.engine")


class Restarter:
    """Watches a started engine, on its loop. Calls wait while it restarts.

    A call that is running when the engine dies fails and is not repeated, as it may be the cause.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._running_calls = 0
        self._restarting = False
        self._attempt_ended = asyncio.Event()
        self._failure: BaseException | None = None
        """Why the last attempt failed, if it did."""

    async def supervise(self) -> None:
        """Restart the engine whenever it dies, until cancelled."""
        backoff = Backoff(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        while True:
            began = time.monotonic()
            while not self._is_down():  # noqa: ASYNC110  # vLLM has a flag, and no event.
                await asyncio.sleep(_POLL_SECONDS)
            self._restarting = True
            if time.monotonic() - began >= STEADY_SECONDS:
                backoff.pauses = 0
            self._failure = await self._restart_after(backoff.next_pause())
            self._restarting = self._failure is not None
            self._attempt_ended.set()
            self._attempt_ended.clear()

    @asynccontextmanager
    async def serving(self, *, wait: bool) -> AsyncIterator[None]:
        """Wrap each use of the engine in this. If the engine is down, it waits or it raises."""
        if not wait and self._is_down():
            raise EngineDeadError("The engine has died, and is being restarted.")
        await self.until_serving()
        self._running_calls += 1
        try:
            yield
        finally:
            self._running_calls -= 1

    async def until_serving(self) -> None:
        """If the engine is down, wait for the next restart, and raise if that fails."""
        while self._is_down():
            await self._attempt_ended.wait()
            if self._failure is not None:
                message = f"The engine has died, and has not restarted yet. {self._failure}"
                raise EngineDeadError(message) from self._failure

    def _is_down(self) -> bool:
        return self._restarting or self._engine.dead

    async def _restart_after(self, pause: float) -> BaseException | None:
        model = self._engine.model
        logger.warning("The engine for %s is down. It restarts in %g s.", model, pause)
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
            if (task := asyncio.current_task()) and task.cancelling():  # The client is closing.
                raise
            logger.warning("The engine for %s did not restart: %s", model, error)
            return error
        logger.info("The engine for %s has restarted.", model)
        return None
