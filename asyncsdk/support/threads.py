"""Waiting, on any event loop, for what happens in another thread."""

import importlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

T = TypeVar("T")

# Python threads take turns at the GIL, so each busy one adds to the stalls of the caller's loop.
_BUSY_THREADS = 3
_limiter = anyio.lowlevel.RunVar[anyio.CapacityLimiter]("asyncsdk_limiter")
_native_limiter = anyio.lowlevel.RunVar[anyio.CapacityLimiter]("asyncsdk_native_limiter")

_TURN_SECONDS = 0.03
_CHECK_SECONDS = 0.005
_current: ContextVar["Computation | None"] = ContextVar("asyncsdk_computation", default=None)
_long_ones: set["Computation"] = set()


class Wakeup:
    """A one-shot event that is awaited on the loop that made it, and set from any thread."""

    def __init__(self) -> None:
        self._event = anyio.Event()
        self._call_on_loop = loop_scheduler()

    def set(self) -> None:
        self._call_on_loop(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()


async def wait_for(future: Future[T]) -> T:
    """Await a future. Cancelling the waiter does not cancel the future."""
    if not future.done():
        wakeup = Wakeup()
        future.add_done_callback(lambda _: wakeup.set())
        await wakeup.wait()
    return future.result()


def settle(future: Future[T], outcome: T | BaseException) -> None:
    """Give a future its result or its exception, unless another thread has cancelled it."""
    with suppress(InvalidStateError):
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


async def offload(function: Callable[[], T]) -> T:
    """Run CPU-bound work in a thread. It has its own limit, so the application's stays free.

    Work that may be long calls `take_turns` often.
    """
    limiter = _on_this_loop(_limiter)

    def release_slot() -> None:
        """Runs on the loop. Only the first call takes effect."""
        if computation in limiter.statistics().borrowers:
            limiter.release_on_behalf_of(computation)

    # It holds a slot for its first turn only, so new work never queues behind long work.
    call_on_loop = loop_scheduler()
    computation = Computation(on_long=lambda: call_on_loop(release_slot))
    await limiter.acquire_on_behalf_of(computation)
    try:
        # anyio would hold a shared limiter until the work ends, so it gets one for this work alone.
        return await anyio.to_thread.run_sync(
            computation.run, function, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
    finally:
        computation.abandoned.set()
        release_slot()


async def offload_native(function: Callable[[], T]) -> T:
    """Run a library's long work in a thread. It cannot take turns, so it has a queue of its own."""
    limiter = _on_this_loop(_native_limiter)
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)


async def import_in_thread(module: str) -> None:
    """Load a module that is too slow for `import asyncsdk`, or for the caller's loop."""
    await offload(lambda: importlib.import_module(module))


class Once(Generic[T]):
    """Runs work in a thread once, for callers on any loop. The others wait without a thread.

    If the work fails, or its caller is cancelled, the next caller runs it again.
    """

    def __init__(self) -> None:
        self._results: list[T] = []
        self._running: dict[None, Future[None]] = {}

    async def get(self, function: Callable[[], T]) -> T:
        while not self._results:
            own: Future[None] = Future()
            if (running := self._running.setdefault(None, own)) is not own:  # This is atomic.
                await wait_for(running)
                continue
            try:
                self._results.append(await offload(function))
            finally:
                self._running.clear()
                own.set_result(None)
        return self._results[0]


def take_turns() -> None:
    """Inside a `Computation`, make way for other work, and stop if nobody awaits the result."""
    if (computation := _current.get()) is not None and time.monotonic() > computation.next_check:
        computation.check()


class Abandoned(BaseException):
    """Unwinds work that nobody awaits. It is no `Exception`, so that the work cannot catch it."""


class Computation:
    """Runs one function in the calling thread. Setting `abandoned` stops it at its next check.

    After its first turn it counts as long, and calls `on_long`. Long ones pause between turns, so
    that together they keep about one thread busy.
    """

    def __init__(self, on_long: Callable[[], object] = lambda: None) -> None:
        self.abandoned = threading.Event()
        self.next_check = 0.0
        """On the wall clock, which is cheaper to read than the thread's CPU clock."""
        self._turn_ends = 0.0
        """On the thread's CPU clock, so that load on the machine does not make it long."""
        self._on_long = on_long

    def run(self, function: Callable[[], T]) -> T:
        _current.set(self)  # Each computation has a context of its own.
        self._begin_turn()
        try:
            return function()
        finally:
            _long_ones.discard(self)

    def check(self) -> None:
        if time.thread_time() > self._turn_ends:
            if self in _long_ones:
                self.abandoned.wait(_TURN_SECONDS * (len(_long_ones) - 1))
            else:
                _long_ones.add(self)
                self._on_long()
            self._begin_turn()
        if self.abandoned.is_set():
            raise Abandoned
        self.next_check = time.monotonic() + _CHECK_SECONDS

    def _begin_turn(self) -> None:
        self._turn_ends = time.thread_time() + _TURN_SECONDS


def _on_this_loop(limiters: anyio.lowlevel.RunVar[anyio.CapacityLimiter]) -> anyio.CapacityLimiter:
    """Return the current loop's limiter, which is made on first use."""
    limiter = limiters.get(None)
    if limiter is None:
        limiters.set(limiter := anyio.CapacityLimiter(_BUSY_THREADS))
    return limiter


def loop_scheduler() -> Callable[[Callable[[], object]], None]:
    """Return a function with which any thread can schedule a callback on the current loop."""
    # `anyio.from_thread` would block the calling thread until the loop has run the callback.
    loop: Any = anyio.lowlevel.current_token().native_token
    call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon

    def schedule(callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            call_soon(callback)

    return schedule
