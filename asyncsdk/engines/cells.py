"""In a notebook, running a cell again replaces the clients that it started before.

Garbage collection is not enough: the old client is still bound to its name while the new one
loads, and `Out` or a traceback may hold it for good.
"""

import sys
import threading
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

Host = TypeVar("Host")


class _Run(NamedTuple):
    cell: str
    execution: str


_started_in: WeakKeyDictionary[Any, _Run] = WeakKeyDictionary()
_lock = threading.Lock()


def claim_cell(host: Host) -> list[Host]:
    """Note that the running cell starts `host`, and return those that its earlier runs started."""
    run = _current_run()
    if run is None:
        return []
    with _lock:
        _started_in[host] = run
        return [other for other, it in _started_in.items() if it.cell == run.cell and it != run]


def _current_run() -> _Run | None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    message = getattr(shell, "parent_header", None) or {}
    # A front end that sends no id leaves only the source to know a cell by.
    cell = message.get("metadata", {}).get("cellId") or message.get("content", {}).get("code")
    return _Run(cell, message["header"]["msg_id"]) if cell else None
