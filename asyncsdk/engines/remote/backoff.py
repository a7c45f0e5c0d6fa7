"""When to try again, and after how long."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from asyncsdk.engines.remote.connection import RetryAfter
from asyncsdk.errors import EngineDeadError, EngineError, OverloadedError

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 30.0
# The pauses double. They add up to 1.5 s for a server that is gone, and 13 s for a busy one.
_RETRIES = {EngineDeadError: 4, OverloadedError: 7}


class Backoff:
    """The retries of one call."""

    def __init__(self) -> None:
        self._retries = 0

    async def pause_or_raise(self, error: EngineError) -> None:
        asked = error.__cause__.seconds if isinstance(error.__cause__, RetryAfter) else 0.0
        if self._retries >= _RETRIES.get(type(error), 0) or asked > _LONGEST_PAUSE_SECONDS:
            raise error
        # The jitter spreads out requests that were refused together.
        pause = FIRST_PAUSE_SECONDS * 2**self._retries * random.uniform(0.5, 1)
        self._retries += 1
        await asyncio.sleep(asked + pause)


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    backoff = Backoff()
    while True:
        try:
            return await attempt()
        except EngineError as error:
            await backoff.pause_or_raise(error)
