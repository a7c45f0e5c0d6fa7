"""Compiles each constraint once, in a background thread, and keeps the recent results.

A queue decides which compiles run, so that slow ones do not hold up a quick one.
"""

import copy
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cachetools import LRUCache

from asyncsdk.decoding.backends.base import Compiled
from asyncsdk.errors import OverloadedError, SchemaError
from asyncsdk.support.threads import Abandoned, Computation, settle
from asyncsdk.types import Stats

MAX_ENTRIES = 1024
MAX_BYTES = 256 * 2**20
COMPILE_SECONDS = 60.0
MAX_WAITING = 1024
THREADS_PER_END = 4
SLOW_SECONDS = 1.0


@dataclass(eq=False)
class _Compile:
    """One constraint's compile, from its first request until its thread ends."""

    key: Hashable
    backend: str
    function: Callable[[], Any]
    waiters: list[Future[Any]] = field(default_factory=list)
    work: Computation = field(default_factory=Computation)
    """Stops the compile while it is in our own Python. A library's code cannot be stopped."""
    arrived: float = field(default_factory=time.monotonic)
    started: float = math.inf
    timed_out: bool = False

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self.started >= SLOW_SECONDS


class _Queue:
    """A queue that is served from both ends, since nothing shows in advance what will be slow.

    The front's threads take the oldest compile, so each gets its turn. The back takes the newest,
    one at a time, so a quick one need not wait for a backlog. If the back's compile proves slow,
    only a later arrival gets another thread, so that one burst cannot take them all.

    The caller must hold a lock.
    """

    def __init__(self) -> None:
        self.waiting: list[_Compile] = []
        self._front: list[_Compile] = []
        self._back: list[_Compile] = []

    @property
    def is_stuck(self) -> bool:
        """Whether every thread is held by a compile that has passed its time limit."""
        return sum(compile.timed_out for compile in self._front + self._back) == 2 * THREADS_PER_END

    def start_next(self) -> _Compile | None:
        """Return a waiting compile that may start now, and count it as running."""
        if not self.waiting:
            return None
        if len(self._front) < THREADS_PER_END:
            return self._start(self.waiting.pop(0), self._front)
        latest = next((compile for compile in reversed(self._back) if not compile.timed_out), None)
        if latest and not (latest.is_slow and self.waiting[-1].arrived > latest.started):
            return None
        if len(self._back) < THREADS_PER_END:
            return self._start(self.waiting.pop(), self._back)
        if latest:
            latest.work.abandoned.set()  # It frees its thread if it can, and starts again later.
        return None

    def end(self, compile: _Compile) -> None:
        """Free the thread of a running compile."""
        (self._front if compile in self._front else self._back).remove(compile)
        compile.started = math.inf

    def _start(self, compile: _Compile, running: list[_Compile]) -> _Compile:
        compile.work, compile.started = Computation(), time.monotonic()
        running.append(compile)
        return compile


class CompileCache:
    """A least-recently-used cache of compiled constraints and of failures to compile.

    Each backend has its own queue, so a slow backend delays neither another one nor a cache hit.

    A compile that nobody awaits any more, or that passes its time limit, is dropped from the queue
    or told to stop. Inside a library it cannot stop, so it runs on and its result is kept.
    """

    def __init__(self, *, entries: int = MAX_ENTRIES, seconds: float = COMPILE_SECONDS) -> None:
        self.hits = self.misses = 0
        self._max_entries = entries
        self._seconds = seconds
        self._lock = threading.Lock()
        self._pending: dict[Hashable, _Compile] = {}
        # Holds outcomes, not futures, whose callbacks would keep finished requests alive.
        self._done: LRUCache[Hashable, Compiled | SchemaError] = LRUCache(MAX_BYTES, _size)
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)

    def __len__(self) -> int:
        return len(self._done)

    def count_abandoned(self) -> int:
        """Count the slow compiles that are still running though nobody awaits them."""
        with self._lock:
            return sum(
                compile.is_slow and not compile.waiters for compile in self._pending.values()
            )

    def stats(self, requests: int, queued: int = 0) -> Stats:
        """Add the cache's figures to an engine's count of unfinished requests."""
        return Stats(
            in_flight=requests + self.count_abandoned(),
            queued=queued,
            cache_hits=self.hits,
            cache_misses=self.misses,
            cache_size=len(self),
        )

    def get(
        self, key: Hashable, backend: str, function: Callable[[], Compiled]
    ) -> Future[Compiled]:
        """Return a future of the result, and queue `function` if the key is new.

        Each caller gets its own future, which it may cancel, and its own exception to raise.
        """
        waiter: Future[Compiled] = Future()
        with self._lock:
            queue, compile = self._queues[backend], self._pending.get(key)
            outcome = self._done.get(key)
            if outcome is None and compile is not None and compile.timed_out:
                outcome = self._timeout_error(backend)
            if outcome is not None:
                self.hits += 1
                _resolve([waiter], outcome)
                return waiter
            if compile is not None:
                self.hits += 1
            elif len(queue.waiting) < MAX_WAITING:
                self.misses += 1
                compile = self._pending[key] = _Compile(key, backend, function)
                queue.waiting.append(compile)
            else:
                message = f"{len(queue.waiting):,} constraints already wait for {backend}."
                waiter.set_exception(OverloadedError(message))
                return waiter
            compile.waiters.append(waiter)
        waiter.add_done_callback(partial(self._forget_waiter, key))
        self._start_waiting(backend)
        return waiter

    def _forget_waiter(self, key: Hashable, waiter: Future[Compiled]) -> None:
        """Give up a compile whose last waiter has been cancelled."""
        if not waiter.cancelled():
            return
        with self._lock:
            compile = self._pending.get(key)
            if compile is None or waiter not in compile.waiters:
                return
            compile.waiters.remove(waiter)
            if not compile.waiters:
                compile.work.abandoned.set()
                if compile in (waiting := self._queues[compile.backend].waiting):
                    waiting.remove(compile)
                    del self._pending[key]

    def _start_waiting(self, backend: str) -> None:
        refused: list[Future[Compiled]] = []
        with self._lock:
            queue = self._queues[backend]
            starting = list(iter(queue.start_next, None))
            while queue.waiting and queue.is_stuck:
                refused += self._pending.pop(queue.waiting.pop().key).waiters
        for compile in starting:
            threading.Thread(target=self._run, args=(compile,), daemon=True).start()
        for waiter in refused:
            message = f"{backend} is busy with compiles that passed their time limit."
            settle(waiter, OverloadedError(message))

    def _run(self, compile: _Compile) -> None:
        ended = threading.Event()
        threading.Thread(target=self._watch, args=(compile, ended), daemon=True).start()
        outcome: Compiled | SchemaError | None = None
        try:
            outcome = compile.work.run(compile.function)
        except Abandoned:
            # A timeout is kept only if this thread used the time, as an overload may pass.
            if compile.timed_out and time.thread_time() > self._seconds / 2:
                outcome = self._timeout_error(compile.backend)
        except SchemaError as error:
            outcome = copy.copy(error)
        except BaseException as error:  # A Rust panic does not derive from `Exception`.
            message = f"{compile.backend} cannot compile the constraint: {error!s:.500}"
            outcome = SchemaError(message, backend=compile.backend)
        with self._lock:
            ended.set()
            queue = self._queues[compile.backend]
            queue.end(compile)
            if outcome is None and compile.waiters:  # It was stopped, but is still wanted.
                queue.waiting.insert(0, compile)
            else:
                del self._pending[compile.key]
            if outcome is not None:
                self._store(compile.key, outcome)
        if outcome is not None:
            _resolve(compile.waiters, outcome)
        self._start_waiting(compile.backend)

    def _watch(self, compile: _Compile, ended: threading.Event) -> None:
        """Let the queue react when a compile proves slow, and enforce its time limit."""
        slow_seconds = min(SLOW_SECONDS, self._seconds)
        if ended.wait(slow_seconds):
            return
        self._start_waiting(compile.backend)
        ended.wait(self._seconds - slow_seconds)
        with self._lock:
            if ended.is_set():
                return
            waiters, compile.waiters, compile.timed_out = compile.waiters, [], True
            compile.work.abandoned.set()
        _resolve(waiters, self._timeout_error(compile.backend))
        self._start_waiting(compile.backend)

    def _timeout_error(self, backend: str) -> SchemaError:
        message = f"{backend} did not compile the constraint within {self._seconds:g} s."
        return SchemaError(message, backend=backend)

    def _store(self, key: Hashable, outcome: Compiled | SchemaError) -> None:
        self._done[key] = outcome
        if len(self._done) > self._max_entries:
            self._done.popitem()


def _size(outcome: Compiled | SchemaError) -> int:
    if isinstance(outcome, SchemaError):
        return 0
    return min(outcome.size, MAX_BYTES)  # One that is larger takes the whole cache, but is kept.


def _resolve(waiters: list[Future[Compiled]], outcome: Compiled | SchemaError) -> None:
    for waiter in waiters:  # A cached error is never raised: its traceback would keep frames alive.
        settle(waiter, copy.copy(outcome) if isinstance(outcome, SchemaError) else outcome)
