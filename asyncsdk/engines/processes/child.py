"""The main module of vLLM's child processes, in place of the caller's script.

It makes each child exit when its parent does. `parent.py` is the other side.
"""

import multiprocessing
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from asyncsdk.engines.processes import python_internals, torch_addons
from asyncsdk.engines.processes.parent import ROLE_VARIABLE
from asyncsdk.support import heap

_POLL_SECONDS = 0.2


def _main() -> None:
    torch_addons.hide_inherited()
    heap.keep_trimmed()
    match os.environ.get(ROLE_VARIABLE, "").split(":", 2):
        case ["core", host_id, pipe_path]:
            _become_core(int(host_id), pipe_path)
        case ["worker"]:
            _in_background(_kill_group_when_orphaned, os.getppid())
        case _:  # A server's child, which shares its process group with whatever ran the server.
            python_internals.start_own_resource_tracker()
            _in_background(_exit_when_orphaned, os.getppid())


def _become_core(host_id: int, pipe_path: str) -> None:
    """Lead a new process group, which this core's workers join, and which is killed as one."""
    os.environ[ROLE_VARIABLE] = "worker"  # For the core's own children.
    _send_output_to(pipe_path)
    # The tracker cleans up after the host's group or ours is killed, so it must be in neither.
    _join_new_process_group()
    python_internals.start_own_resource_tracker()
    os.setsid()  # Ctrl-C and a notebook's interrupt go to the host's group, and so miss this one.
    _in_background(_kill_group_when_orphaned, host_id)
    _in_background(_kill_group_after_sigterm, _signal_pipe())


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


def _join_new_process_group() -> None:
    """Another process founds the group, because a group's leader cannot leave it."""
    until_input_ends = [sys.executable, "-IS", "-c", "import os; os.read(0, 1)"]
    with subprocess.Popen(until_input_ends, stdin=subprocess.PIPE, process_group=0) as leader:
        os.setpgid(0, leader.pid)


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
    os.killpg(0, signal.SIGKILL)


if __name__ == "__mp_main__":
    _main()
