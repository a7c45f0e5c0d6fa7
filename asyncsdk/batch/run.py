"""Schedules a job's rows: in order within a chain, and concurrently across chains."""

import math
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Hashable, Sized
from contextlib import aclosing, closing
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from asyncsdk.batch.answering import Answerer, open_answerer
from asyncsdk.batch.job import Job, Outcome, Rows
from asyncsdk.batch.progress import Progress
from asyncsdk.errors import ClosedError, ConfigError, EngineDeadError, SchemaError, add_note
from asyncsdk.support.background import start_in_background
from asyncsdk.support.threads import Wakeup
from asyncsdk.types import Result

# After one of these, every other row would fail in the same way.
_FATAL_ERRORS = (EngineDeadError, ClosedError, ConfigError, SchemaError)


class Run:
    """One execution of a job. It has a task of its own, and the caller awaits `next_outcome`.

    Each key with waiting rows has one task, which holds one unit of `concurrency` until that
    key's backlog is empty. A row holds one unit of `lookahead` from being read until delivery.
    """

    _answerer: Answerer
    _progress: Progress

    def __init__(self, job: Job) -> None:
        self._job = job
        self._settings = job.settings
        self._concurrency = anyio.Semaphore(job.settings.concurrency, fast_acquire=True)
        self._lookahead = anyio.Semaphore(job.settings.lookahead)
        self._backlogs: dict[Hashable, deque[tuple[int, Any]]] = {}
        """The index and row of each row that waits for its turn, by key."""
        self._previous: dict[Hashable, Result[Any]] = {}
        """The last good result of each chain."""
        self._ready: dict[int, Outcome[Any, Any]] = {}
        """Finished rows, by their position in the order of delivery."""
        self._finished_count = 0
        self._delivered_count = 0
        self._total: int | None = None
        """How many rows there are, once all have been read."""
        self._last_index_to_start = math.inf
        """No row with a higher index is started."""
        self._failure: Exception | None = None
        """An error that belongs to no row. It is raised after the rows that finished."""
        self._changed = anyio.Event()
        """Set when a row finishes or the run ends."""
        self._shut_down = Wakeup()
        self._aborted = False
        self._ended = anyio.Event()

    def start(self) -> None:
        """Process the rows until all are done or `stop` is called."""
        start_in_background(self._process_rows, self._shut_down, self._mark_ended)

    def _mark_ended(self) -> None:
        self._ended.set()
        self._changed.set()

    async def next_outcome(self) -> Outcome[Any, Any]:
        """Wait for the next outcome. After the last, raise `StopAsyncIteration`."""
        await anyio.lowlevel.checkpoint()
        while self._delivered_count not in self._ready and not self._ended.is_set():
            if self._changed.is_set():
                self._changed = anyio.Event()
            await self._changed.wait()
        if self._aborted and self._delivered_count != self._total:
            raise ClosedError("The run was left before its end.")
        outcome = self._ready.pop(self._delivered_count, None)
        if outcome is None:
            raise self._final_exception()
        if outcome.error is not None and self._ends_the_run(outcome.error):
            add_note(outcome.error, f"It happened at the row with index {outcome.index}.")
            raise outcome.error
        self._delivered_count += 1
        self._lookahead.release()
        return outcome

    def stop(self) -> None:
        """Abort the rows in flight. This is safe in any thread, and in a finaliser."""
        self._aborted = True
        self._last_index_to_start = -1
        self._shut_down.set()

    async def aclose(self) -> None:
        self.stop()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()

    async def _process_rows(self) -> None:
        try:
            async with open_answerer(self._job) as answerer:
                self._answerer = answerer
                self._progress = Progress(self._settings.progress, _count_rows(self._job.rows))
                with closing(self._progress):
                    async with anyio.create_task_group() as group:
                        try:
                            await self._enqueue_all(group)
                        except Exception as error:
                            self._failure = error  # The rows read so far still finish.
        except Exception as error:
            self._failure = error

    async def _enqueue_all(self, group: TaskGroup) -> None:
        index = 0
        async with aclosing(_read_rows(self._job.rows)) as rows:
            await self._lookahead.acquire()
            async for row in rows:
                await self._enqueue(index, row, group)
                index += 1
                await self._lookahead.acquire()
                if index > self._last_index_to_start:
                    return
        self._total = index

    async def _enqueue(self, index: int, row: Any, group: TaskGroup) -> None:
        """Add a row to its key's backlog, and start a task for the key if it has none."""
        try:
            key = index if self._job.key is None else self._job.key(row)
            backlog = self._backlogs.get(key)
        except Exception as error:
            return self._publish(Outcome(index, row, error=error))
        if backlog is not None:
            return backlog.append((index, row))
        await self._concurrency.acquire()
        self._backlogs[key] = deque([(index, row)])
        group.start_soon(self._process_backlog, key)

    async def _process_backlog(self, key: Hashable) -> None:
        backlog = self._backlogs[key]
        while backlog and backlog[0][0] <= self._last_index_to_start:
            outcome = await self._outcome_of(*backlog.popleft(), self._previous.get(key))
            if self._job.key is not None and outcome.result is not None:
                self._previous[key] = outcome.result
            self._publish(outcome)
        del self._backlogs[key]
        self._concurrency.release()

    async def _outcome_of(
        self, index: int, row: Any, previous: Result[Any] | None
    ) -> Outcome[Any, Any]:
        await anyio.lowlevel.checkpoint()  # Rows that fail at once must not hold up the loop.
        try:
            return await self._answerer.answer(index, row, previous)
        except Exception as error:
            return Outcome(index, row, error=error)

    def _publish(self, outcome: Outcome[Any, Any]) -> None:
        if outcome.error is not None and self._ends_the_run(outcome.error):
            self._last_index_to_start = min(self._last_index_to_start, outcome.index)
        position = outcome.index if self._settings.ordered else self._finished_count
        self._ready[position] = outcome
        self._finished_count += 1
        self._progress.advance(outcome)
        self._changed.set()

    def _final_exception(self) -> Exception:
        """The exception to raise once no outcome is left."""
        if self._failure is not None:
            return self._failure
        if self._delivered_count == self._total:
            return StopAsyncIteration()
        # A task group ends without an error when one of its tasks is cancelled.
        return ClosedError(
            f"The run ended after {self._delivered_count:,} rows, because it was cancelled, or "
            "something that `rows` or `prompt` awaited was."
        )

    def _ends_the_run(self, error: Exception) -> bool:
        return self._settings.on_error == "raise" or isinstance(error, _FATAL_ERRORS)


def _count_rows(rows: Rows[Any]) -> int | None:
    return len(rows) if isinstance(rows, Sized) else None


async def _read_rows(rows: Rows[Any]) -> AsyncGenerator[Any, None]:
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            yield row
    else:
        for row in _by_row(rows):
            yield row


def _by_row(rows: Any) -> Any:
    """Give a DataFrame as a dict for each row. Iterating over one would give its columns."""
    if hasattr(rows, "itertuples"):  # pandas
        names = list(rows.columns)
        tuples = rows.itertuples(index=False, name=None)
        return (dict(zip(names, cells, strict=True)) for cells in tuples)
    if type(rows).__module__.startswith("polars.") and hasattr(rows, "iter_rows"):
        return rows.iter_rows(named=True)
    return rows
