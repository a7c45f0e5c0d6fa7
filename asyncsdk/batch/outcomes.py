"""The iterator that `map` and `chain` return, and the lifetime of the run behind it."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, TypeVar

import anyio.lowlevel

from asyncsdk.batch.job import Job
from asyncsdk.batch.outcome import Outcome
from asyncsdk.errors import ClosedError

if TYPE_CHECKING:
    from asyncsdk.batch.run import Run

Row = TypeVar("Row")
T = TypeVar("T")

# An asyncio loop holds its tasks only weakly.
_running: set[asyncio.Task[None]] = set()


class Outcomes(AsyncIterator[Outcome[Row, T]]):
    """The run starts when this is first read. Leaving an `async for` over it aborts the run."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._run: Run | None = None
        self._ended = False
        self._left = False

    def __aiter__(self) -> AsyncIterator[Outcome[Row, T]]:
        return _Loop(self)

    async def __anext__(self) -> Outcome[Row, T]:
        if self._ended:
            raise StopAsyncIteration
        if self._left:
            raise ClosedError("The run was left before its end.")
        if self._run is None:
            from asyncsdk.batch.run import Run  # SQLite and the rest wait until they are needed.

            self._run = Run(self._job)
            _detach(self._run)
        try:
            return await self._run.next()
        except GeneratorExit:  # The loop has gone, so there is nothing to wait on.
            raise
        except BaseException as error:
            self._ended = isinstance(error, StopAsyncIteration)
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Abort what is in flight, and wait until the checkpoint is closed."""
        self._left = True
        if self._run is not None:
            await self._run.aclose()

    def _leave(self) -> None:
        if self._run is not None:
            self._left = True
            self._run.stop()

    def __del__(self) -> None:
        self._leave()


class _Loop(AsyncIterator[Outcome[Row, T]]):
    """Only the `async for` holds this, so it is dropped the moment that the loop is left."""

    def __init__(self, outcomes: Outcomes[Row, T]) -> None:
        self._outcomes = outcomes

    async def __anext__(self) -> Outcome[Row, T]:
        return await anext(self._outcomes)

    def __del__(self) -> None:
        self._outcomes._leave()


def _detach(run: "Run") -> None:
    """Start a task outside any task group, since a group cannot stay open between two reads."""
    loop = anyio.lowlevel.current_token().native_token
    if isinstance(loop, asyncio.AbstractEventLoop):
        _running.add(task := loop.create_task(run.work()))
        task.add_done_callback(_running.discard)
        # A task that is cancelled before its first step runs none of its code.
        task.add_done_callback(lambda _: run.mark_ended())
    else:
        import trio  # type: ignore[import-not-found,unused-ignore]

        trio.lowlevel.spawn_system_task(run.work, context=contextvars.copy_context())
