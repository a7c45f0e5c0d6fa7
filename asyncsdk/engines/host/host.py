"""`EngineHost`: what callers use in place of the engine, from any loop or thread."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import anyio

from asyncsdk.engines.base import Engine
from asyncsdk.engines.host.mailbox import Mailbox
from asyncsdk.engines.host.notebook_cells import claim_cell
from asyncsdk.engines.host.salts import Salts
from asyncsdk.engines.host.thread import EngineThread
from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.errors import AsyncSDKError, ClosedError, EngineError, OverloadedError
from asyncsdk.support.threads import loop_scheduler, wait_for
from asyncsdk.types import (
    Backend,
    Delta,
    LoRA,
    Plan,
    Rendering,
    Request,
    Spec,
    Stats,
    Summary,
    Usage,
)

T = TypeVar("T")

# The engine answers between model steps, and a long prefill on CPU takes seconds.
ANSWER_SECONDS = 10.0


class EngineHost:
    """Starts and stops an engine, admits requests to it, and counts them.

    vLLM's engine is bound to the loop that first used it, so it runs on an `EngineThread`.
    """

    def __init__(self, engine: Engine, max_in_flight: int, *, auto_restart: bool) -> None:
        self.salts = Salts()
        self.engine = engine
        self._auto_restart = auto_restart
        self._max_in_flight = max_in_flight
        self._lock = threading.Lock()
        self._thread: EngineThread | None = None
        self._starters = 0
        self._totals = _Totals()
        self._close_listeners: set[Callable[[], None]] = set()

    async def start(self) -> None:
        self._refuse_fork()
        if self._thread is None or self._thread.stopping:
            for outdated in claim_cell(self):
                await outdated.aclose()
        thread = await self._new_or_running_thread()
        try:
            if thread.running and thread.restarter is not None:
                await thread.run(thread.restarter.until_serving)
            await wait_for(thread.started)
        finally:
            with self._lock:
                self._starters -= 1
                if not self._starters and not thread.started.done():
                    thread.stop()  # Every caller of `start` has been cancelled.

    async def aclose(self) -> None:
        if (thread := self._thread) and not thread.inherited:
            thread.stop()
            for listener in self._close_listeners.copy():
                listener()
            with anyio.CancelScope(shield=True):
                await wait_for(thread.stopped)

    def submit(self, request: Request) -> Mailbox:
        """Hand a request to the engine without waiting. Its output arrives in the mailbox."""
        thread = self._running_thread()
        with self._lock:
            if len(thread.requests) >= self._max_in_flight:
                raise OverloadedError(
                    f"{self._max_in_flight} requests are in flight, which is max_in_flight."
                )
            thread.requests.add(request.id)
        mailbox = Mailbox(partial(thread.cancel, request.id))
        relay = partial(_relay, thread, self.engine, self._totals, request, mailbox)
        thread.spawn(request.id, relay, mailbox.finish)
        return mailbox

    async def run(
        self, function: Callable[[], Awaitable[T]], *, wait_for_restart: bool = True
    ) -> T:
        """Run a coroutine function that uses the engine, on the engine's loop."""
        thread = self._running_thread()

        async def when_serving() -> T:
            async with thread.serving(wait=wait_for_restart):
                return await function()

        return await thread.run(when_serving)

    async def while_open(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await the caller's own work, such as its tools. Closing the client cancels it."""
        with anyio.CancelScope() as scope:
            self._close_listeners.add(cancel := partial(loop_scheduler(), scope.cancel))
            try:
                self._running_thread()
                return await work()
            finally:
                self._close_listeners.remove(cancel)
        raise ClosedError("The client was closed during the call.")

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        return await self.run(lambda: self.engine.prepare(spec, backend))

    async def render(self, request: Request) -> Rendering:
        return await self.run(lambda: self.engine.render(request))

    async def task_of(self, lora: LoRA) -> TunedTask | None:
        return await self.run(lambda: self.engine.task_of(lora))

    async def healthy(self) -> bool:
        with anyio.move_on_after(ANSWER_SECONDS), suppress(AsyncSDKError):
            self._totals.latest = await self.run(self.engine.stats, wait_for_restart=False)
            return True
        return False

    async def stats(self) -> Stats:
        answered = await self.healthy()
        figures, usage = self._totals.latest, self._totals.usage
        in_flight = len(self._thread.requests) if self._thread else 0
        return replace(
            figures,
            # The engine's own count shows a request that outlived its caller.
            in_flight=max(in_flight, figures.in_flight if answered else 0),
            queued=figures.queued if answered else 0,
            prompt_tokens=usage.prompt_tokens,
            completion_tokens=usage.completion_tokens,
        )

    async def _new_or_running_thread(self) -> EngineThread:
        while True:
            with self._lock:
                thread = self._thread
                if thread is None or thread.stopped.done():
                    thread = EngineThread(self.engine, owner=self, auto_restart=self._auto_restart)
                    self._thread = thread
                elif thread.stopping or thread.is_dead_for_good:
                    thread = None
                if thread is not None:  # If a new one has failed already, `started` says why.
                    self._starters += 1
                    return thread
            await self.aclose()

    def _refuse_fork(self) -> None:
        if self._thread and self._thread.inherited:
            raise ClosedError(
                "The client was started before this process was forked, and its engine stayed "
                "with the parent. Start a client in each worker instead."
            )

    def _running_thread(self) -> EngineThread:
        self._refuse_fork()
        if self._thread is None or not self._thread.running:
            raise ClosedError("The client is not started: use `async with`, or await `start()`.")
        return self._thread


@dataclass
class _Totals:
    """Figures that outlast a restart."""

    latest: Stats = field(default_factory=Stats)
    """The engine's last answer."""
    usage: Usage = field(default_factory=Usage)


async def _relay(
    thread: EngineThread, engine: Engine, totals: _Totals, request: Request, mailbox: Mailbox
) -> Summary:
    """Run a request on the engine's loop, and put its deltas in the mailbox."""
    summary = None
    # Enforced here as well as in the call, so that a request stops even if nobody reads it.
    limit = asyncio.timeout(request.deadline.seconds_left())
    try:
        async with limit, thread.serving(), aclosing(engine.generate(request)) as events:
            async for event in events:
                match event:
                    case Delta():
                        mailbox.put(event)
                    case Summary():
                        summary = event
    except TimeoutError:
        if not limit.expired():
            raise
        raise request.deadline.error() from None
    finally:
        totals.usage += summary.usage if summary else mailbox.usage_so_far()
    if summary is None:
        raise EngineError("The engine ended the request without saying why.")
    return summary
