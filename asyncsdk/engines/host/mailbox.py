"""Carries one request's output from the engine's thread to its reader."""

import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import anyio.lowlevel

from asyncsdk.errors import ClosedError
from asyncsdk.support.threads import Wakeup, wait_for
from asyncsdk.types import Delta, Summary, Usage

# How often a reader with a backlog lets other tasks run. Doing so at each delta is too slow.
_YIELD_SECONDS = 0.001


class Mailbox:
    """Keeps every delta of a request, with one cursor that all readers share.

    The writer never waits for a reader; `max_tokens` bounds the backlog. There is no lock, because
    `abort` runs in finalisers, which can interrupt code that holds it.
    """

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.deltas: list[Delta] = []
        self.first_token_at = 0.0
        self.ended_at: float | None = None
        self.cursor = 0
        self.turn_start = 0
        """If the deltas are of several turns, the index of the latest turn's first."""
        self._cancel = cancel
        self._next_yield_at = 0.0
        self._end: Future[Summary | Exception] = Future()
        self._readers: list[Wakeup] = []

    @property
    def error(self) -> Exception | None:
        """What the request has failed with, if it has."""
        end = self._end.result() if self._end.done() else None
        return end if isinstance(end, Exception) else None

    def put(self, delta: Delta) -> None:
        self.first_token_at = self.first_token_at or time.monotonic()
        self.deltas.append(delta)
        self._wake_readers()

    def finish(self, end: Summary | Exception) -> None:
        """Record how the request ended. Only the first call takes effect."""
        self.ended_at = self.ended_at or time.monotonic()
        self.first_token_at = self.first_token_at or self.ended_at
        with suppress(InvalidStateError):
            self._end.set_result(end)
        self._wake_readers()

    def abort(self) -> None:
        if not self._end.done():
            self.finish(ClosedError("The stream was aborted before its end."))
            self._cancel()

    async def receive(self) -> Delta | None:
        """Return the next unread delta, or `None` once the request has ended in any way."""
        if self._is_readable() and time.monotonic() > self._next_yield_at:
            await anyio.lowlevel.checkpoint()
            self._next_yield_at = time.monotonic() + _YIELD_SECONDS
        while not self._is_readable():
            self._readers.append(wakeup := Wakeup())
            if not self._is_readable():  # A delta may have arrived before the append.
                await wakeup.wait()
        if self.cursor == len(self.deltas):
            return None
        self.cursor += 1
        return self.deltas[self.cursor - 1]

    def skip_backlog(self) -> None:
        self.cursor = len(self.deltas)

    async def summary(self) -> Summary:
        """Wait for the end without waking for each delta. Raises if the request failed."""
        end = await wait_for(self._end)
        self.skip_backlog()
        if isinstance(end, Exception):
            raise end
        return end

    def usage_so_far(self) -> Usage:
        return Usage(completion_tokens=sum(len(delta.token_ids) for delta in self.deltas))

    def _is_readable(self) -> bool:
        return self.cursor < len(self.deltas) or self._end.done()

    def _wake_readers(self) -> None:
        with suppress(IndexError):
            while True:
                self._readers.pop().set()
