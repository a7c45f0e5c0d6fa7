"""The main module of vLLM's child processes. It makes each one exit when its parent does.

It replaces the caller's script, which therefore needs no `__main__` guard. `children.py` is the
parent's side.
"""

import multiprocessing
import multiprocessing.util
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing import resource_tracker

from asyncsdk.engines.processes import torch_addons
from asyncsdk.engines.processes.children import ROLE_VARIABLE
from asyncsdk.support import heap

_POLL_SECONDS = 0.2


def _main() -> None:
    torch_addons.hide_inherited()
    heap.keep_trimmed()
    match os.environ.get(ROLE_VARIABLE, "").split(":", 2):
        case ["core", host_id, pipe_path]:
            os.environ[ROLE_VARIABLE] = "worker"  # For the core's own children.
            _send_output_to(pipe_path)
            _start_own_resource_tracker()  # Before `setsid`, so that `_kill_group` spares it.
            os.setsid()  # Ctrl-C and a notebook's interrupt go to the host's process group.
            _in_background(_kill_group_when_orphaned, int(host_id))
            _in_background(_kill_group_after_sigterm, _signal_pipe())
        case ["worker"]:
            _in_background(_kill_group_when_orphaned, os.getppid())
        case _:  # A server's child, which shares its process group with whatever ran the server.
            _start_own_resource_tracker()
            _in_background(_exit_when_orphaned, os.getppid())


def _in_background(function: Callable[[int], None], argument: int) -> None:
    threading.Thread(target=function, args=(argument,), daemon=True).start()


def _send_output_to(pipe_path: str) -> None:
    try:
        pipe = os.open(pipe_path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:  # The host has already abandoned the start.
        os._exit(1)
    os.set_blocking(pipe, True)
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)


def _start_own_resource_tracker() -> None:
    """Have this process's semaphores and shared memory released, in silence, when it ends.

    The parent's tracker would keep those of a killed core until the parent exits, and then warn.
    """
    tracker = resource_tracker._resource_tracker
    os.close(tracker._fd)  # type: ignore[attr-defined]
    tracker._fd = None  # type: ignore[attr-defined]
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    tracker.ensure_running()
    os.dup2(stderr, 2)
    os.close(stderr)


def _signal_pipe() -> int:
    """Return a descriptor that receives the number of each signal, whoever handles the signal."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    return reader


def _exit_when_orphaned(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _kill_group_when_orphaned(parent_id: int) -> None:
    """Kill the engine's processes when the host closes the output pipe, or the parent dies."""
    poller = select.poll()
    poller.register(2, select.POLLERR)
    # A fork of the host keeps the pipe open, so the parent has to be watched too.
    while os.getppid() == parent_id and not poller.poll(1000 * _POLL_SECONDS):
        pass
    _kill_group()


def _kill_group_after_sigterm(signal_pipe: int) -> None:
    """Once vLLM has stopped its workers, skip the seconds that it takes to tear down the rest."""
    while signal.SIGTERM not in os.read(signal_pipe, 64):
        pass
    while multiprocessing.active_children():
        time.sleep(_POLL_SECONDS)
    time.sleep(_POLL_SECONDS)
    _kill_group()


def _kill_group() -> None:
    try:
        # Finalizers release named semaphores, in case the tracker was killed with the host's group.
        multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__mp_main__":
    _main()
