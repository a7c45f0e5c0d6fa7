"""Starts the core's process before vLLM asks for it, so that it imports vLLM while the host does.

vLLM can spawn its core only once it has itself been imported, and each import takes seconds.
"""

import importlib
import multiprocessing.process
import os
import pickle
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any

from asyncsdk.engines.processes import isolation, torch_addons
from asyncsdk.engines.processes.children import ROLE_VARIABLE

_CORE_NAME = "EngineCore"
_PRELOADED = ("vllm.v1.engine.core", "asyncsdk.decoding.router")


@contextmanager
def standing_by(variables: Mapping[str, str]) -> Iterator[None]:
    """Spawn a process now, and run in it the core that this thread spawns within the block.

    Args:
        variables: Those that the core needs from its first moment. It gets the rest with its work.
    """
    orders, outbox = Pipe(duplex=False)
    process = SpawnProcess(target=_stand_by, args=(orders,), name=_CORE_NAME)
    with orders, isolation.restoring_environment():
        os.environ.update(variables)
        process.start()
    libraries, this_thread, spawn = _preloaded(), threading.current_thread(), SpawnProcess._Popen

    def hand_over(core: Any) -> Any:
        is_our_core = threading.current_thread() is this_thread and core.name == _CORE_NAME
        if is_our_core and not outbox.closed and _preloaded() == libraries:
            # A queue can be pickled only for a new process, and the waiting one may have ended.
            with suppress(RuntimeError, BrokenPipeError):
                work = bytes(ForkingPickler.dumps((core._target, core._kwargs)))
                outbox.send((dict(os.environ), sys.path, work))
                outbox.close()
                # From here on, vLLM's own object stands for the process.
                multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]
                return process._popen  # type: ignore[attr-defined]
        if is_our_core:
            dismiss()
        return spawn(core)

    def dismiss() -> None:
        if not outbox.closed:
            outbox.close()
            process.kill()
            process.join()

    SpawnProcess._Popen = staticmethod(hand_over)  # type: ignore[assignment,method-assign]
    try:
        yield
    finally:
        SpawnProcess._Popen = staticmethod(spawn)  # type: ignore[method-assign]
        dismiss()


def _preloaded() -> list[str]:
    """A running process cannot preload a library. vLLM adds libgomp, for bound workers only."""
    paths = os.environ.get("LD_PRELOAD", "").split(":")
    return [path for path in paths if path and "libgomp" not in path]


def _stand_by(orders: Connection) -> None:
    with isolation.without_full_collections(), suppress(Exception):  # It will recur if it matters.
        torch_addons.hide_broken()
        for module in _PRELOADED:
            importlib.import_module(module)
    with orders:
        variables, sys.path[:], work = orders.recv()
    variables.pop(ROLE_VARIABLE, None)
    # Rewriting the unchanged ones too would keep vLLM from setting the process's title.
    os.environ.update(variables.items() - os.environ.items())
    run, keywords = pickle.loads(work)
    run(**keywords)
