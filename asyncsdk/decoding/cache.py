"""Compiles each constraint once, in the background, and keeps the recent ones."""

import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from asyncsdk.errors import OverloadedError, SchemaError

MOST_ENTRIES = 1024
MOST_BYTES = 256 * 2**20
COMPILE_SECONDS = 60.0
COMPILES_PER_LANE = 4
ABANDONED_PER_LANE = 4


class Sized(Protocol):
    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=Sized)


@dataclass(eq=False)
class _Job(Generic[T]):
    key: Hashable
    lane: str
    compile: Callable[[], T]
    future: Future[T] = field(default_factory=Future)
    settled: bool = False


class CompileCache(Generic[T]):
    """Each backend has a lane of its own, so a slow one holds up no other, and never a hit.

    A thread cannot be stopped, so a compile past its time limit is abandoned: its requests fail,
    and it runs on. A lane with too many of those refuses new work until some have ended.
    """

    def __init__(self, *, entries: int = MOST_ENTRIES, seconds: float = COMPILE_SECONDS) -> None:
        self.hits = self.misses = 0
        self._most_entries = entries
        self._seconds = seconds
        self._lock = threading.Lock()
        self._pending: dict[Hashable, _Job[T]] = {}
        # Not the jobs: a future holds on to its callbacks, and so to the requests that waited.
        self._done: OrderedDict[Hashable, T | SchemaError] = OrderedDict()
        self._bytes = 0
        self._queues: defaultdict[str, deque[_Job[T]]] = defaultdict(deque)
        self._running: Counter[str] = Counter()
        self._abandoned: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._done)

    def get(self, key: Hashable, lane: str, compile: Callable[[], T]) -> Future[T]:
        with self._lock:
            if key in self._done:
                self.hits += 1
                self._done.move_to_end(key)
                return _fulfil(Future(), self._done[key])
            if job := self._pending.get(key):
                self.hits += 1
                return job.future
            self.misses += 1
            job = self._pending[key] = _Job(key, lane, compile)
            self._queues[lane].append(job)
        self._dispatch(lane)
        return job.future

    def _dispatch(self, lane: str) -> None:
        while True:
            with self._lock:
                if not self._queues[lane] or self._running[lane] >= COMPILES_PER_LANE:
                    return
                job = self._queues[lane].popleft()
                clogged = self._abandoned[lane] >= ABANDONED_PER_LANE
                if clogged:
                    del self._pending[job.key]
                else:
                    self._running[lane] += 1
            if clogged:
                message = f"{lane} is busy with compiles that passed their time limit."
                job.future.set_exception(OverloadedError(message))
            else:
                threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def _run(self, job: _Job[T]) -> None:
        late = SchemaError(
            f"{job.lane} did not compile the constraint within {self._seconds:g} s.",
            backend=job.lane,
        )
        timer = threading.Timer(self._seconds, self._settle, (job, late), {"abandon": True})
        timer.daemon = True
        timer.start()
        outcome: T | SchemaError
        try:
            outcome = job.compile()
        except SchemaError as error:
            outcome = SchemaError(str(error), **vars(error))  # Without the frames that it holds.
        except BaseException as error:  # A Rust panic is no `Exception`.
            message = f"{job.lane} cannot compile the constraint: {error!s:.500}"
            outcome = SchemaError(message, backend=job.lane)
        timer.cancel()
        self._settle(job, outcome)

    def _settle(self, job: _Job[T], outcome: T | SchemaError, *, abandon: bool = False) -> None:
        with self._lock:
            if job.settled:
                self._abandoned[job.lane] -= not abandon
                # A passing load may have made it late, which must not refuse it for good.
                if not abandon and isinstance(self._done.get(job.key), SchemaError):
                    self._keep(job.key, outcome)
                return
            job.settled = True
            self._running[job.lane] -= 1
            self._abandoned[job.lane] += abandon
            del self._pending[job.key]
            self._keep(job.key, outcome)
        _fulfil(job.future, outcome)
        self._dispatch(job.lane)

    def _keep(self, key: Hashable, outcome: T | SchemaError) -> None:
        self._done[key] = outcome
        self._bytes += _size(outcome)
        while len(self._done) > 1 and (
            len(self._done) > self._most_entries or self._bytes > MOST_BYTES
        ):
            self._bytes -= _size(self._done.popitem(last=False)[1])


def _size(outcome: Sized | SchemaError) -> int:
    return 0 if isinstance(outcome, SchemaError) else outcome.size


def _fulfil(future: Future[T], outcome: T | SchemaError) -> Future[T]:
    if isinstance(outcome, SchemaError):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
    return future
