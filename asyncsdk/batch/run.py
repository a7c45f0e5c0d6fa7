"""Schedules a job's rows: in order within a key, and side by side across keys."""

import inspect
import math
from collections import deque
from collections.abc import Hashable
from contextlib import aclosing, closing
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from asyncsdk._threads import Wakeup
from asyncsdk.batch import rows
from asyncsdk.batch.answers import Answer, answering
from asyncsdk.batch.job import Job
from asyncsdk.batch.outcome import Outcome
from asyncsdk.batch.progress import Progress
from asyncsdk.errors import ClosedError, ConfigError, EngineDeadError, SchemaError
from asyncsdk.result import Result

# After one of these, every other row would fail in the same way.
_FATAL = (EngineDeadError, ClosedError, ConfigError, SchemaError)


class Run:
    """`work` runs in a task of its own, while the caller takes outcomes from `next`.

    Each key with rows to do has one task, which works through that key's backlog.
    """

    _answer: Answer
    _progress: Progress

    def __init__(self, job: Job) -> None:
        self._job = job
        self._settings = job.settings
        self._slots = anyio.Semaphore(job.settings.concurrency, fast_acquire=True)
        self._window = anyio.Semaphore(job.settings.lookahead)
        self._backlogs: dict[Hashable, deque[tuple[int, Any]]] = {}
        self._previous: dict[Hashable, Result[Any]] = {}
        self._ready: dict[int, Outcome[Any, Any]] = {}
        """Finished rows, by their place in the order of delivery."""
        self._finished = 0
        self._delivered = 0
        self._total: int | None = None
        """How many rows there are, once all have been read."""
        self._last_wanted = math.inf
        """No row with a higher index is started."""
        self._failure: Exception | None = None
        self._news = anyio.Event()
        self._stop = Wakeup()
        self._stopped = False
        self._ended = anyio.Event()

    async def work(self) -> None:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._work_until_done)
                await self._stop.wait()
                group.cancel_scope.cancel()
        finally:
            self.mark_ended()

    def mark_ended(self) -> None:
        self._ended.set()
        self._news.set()

    async def next(self) -> Outcome[Any, Any]:
        await anyio.lowlevel.checkpoint()
        while self._delivered not in self._ready and not self._ended.is_set():
            if self._news.is_set():
                self._news = anyio.Event()
            await self._news.wait()
        if self._stopped and self._delivered != self._total:
            raise ClosedError("The run was left before its end.")
        outcome = self._ready.pop(self._delivered, None)
        if outcome is None:
            raise self._ending()
        if outcome.error is not None and self._ends_the_run(outcome.error):
            outcome.error.add_note(f"It happened at the row with index {outcome.index}.")
            raise outcome.error
        self._delivered += 1
        self._window.release()
        return outcome

    def stop(self) -> None:
        """Abort what is in flight. This is safe in any thread, and in a finaliser."""
        self._stopped = True
        self._last_wanted = -1
        self._stop.set()

    async def aclose(self) -> None:
        self.stop()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()

    async def _work_until_done(self) -> None:
        try:
            async with answering(self._job) as answer:
                self._answer = answer
                self._progress = Progress(self._settings.progress, rows.count(self._job.rows))
                with closing(self._progress):
                    async with anyio.create_task_group() as group:
                        try:
                            await self._read(group)
                        except Exception as error:
                            self._failure = error  # The rows read so far still finish.
        except Exception as error:
            self._failure = error
        finally:
            self._stop.set()

    async def _read(self, group: TaskGroup) -> None:
        index = 0
        async with aclosing(rows.read(self._job.rows)) as source:
            await self._window.acquire()
            async for row in source:
                await self._admit(index, row, group)
                index += 1
                await self._window.acquire()
                if index > self._last_wanted:
                    return
        self._total = index

    async def _admit(self, index: int, row: Any, group: TaskGroup) -> None:
        job = self._job
        try:
            key = job.key(row) if job.key else None if job.chained else index
            backlog = self._backlogs.get(key)
        except Exception as error:
            return self._publish(Outcome(index, row, error=error))
        if backlog is not None:
            return backlog.append((index, row))
        await self._slots.acquire()
        self._backlogs[key] = deque([(index, row)])
        group.start_soon(self._work_through, key)

    async def _work_through(self, key: Hashable) -> None:
        backlog = self._backlogs[key]
        while backlog and backlog[0][0] <= self._last_wanted:
            outcome = await self._attempt(*backlog.popleft(), self._previous.get(key))
            if self._job.chained and outcome.result is not None:
                self._previous[key] = outcome.result
            self._publish(outcome)
        del self._backlogs[key]
        self._slots.release()

    async def _attempt(
        self, index: int, row: Any, previous: Result[Any] | None
    ) -> Outcome[Any, Any]:
        await anyio.lowlevel.checkpoint()  # Rows that fail at once must not hold up the loop.
        try:
            prompt = self._job.prompt(row, previous) if self._job.chained else self._job.prompt(row)
            if inspect.isawaitable(prompt):
                prompt = await prompt
            result, restored = await self._answer(index, prompt)
        except Exception as error:
            return Outcome(index, row, error=error)
        return Outcome(index, row, result, restored=restored)

    def _publish(self, outcome: Outcome[Any, Any]) -> None:
        if outcome.error is not None and self._ends_the_run(outcome.error):
            self._last_wanted = min(self._last_wanted, outcome.index)
        self._ready[outcome.index if self._settings.ordered else self._finished] = outcome
        self._finished += 1
        self._progress.advance(outcome)
        self._news.set()

    def _ending(self) -> Exception:
        if self._failure is not None:
            return self._failure
        if self._delivered == self._total:
            return StopAsyncIteration()
        # A task group ends without an error when one of its tasks is cancelled.
        return ClosedError(
            f"The run ended after {self._delivered:,} rows, because it was cancelled, or "
            "something that `rows` or `prompt` awaited was."
        )

    def _ends_the_run(self, error: Exception) -> bool:
        return self._settings.on_error == "raise" or isinstance(error, _FATAL)
