"""Carries one request's output from the engine's thread to its reader."""

import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import anyio.lowlevel

from asyncsdk._threads import Wakeup, wait_for
from asyncsdk.engines.base import Summary
from asyncsdk.errors import ClosedError
from asyncsdk.result import Delta

# A reader with a backlog lets other tasks run this often; after each delta would cost too much.
_TURN_SECONDS = 0.001


class Mailbox:
    """The writer never waits for the reader; `max_tokens` bounds what piles up.

    It has no lock of its own, because `abort` runs in finalisers, which interrupt any code.
    """

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.deltas: list[Delta] = []
        self.first_token_at = 0.0
        self.cursor = 0
        self._cancel = cancel
        self._turn_ends = 0.0
        self._end: Future[Summary | Exception] = Future()
        self._readers: list[Wakeup] = []

    def put(self, delta: Delta) -> None:
        self.first_token_at = self.first_token_at or time.monotonic()
        self.deltas.append(delta)
        self._wake_readers()

    def finish(self, end: Summary | Exception) -> None:
        """Record how the request ended. The first word stands."""
        self.first_token_at = self.first_token_at or time.monotonic()
        with suppress(InvalidStateError):
            self._end.set_result(end)
        self._wake_readers()

    def abort(self) -> None:
        if not self._end.done():
            self.finish(ClosedError("The stream was aborted before its end."))
            self._cancel()

    async def receive(self) -> Delta | None:
        """Return the next unread delta, or `None` once the request has ended in any way."""
        if self._has_news() and time.monotonic() > self._turn_ends:
            await anyio.lowlevel.checkpoint()
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        while not self._has_news():
            self._readers.append(wakeup := Wakeup())
            if not self._has_news():  # The writer may have come by before we were listed.
                await wakeup.wait()
        if self.cursor == len(self.deltas):
            return None
        self.cursor += 1
        return self.deltas[self.cursor - 1]

    def skip_backlog(self) -> None:
        self.cursor = len(self.deltas)

    async def summary(self) -> Summary:
        """Skip to the end, with no wake-up for each delta on the way."""
        end = await wait_for(self._end)
        self.skip_backlog()
        if isinstance(end, Exception):
            raise end
        return end

    def _has_news(self) -> bool:
        return self.cursor < len(self.deltas) or self._end.done()

    def _wake_readers(self) -> None:
        with suppress(IndexError):
            while True:
                self._readers.pop().set()
