"""Waiting, on any event loop, for what happens in another thread."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

T = TypeVar("T")

# Python threads take turns at the GIL, so each busy one adds to the stalls of the caller's loop.
_BUSY_THREADS = 3
_limiter = anyio.lowlevel.RunVar[anyio.CapacityLimiter]("asyncsdk_limiter")


class Wakeup:
    """A one-shot event that is awaited on the loop that made it, and set from any thread."""

    def __init__(self) -> None:
        self._event = anyio.Event()
        # anyio's own way in from a thread blocks until the loop has run the call.
        loop: Any = anyio.lowlevel.current_token().native_token
        self._call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon

    def set(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._call_soon(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()


async def wait_for(future: Future[T]) -> T:
    """Await a future, which goes on if the waiter is cancelled."""
    if not future.done():
        wakeup = Wakeup()
        future.add_done_callback(lambda _: wakeup.set())
        await wakeup.wait()
    return future.result()


async def offload(function: Callable[[], T]) -> T:
    """Run CPU-bound work in a thread, without using up the host's own thread allowance."""
    limiter = _limiter.get(None)
    if limiter is None:
        _limiter.set(limiter := anyio.CapacityLimiter(_BUSY_THREADS))
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)
