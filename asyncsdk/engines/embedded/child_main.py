"""The main module of the engine's child processes, in place of the host's script.

That is why a script needs no `__main__` guard. See `children.py` for the host's side.
"""

import multiprocessing
import multiprocessing.util
import os
import select
import signal
import threading
import time

from asyncsdk.engines.embedded import companions, heap
from asyncsdk.engines.embedded.children import LIFELINE_VARIABLE

_POLL_SECONDS = 0.2


def _attach_core(parent: int, path: str) -> None:
    # Ctrl-C and a notebook's interrupt go to the host's process group. We leave it.
    os.setsid()
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:  # The host has given up already.
        os._exit(1)
    os.set_blocking(pipe, True)
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)
    signals, announcer = os.pipe()
    os.set_blocking(announcer, False)
    signal.set_wakeup_fd(announcer)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    threading.Thread(target=_hurry_shutdown, args=(signals,), daemon=True).start()


def _watch(parent: int) -> None:
    """End when the host closes its end of the pipe, or the parent dies."""
    poller = select.poll()
    poller.register(2, select.POLLERR)
    # A fork of the host holds the pipe open, so the pipe alone would not do.
    while os.getppid() == parent and not poller.poll(1000 * _POLL_SECONDS):
        pass
    _end()


def _hurry_shutdown(signals: int) -> None:
    """Once vLLM has stopped its workers, skip the seconds it takes to tear down the rest."""
    while signal.SIGTERM not in os.read(signals, 64):
        pass
    while multiprocessing.active_children():
        time.sleep(_POLL_SECONDS)
    time.sleep(_POLL_SECONDS)
    _end()


def _end() -> None:
    try:
        # These give back named semaphores, or the host would be warned of a leak.
        multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__mp_main__":
    companions.hide_inherited()
    heap.keep_trimmed()
    if lifeline := os.environ.pop(LIFELINE_VARIABLE, None):
        host, _, fifo = lifeline.partition(":")
        _attach_core(int(host), fifo)
    else:  # A worker, whose parent is the core.
        threading.Thread(target=_watch, args=(os.getppid(),), daemon=True).start()
