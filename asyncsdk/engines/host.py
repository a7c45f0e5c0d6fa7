"""Keeps an engine on an event loop of its own, so that any loop or thread may call it."""

import asyncio
import atexit
import multiprocessing.util  # noqa: F401  # See `_Life.__init__`.
import os
import threading
import time
import warnings
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import anyio

from asyncsdk._threads import wait_for
from asyncsdk.engines.base import Engine, Request, Summary
from asyncsdk.engines.cells import claim_cell, keep_kernel_awake
from asyncsdk.engines.mailbox import Mailbox
from asyncsdk.engines.restarting import RestartingEngine
from asyncsdk.errors import AsyncSDKError, ClosedError, EngineError, OverloadedError
from asyncsdk.result import Delta, Stats, Usage
from asyncsdk.schemas.spec import Backend, Plan, Spec

T = TypeVar("T")

# The engine answers between model steps, and a long prefill on CPU takes seconds.
ANSWER_SECONDS = 10.0


def timed_out(seconds: float | None) -> TimeoutError:
    return TimeoutError(f"The request did not finish within its timeout of {seconds} s.")


class EngineHost:
    """The callers' side: starts and stops the engine, admits requests, and counts them."""

    def __init__(self, engine: Engine, max_in_flight: int) -> None:
        self._engine = engine
        self._max_in_flight = max_in_flight
        self._lock = threading.Lock()
        self._life: _Life | None = None
        self._starters = 0
        self._ledger = _Ledger()

    @property
    def model(self) -> str:
        return self._engine.model

    async def start(self) -> None:
        self._refuse_fork()
        if self._life is None or self._life.stopping:
            for outdated in claim_cell(self):
                await outdated.aclose()
        life = await self._fresh_or_running_life()
        try:
            if life.running and isinstance(self._engine, RestartingEngine):
                await self.call(self._engine.until_serving)
            await wait_for(life.started)
        finally:
            with self._lock:
                self._starters -= 1
                if not self._starters and not life.started.done():
                    life.stop()  # All who wanted the engine have been cancelled.

    async def aclose(self) -> None:
        if (life := self._life) and not life.inherited:
            life.stop()
            with anyio.CancelScope(shield=True):
                await wait_for(life.stopped)

    def submit(self, request: Request, deadline: float | None) -> Mailbox:
        life = self._running_life()
        with self._lock:
            if len(life.requests) >= self._max_in_flight:
                raise OverloadedError(
                    f"{self._max_in_flight} requests are in flight, which is max_in_flight."
                )
            life.requests.add(request.id)
        mailbox = Mailbox(partial(life.cancel, request.id))
        relay = partial(_relay, self._engine, self._ledger, request, deadline, mailbox)
        life.spawn(request.id, relay, mailbox.finish)
        return mailbox

    async def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Run a coroutine function on the engine's loop."""
        life = self._running_life()
        future: Future[T | Exception] = Future()
        life.spawn(future, function, future.set_result)
        try:
            outcome = await wait_for(future)
        finally:
            life.cancel(future)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        return await self.call(lambda: self._engine.prepare(spec, backend))

    async def healthy(self) -> bool:
        with anyio.move_on_after(ANSWER_SECONDS), suppress(AsyncSDKError):
            self._ledger.engine = await self.call(self._engine.stats)
            return True
        return False

    async def stats(self) -> Stats:
        answered = await self.healthy()
        figures, spent = self._ledger.engine, self._ledger.spent
        in_flight = len(self._life.requests) if self._life else 0
        return replace(
            figures,
            # The engine's own count shows a request that outlived its caller.
            in_flight=max(in_flight, figures.in_flight if answered else 0),
            queued=figures.queued if answered else 0,
            prompt_tokens=spent.prompt_tokens,
            completion_tokens=spent.completion_tokens,
        )

    async def _fresh_or_running_life(self) -> "_Life":
        while True:
            with self._lock:
                life = self._life
                if life is None or life.stopped.done():
                    life = self._life = _Life(self._engine, owner=self)
                elif life.stopping or (life.running and self._engine.dead):
                    life = None
                if life is not None:  # A fresh one may have failed already, and will say why.
                    self._starters += 1
                    return life
            await self.aclose()

    def _refuse_fork(self) -> None:
        if self._life and self._life.inherited:
            raise ClosedError(
                "The client was started before this process was forked, and its engine stayed "
                "with the parent. Start a client in each worker instead."
            )

    def _running_life(self) -> "_Life":
        self._refuse_fork()
        if self._life is None or not self._life.running:
            raise ClosedError("The client is not started: use `async with`, or await `start()`.")
        return self._life


class _Ledger:
    """Figures that outlast a restart."""

    engine = Stats()
    spent = Usage()


async def _relay(
    engine: Engine, ledger: _Ledger, request: Request, deadline: float | None, mailbox: Mailbox
) -> Summary:
    summary = None
    limit = asyncio.timeout(None if deadline is None else deadline - time.monotonic())
    try:
        async with limit, aclosing(engine.generate(request)) as events:
            async for event in events:
                if isinstance(event, Delta):
                    mailbox.put(event)
                else:
                    summary = event
    except TimeoutError:
        if not limit.expired():
            raise
        raise timed_out(request.options.get("timeout")) from None
    finally:
        written = sum(len(delta.token_ids) for delta in mailbox.deltas)
        ledger.spent += summary.usage if summary else Usage(completion_tokens=written)
    if summary is None:
        raise EngineError("The engine ended the request without saying why.")
    return summary


class _Life:
    """The engine's side: one thread and loop, from a start to the stop that follows it."""

    def __init__(self, engine: Engine, owner: object) -> None:
        self.started: Future[None] = Future()
        self.stopped: Future[None] = Future()
        self.stopping = False
        self.requests: set[object] = set()
        self._engine = engine
        self._process = os.getpid()
        self._loop = asyncio.SelectorEventLoop()
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        self._admission = threading.RLock()
        self._stop_signal = self._loop.create_future()
        self._finalizer = weakref.finalize(owner, self._dropped)
        self._finalizer.atexit = False
        # Exit handlers run last in, first out, and multiprocessing's waits for our children.
        atexit.register(self._stop_and_wait)
        threading.Thread(target=self._run, name="asyncsdk-engine", daemon=True).start()

    @property
    def running(self) -> bool:
        return self.started.done() and not self.stopping

    @property
    def inherited(self) -> bool:
        """Whether this is a fork's copy, which has no thread behind it."""
        return self._process != os.getpid() and not self.stopped.done()

    def stop(self) -> None:
        self.stopping = True
        self._call_soon(self._stop_signal.cancel)

    def spawn(
        self,
        key: object,
        function: Callable[[], Awaitable[T]],
        deliver: Callable[[T | Exception], None],
    ) -> None:
        """Run `function` as a task, and deliver its value or error exactly once."""

        def conclude(outcome: T | Exception) -> None:
            self._tasks.pop(key, None)
            self.requests.discard(key)
            deliver(outcome)

        def closed() -> None:
            conclude(ClosedError("The client was closed before the request finished."))

        def done(task: asyncio.Task[T | Exception]) -> None:
            closed() if task.cancelled() else conclude(task.result())

        async def run() -> T | Exception:
            try:
                return await function()
            except Exception as error:
                return error

        def begin() -> None:
            if self.stopping:
                return closed()
            self._tasks[key] = task = self._loop.create_task(run())
            task.add_done_callback(done)

        # A loop that is about to close would take the call, and never run it.
        with self._admission:
            admitted = not self.stopping and self._call_soon(begin)
        if not admitted:
            closed()

    def cancel(self, key: object) -> None:
        self._call_soon(lambda: key in self._tasks and self._tasks[key].cancel())

    def _call_soon(self, callback: Callable[[], object]) -> bool:
        try:
            self._loop.call_soon_threadsafe(callback)
        except RuntimeError:  # The loop has closed.
            return False
        return True

    def _run(self) -> None:
        failure: BaseException = ClosedError("The client was closed while it was starting.")
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        except BaseException as error:
            failure = error
        self.stopping = True
        self._finalizer.detach()
        atexit.unregister(self._stop_and_wait)
        self.stopped.set_result(None)
        if not self.started.done():
            self.started.set_exception(failure)

    async def _serve(self) -> None:
        starting = asyncio.create_task(self._engine.start())
        nudging = asyncio.create_task(keep_kernel_awake())
        try:
            await asyncio.wait([starting, self._stop_signal], return_when="FIRST_COMPLETED")
            if starting.done():
                starting.result()
                self.started.set_result(None)
                await asyncio.wait([self._stop_signal])
        finally:
            with self._admission:
                self.stopping = True
            tasks = [starting, nudging, *self._tasks.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._engine.aclose()

    def _dropped(self) -> None:
        was_open = not self.stopping
        self.stop()
        if was_open:
            warnings.warn(f"Unclosed client for {self._engine.model}", ResourceWarning, 1)

    def _stop_and_wait(self) -> None:
        if not self.inherited:
            self.stop()
            self.stopped.result()
