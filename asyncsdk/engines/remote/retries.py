"""Decides which failed HTTP calls to repeat, and how long to wait first."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from asyncsdk.engines.remote.connection import RetryAfter
from asyncsdk.errors import EngineDeadError, EngineError, OverloadedError
from asyncsdk.support.retry import Backoff

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.1
_LONGEST_RETRY_AFTER_SECONDS = 30.0
# The pauses add up to at most 1.5 s for a server that is gone, and 13 s for a busy one.
_MOST_RETRIES = {EngineDeadError: 4, OverloadedError: 7}


def new_backoff() -> Backoff:
    return Backoff(FIRST_PAUSE_SECONDS, jitter=True)


async def pause_or_raise(error: EngineError, backoff: Backoff) -> None:
    """Wait until the next attempt is due, or raise `error` if there should be none."""
    retry_after = error.__cause__.seconds if isinstance(error.__cause__, RetryAfter) else 0.0
    exhausted = backoff.pauses >= _MOST_RETRIES.get(type(error), 0)
    if exhausted or retry_after > _LONGEST_RETRY_AFTER_SECONDS:
        raise error
    await asyncio.sleep(retry_after + backoff.next_pause())


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt`, again if the server is busy or cannot be reached."""
    backoff = new_backoff()
    while True:
        try:
            return await attempt()
        except EngineError as error:
            await pause_or_raise(error, backoff)
