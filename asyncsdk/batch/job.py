"""A job: the rows to process, and the async step that processes one."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from asyncsdk.batch.outcome import Outcome
from asyncsdk.batch.rows import Rows
from asyncsdk.batch.settings import Settings
from asyncsdk.types import Result

Step = Callable[[int, Any, Result[Any] | None], Awaitable[Outcome[Any, Any]]]
"""Takes a row's index, the row and its chain's last good result. Raising fails the row."""


@dataclass(frozen=True)
class Job:
    rows: Rows[Any]
    open_step: Callable[[], AbstractAsyncContextManager[Step]]
    """Entered once for the run, so the step can hold a resource such as a checkpoint."""
    settings: Settings
    key: Callable[[Any], Hashable] | None = None
    """Rows with equal keys form a chain, and run in order. Without it, rows are independent."""
