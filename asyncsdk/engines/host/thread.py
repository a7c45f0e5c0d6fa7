"""The thread and event loop that an engine runs on."""

import asyncio
import atexit
import os
import threading
import warnings
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

from asyncsdk.engines.base import Engine
from asyncsdk.engines.host.notebook_cells import keep_kernel_awake
from asyncsdk.engines.host.restarting import Restarter
from asyncsdk.engines.processes.python_internals import at_worker_exit
from asyncsdk.errors import ClosedError
from asyncsdk.support.threads import wait_for

T = TypeVar("T")


class EngineThread:
    """Starts the engine at once, and closes it on `stop`, at exit, or when `owner` is dropped.

    A thread serves one start of the engine. The next start gets a new one.
    """

    def __init__(self, engine: Engine, owner: object, *, auto_restart: bool) -> None:
        self.started: Future[None] = Future()
        self.stopped: Future[None] = Future()
        self.stopping = False
        self.requests: set[object] = set()
        """The keys of those unfinished tasks that count towards `max_in_flight`."""
        self.restarter = Restarter(engine) if auto_restart else None
        self._engine = engine
        self._process = os.getpid()
        self._loop = asyncio.SelectorEventLoop()
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        self._admission = threading.RLock()
        self._stop_signal = self._loop.create_future()
        self._finalizer = weakref.finalize(owner, self._on_owner_dropped)
        self._finalizer.atexit = False
        # Exit handlers run last in, first out, and multiprocessing's waits for child processes.
        # The import of `python_internals` has registered it, so ours runs before it.
        atexit.register(self._stop_and_wait)
        self._unregister_worker_exit = at_worker_exit(self._stop_and_wait)
        threading.Thread(target=self._main, name="asyncsdk-engine", daemon=True).start()

    @property
    def running(self) -> bool:
        return self.started.done() and not self.stopping

    @property
    def inherited(self) -> bool:
        """Whether this is a copy in a forked process, where the thread does not exist."""
        return self._process != os.getpid() and not self.stopped.done()

    @property
    def is_dead_for_good(self) -> bool:
        return self.running and self.restarter is None and self._engine.dead

    def serving(self, *, wait: bool = True) -> AbstractAsyncContextManager[None]:
        """Wrap each use of the engine in this, on its loop. See `Restarter.serving`."""
        if self.restarter is None:
            return nullcontext()
        return self.restarter.serving(wait=wait)

    def stop(self) -> None:
        self.stopping = True
        self._call_soon(self._stop_signal.cancel)

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Run `function` on the engine's loop, and await it from any other."""
        future: Future[T | Exception] = Future()
        self.spawn(future, function, future.set_result)
        try:
            outcome = await wait_for(future)
        finally:
            self.cancel(future)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def spawn(
        self,
        key: object,
        function: Callable[[], Awaitable[T]],
        deliver: Callable[[T | Exception], None],
    ) -> None:
        """Run `function` as a task, and deliver its value or error exactly once."""

        def finish(outcome: T | Exception) -> None:
            self._tasks.pop(key, None)
            self.requests.discard(key)
            deliver(outcome)

        def finish_as_closed() -> None:
            finish(ClosedError("The client was closed before the request finished."))

        def on_done(task: asyncio.Task[T | Exception]) -> None:
            if task.cancelled():
                finish_as_closed()
            else:
                finish(task.result())

        async def value_or_error() -> T | Exception:
            try:
                return await function()
            except Exception as error:
                return error

        def begin() -> None:
            if self.stopping:
                return finish_as_closed()
            self._tasks[key] = task = self._loop.create_task(value_or_error())
            task.add_done_callback(on_done)

        # A loop that is about to close would accept the callback, and never run it.
        with self._admission:
            admitted = not self.stopping and self._call_soon(begin)
        if not admitted:
            finish_as_closed()

    def cancel(self, key: object) -> None:
        self._call_soon(lambda: key in self._tasks and self._tasks[key].cancel())

    def _call_soon(self, callback: Callable[[], object]) -> bool:
        try:
            self._loop.call_soon_threadsafe(callback)
        except RuntimeError:  # The loop has closed.
            return False
        return True

    def _main(self) -> None:
        failure: BaseException = ClosedError("The client was closed while it was starting.")
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        except BaseException as error:
            failure = error
        self.stopping = True
        self._finalizer.detach()
        atexit.unregister(self._stop_and_wait)
        self._unregister_worker_exit()
        self.stopped.set_result(None)
        if not self.started.done():
            self.started.set_exception(failure)

    async def _serve(self) -> None:
        starting = asyncio.create_task(self._engine.start())
        tasks = [starting, asyncio.create_task(keep_kernel_awake())]
        try:
            await asyncio.wait([starting, self._stop_signal], return_when="FIRST_COMPLETED")
            if starting.done():
                starting.result()
                if self.restarter is not None:
                    tasks.append(asyncio.create_task(self.restarter.supervise()))
                self.started.set_result(None)
                await asyncio.wait([self._stop_signal])
        finally:
            with self._admission:
                self.stopping = True
            tasks += self._tasks.values()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._engine.aclose()

    def _on_owner_dropped(self) -> None:
        was_open = not self.stopping
        self.stop()
        if was_open:
            warnings.warn(f"Unclosed client for {self._engine.model}", ResourceWarning, 1)

    def _stop_and_wait(self) -> None:
        if not self.inherited:
            self.stop()
            self.stopped.result()
