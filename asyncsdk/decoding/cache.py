"""Compiles each constraint once, in a background thread, and keeps the recent results."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from typing import Generic, Protocol, TypeVar

from asyncsdk.decoding import compile_queue
from asyncsdk.decoding.compile_queue import Compile, CompileQueue
from asyncsdk.errors import OverloadedError, SchemaError
from asyncsdk.support.threads import Abandoned, settle

MAX_ENTRIES = 1024
MAX_BYTES = 256 * 2**20
COMPILE_SECONDS = 60.0


class Sized(Protocol):
    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=Sized)


class CompileCache(Generic[T]):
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
        self._pending: dict[Hashable, Compile] = {}
        # Holds outcomes, not futures, whose callbacks would keep finished requests alive.
        self._done: OrderedDict[Hashable, T | SchemaError] = OrderedDict()
        self._bytes = 0
        self._queues: defaultdict[str, CompileQueue] = defaultdict(CompileQueue)

    def __len__(self) -> int:
        return len(self._done)

    def count_abandoned(self) -> int:
        """Count the slow compiles that are still running though nobody awaits them."""
        with self._lock:
            return sum(
                compile.is_slow and not compile.waiters for compile in self._pending.values()
            )

    def get(self, key: Hashable, backend: str, function: Callable[[], T]) -> Future[T]:
        """Return a future of the result, and queue `function` if the key is new.

        Each caller gets its own future, which it may cancel, and its own exception to raise.
        """
        waiter: Future[T] = Future()
        with self._lock:
            queue, compile = self._queues[backend], self._pending.get(key)
            if key in self._done:
                self.hits += 1
                self._done.move_to_end(key)
                _resolve([waiter], self._done[key])
                return waiter
            if compile is not None and compile.timed_out:
                self.hits += 1
                _resolve([waiter], self._timeout_error(backend))
                return waiter
            if compile is not None:
                self.hits += 1
            elif len(queue.waiting) < compile_queue.MAX_WAITING:
                self.misses += 1
                compile = self._pending[key] = Compile(key, backend, function)
                queue.waiting.append(compile)
            else:
                message = f"{len(queue.waiting):,} constraints already wait for {backend}."
                waiter.set_exception(OverloadedError(message))
                return waiter
            compile.waiters.append(waiter)
        waiter.add_done_callback(partial(self._forget_waiter, key))
        self._start_waiting(backend)
        return waiter

    def _forget_waiter(self, key: Hashable, waiter: Future[T]) -> None:
        """Give up a compile whose last waiter has been cancelled."""
        if not waiter.cancelled():
            return
        with self._lock:
            compile = self._pending.get(key)
            if compile is None or waiter not in compile.waiters:
                return
            compile.waiters.remove(waiter)
            if not compile.waiters:
                compile.job.abandoned.set()
                if compile in (waiting := self._queues[compile.backend].waiting):
                    waiting.remove(compile)
                    del self._pending[key]

    def _start_waiting(self, backend: str) -> None:
        refused: list[Future[T]] = []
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

    def _run(self, compile: Compile) -> None:
        ended = threading.Event()
        threading.Thread(target=self._watch, args=(compile, ended), daemon=True).start()
        outcome: T | SchemaError | None
        try:
            outcome = compile.job.run(compile.function)
        except Abandoned:
            # A timeout is kept only if this thread used the time, as an overload may pass.
            is_too_slow = compile.timed_out and time.thread_time() > self._seconds / 2
            outcome = self._timeout_error(compile.backend) if is_too_slow else None
        except SchemaError as error:
            outcome = _without_traceback(error)
        except BaseException as error:  # A Rust panic does not derive from `Exception`.
            message = f"{compile.backend} cannot compile the constraint: {error!s:.500}"
            outcome = SchemaError(message, backend=compile.backend)
        with self._lock:
            ended.set()
            queue = self._queues[compile.backend]
            queue.end(compile)
            if outcome is None and compile.waiters:  # It made way, or is wanted again.
                queue.waiting.insert(0, compile)
            else:
                del self._pending[compile.key]
            if outcome is not None:
                self._store(compile.key, outcome)
        if outcome is not None:
            _resolve(compile.waiters, outcome)
        self._start_waiting(compile.backend)

    def _watch(self, compile: Compile, ended: threading.Event) -> None:
        """Let the queue react when a compile proves slow, and enforce its time limit."""
        slow_seconds = min(compile_queue.SLOW_SECONDS, self._seconds)
        if ended.wait(slow_seconds):
            return
        self._start_waiting(compile.backend)
        ended.wait(self._seconds - slow_seconds)
        with self._lock:
            if ended.is_set():
                return
            waiters, compile.waiters, compile.timed_out = compile.waiters, [], True
            compile.job.abandoned.set()
        _resolve(waiters, self._timeout_error(compile.backend))
        self._start_waiting(compile.backend)

    def _timeout_error(self, backend: str) -> SchemaError:
        message = f"{backend} did not compile the constraint within {self._seconds:g} s."
        return SchemaError(message, backend=backend)

    def _store(self, key: Hashable, outcome: T | SchemaError) -> None:
        self._done[key] = outcome
        self._bytes += _size(outcome)
        while len(self._done) > 1 and (
            len(self._done) > self._max_entries or self._bytes > MAX_BYTES
        ):
            self._bytes -= _size(self._done.popitem(last=False)[1])


def _size(outcome: Sized | SchemaError) -> int:
    return 0 if isinstance(outcome, SchemaError) else outcome.size


def _resolve(waiters: list[Future[T]], outcome: T | SchemaError) -> None:
    for waiter in waiters:
        settle(waiter, _without_traceback(outcome) if isinstance(outcome, SchemaError) else outcome)


def _without_traceback(error: SchemaError) -> SchemaError:
    """Copy an error. A cached one is never raised, as its traceback would keep frames alive."""
    return SchemaError(str(error), **vars(error))
