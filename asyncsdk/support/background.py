"""Work that an iterator owns: how it starts, and how it stops when the loop is left.

A task group will not do, since it cannot stay open between two reads.
"""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import anyio
import anyio.lowlevel

from asyncsdk.support.threads import Wakeup

Item = TypeVar("Item")

# An asyncio loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


def start_in_background(
    work: Callable[[], Awaitable[None]], stop: Wakeup, on_end: Callable[[], None]
) -> None:
    """Run `work` on this loop, until it ends or `stop` is set.

    `on_end` follows, even if the task is cancelled before its first step.
    """

    async def work_then_stop() -> None:
        try:
            await work()
        finally:
            stop.set()

    async def main() -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(work_then_stop)
            await stop.wait()
            group.cancel_scope.cancel()

    loop = anyio.lowlevel.current_token().native_token
    if isinstance(loop, asyncio.AbstractEventLoop):
        _tasks.add(task := loop.create_task(main()))
        task.add_done_callback(_tasks.discard)
        task.add_done_callback(lambda _: on_end())
        return

    import trio  # type: ignore[import-not-found,unused-ignore]

    async def run_to_end() -> None:
        try:
            await main()
        finally:
            on_end()

    trio.lowlevel.spawn_system_task(run_to_end, context=contextvars.copy_context())


class View(AsyncIterator[Item]):
    """An iterator that calls `release` as soon as the loop over it ends or is left.

    An async generator would only be finalised some time after `break`.
    """

    def __init__(
        self,
        advance: Callable[[], Awaitable[Item]],
        release: Callable[[], None],
        stopped: Callable[[], Awaitable[None]],
    ) -> None:
        self._advance = advance
        self._release = release
        self._stopped = stopped

    async def __anext__(self) -> Item:
        try:
            return await self._advance()
        except GeneratorExit:  # The event loop is gone, so nothing can be awaited.
            self._release()
            raise
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        self._release()
        await self._stopped()

    def __del__(self) -> None:
        self._release()
