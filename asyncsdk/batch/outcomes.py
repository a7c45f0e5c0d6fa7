"""The iterator that `map` and `chain` return. It starts and stops the run."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, TypeVar

from asyncsdk.batch.job import Job
from asyncsdk.batch.outcome import Outcome
from asyncsdk.batch.rows import Row
from asyncsdk.errors import ClosedError
from asyncsdk.support.background import start_in_background

if TYPE_CHECKING:
    from asyncsdk.batch.run import Run

T = TypeVar("T")


class Outcomes(AsyncIterator[Outcome[Row, T]]):
    """Yields each row's `Outcome`. The first read starts the run; leaving the loop aborts it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._run: Run | None = None
        self._exhausted = False
        self._aborted = False

    def __aiter__(self) -> AsyncIterator[Outcome[Row, T]]:
        return _LoopIterator(self)

    async def __anext__(self) -> Outcome[Row, T]:
        if self._exhausted:
            raise StopAsyncIteration
        if self._aborted:
            raise ClosedError("The run was left before its end.")
        if self._run is None:
            from asyncsdk.batch.run import Run  # Keeps `import asyncsdk` light.

            self._run = Run(self._job)
            start_in_background(self._run.main, self._run.mark_ended)
        try:
            return await self._run.next_outcome()
        except GeneratorExit:  # The event loop is gone, so `aclose` cannot be awaited.
            raise
        except BaseException as error:
            self._exhausted = isinstance(error, StopAsyncIteration)
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Abort the rows in flight, and wait until the checkpoint is closed. It raises nothing.

        Example:
            async with contextlib.aclosing(client.map(rows, prompt)) as outcomes:
                first = await anext(outcomes)
        """
        self._aborted = True
        if self._run is not None:
            await self._run.aclose()

    def _abort(self) -> None:
        if self._run is not None:
            self._aborted = True
            self._run.stop()

    def __del__(self) -> None:
        self._abort()


class _LoopIterator(AsyncIterator[Outcome[Row, T]]):
    """Stops the run when an `async for` is left: only the loop refers to it, so it is deleted."""

    def __init__(self, outcomes: Outcomes[Row, T]) -> None:
        self._outcomes = outcomes

    async def __anext__(self) -> Outcome[Row, T]:
        return await anext(self._outcomes)

    def __del__(self) -> None:
        self._outcomes._abort()
