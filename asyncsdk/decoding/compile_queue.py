"""Decides which of a backend's compiles run, so that slow ones do not hold up a quick one."""

import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from asyncsdk.support.threads import Job

MAX_WAITING = 1024
THREADS_PER_END = 4
SLOW_SECONDS = 1.0


@dataclass(eq=False)
class Compile:
    """One constraint's compile, from its first request until its thread ends."""

    key: Hashable
    backend: str
    function: Callable[[], Any]
    waiters: list[Future[Any]] = field(default_factory=list)
    job: Job = field(default_factory=Job)
    """Stops the compile while it is in our own Python. A library's code cannot be stopped."""
    arrived: float = field(default_factory=time.monotonic)
    started: float = math.inf
    timed_out: bool = False

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self.started >= SLOW_SECONDS


class CompileQueue:
    """A queue that is served from both ends, since nothing shows in advance what will be slow.

    The front's threads take the oldest compile, so each gets its turn. The back takes the newest,
    one at a time, so a quick one need not wait for a backlog. If the back's compile proves slow,
    only a later arrival gets another thread, so that one burst cannot take them all.

    The caller must hold a lock.
    """

    def __init__(self) -> None:
        self.waiting: list[Compile] = []
        self._front: list[Compile] = []
        self._back: list[Compile] = []

    @property
    def is_stuck(self) -> bool:
        """Whether every thread is held by a compile that has passed its time limit."""
        return sum(compile.timed_out for compile in self._front + self._back) == 2 * THREADS_PER_END

    def start_next(self) -> Compile | None:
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
            latest.job.abandoned.set()  # It makes way if it can, and starts again later.
        return None

    def end(self, compile: Compile) -> None:
        """Free the thread of a running compile."""
        (self._front if compile in self._front else self._back).remove(compile)
        compile.started = math.inf

    def _start(self, compile: Compile, running: list[Compile]) -> Compile:
        compile.job, compile.started = Job(), time.monotonic()
        running.append(compile)
        return compile
