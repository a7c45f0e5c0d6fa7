"""Every patch of Python and use of its undocumented parts that an engine's processes need.

Each keeps a promise that nothing documented can. `tests/engines/processes` checks those promises
with no vLLM: run it on each new Python.
"""

import multiprocessing.resource_tracker
import multiprocessing.spawn
import multiprocessing.util
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def watching_environment(before_change: Callable[[str], None]) -> Iterator[None]:
    """Call `before_change` with a variable's name, in the thread that is about to change it."""
    # Comparing snapshots would not tell whose change it was, and an audit hook cannot be removed.
    putenv, unsetenv = os.putenv, os.unsetenv

    def watched(change: Callable[..., None]) -> Any:
        def watched_change(name: bytes | str, *value: bytes | str) -> None:
            before_change(os.fsdecode(name))
            change(name, *value)

        return watched_change

    os.putenv, os.unsetenv = watched(putenv), watched(unsetenv)  # `os.environ` calls these.
    try:
        yield
    finally:
        os.putenv, os.unsetenv = putenv, unsetenv


def set_main_of_children(module: str, *, only_this_thread: bool) -> Callable[[], None]:
    """Make spawned processes run `module` as their main module. Return a function to undo this.

    Otherwise they would run the caller's script again, so it would need a `__main__` guard.
    """
    original = multiprocessing.spawn.get_preparation_data
    this_thread = threading.current_thread()

    def preparation_data(name: str) -> dict[str, Any]:
        data = original(name)
        if threading.current_thread() is this_thread or not only_this_thread:
            data.pop("init_main_from_path", None)
            data["init_main_from_name"] = module
        return data

    def undo() -> None:
        multiprocessing.spawn.get_preparation_data = original

    multiprocessing.spawn.get_preparation_data = preparation_data
    return undo


def start_own_resource_tracker() -> None:
    """Have this child's semaphores and shared memory released, in silence, however it ends.

    The parent's tracker would keep those of a killed child until the parent exits, and then warn.
    """
    inherited = multiprocessing.resource_tracker.getfd()
    assert inherited is not None
    stderr = os.dup(2)
    with open(os.devnull, "rb") as unwritable, open(os.devnull, "wb") as nowhere:
        # Python starts a new tracker, with a warning, if it cannot write to the old one.
        os.dup2(unwritable.fileno(), inherited)
        os.dup2(nowhere.fileno(), 2)
    with warnings.catch_warnings(action="ignore"):
        multiprocessing.resource_tracker.ensure_running()
    os.dup2(stderr, 2)
    os.close(stderr)


def at_worker_exit(callback: Callable[[], None]) -> Callable[[], None]:
    """Do for a `multiprocessing` worker what `atexit` does. Return a function to undo this.

    Before Python 3.13 a worker runs no exit handlers, so it would wait for an open engine for ever.
    """
    if sys.version_info >= (3, 13):
        return lambda: None

    def after_other_threads() -> None:
        # Joining them would hang on an idle thread pool, which only this tells to stop.
        threading._shutdown()  # type: ignore[attr-defined]
        callback()

    return multiprocessing.util.Finalize(None, after_other_threads, exitpriority=1).cancel
