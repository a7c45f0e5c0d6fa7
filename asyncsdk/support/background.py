"""Starts work that an iterator owns. A task group cannot stay open between two of its reads."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any

import anyio.lowlevel

# An asyncio loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


def start_in_background(
    main: Callable[[], Coroutine[Any, Any, None]], on_end: Callable[[], None]
) -> None:
    """Run `main` on this loop. `on_end` follows, even if it is cancelled before its first step."""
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
