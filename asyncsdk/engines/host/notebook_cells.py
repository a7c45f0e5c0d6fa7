"""Handles a notebook cell that is run again, or interrupted, while an engine is running."""

import asyncio
import sys
import threading
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

Host = TypeVar("Host")

_WAKE_SECONDS = 0.1


class _Run(NamedTuple):
    cell: str
    execution: str


_started_in: WeakKeyDictionary[Any, _Run] = WeakKeyDictionary()
_lock = threading.Lock()


def claim_cell(host: Host) -> list[Host]:
    """Note that the running cell starts `host`, and return those that its earlier runs started.

    Garbage collection is not enough: the old client is still bound to its name while the new one
    loads, and `Out` or a traceback may hold it for good.
    """
    run = _current_run()
    if run is None:
        return []
    with _lock:
        _started_in[host] = run
        return [
            other
            for other, other_run in _started_in.items()
            if other_run.cell == run.cell and other_run != run
        ]


async def keep_kernel_awake() -> None:
    """ipykernel queues an interrupt without waking its loop, so a waiting cell would miss it."""
    while loop := getattr(getattr(_shell(), "kernel", None), "io_loop", None):
        loop.add_callback(lambda: None)
        await asyncio.sleep(_WAKE_SECONDS)


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def _current_run() -> _Run | None:
    message = getattr(_shell(), "parent_header", None) or {}
    # Some front ends send no id. The source then identifies the cell.
    cell = message.get("metadata", {}).get("cellId") or message.get("content", {}).get("code")
    if not cell:
        return None
    return _Run(cell, message["header"]["msg_id"])
