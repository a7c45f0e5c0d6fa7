"""The main module of the engine's child processes, in place of the host's script.

That is why a script needs no `__main__` guard. See `children.py` for the host's side.
"""

import os
import select
import signal
import threading

from asyncsdk.engines.embedded.children import LIFELINE_VARIABLE


def _attach() -> None:
    if lifeline := os.environ.pop(LIFELINE_VARIABLE, None):
        parent, path = lifeline.split(":", 1)
        # Ctrl-C and a notebook's interrupt go to the host's process group. We leave it.
        os.setsid()
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:  # The host has given up already.
            os._exit(1)
        os.set_blocking(pipe, True)
        os.dup2(pipe, 1)
        os.dup2(pipe, 2)
        threading.Thread(target=_watch, args=(int(parent), pipe), daemon=True).start()
    else:  # A worker, whose parent is the engine's core.
        threading.Thread(target=_watch, args=(os.getppid(), 2), daemon=True).start()


def _watch(parent: int, pipe: int) -> None:
    """End this process group when the host closes its end of the pipe, or the parent dies."""
    poller = select.poll()
    poller.register(pipe, select.POLLERR)
    # A fork of the host holds the pipe open, so the pipe alone would not do.
    while os.getppid() == parent and not poller.poll(250):
        pass
    os.killpg(0, signal.SIGKILL)


if __name__ == "__mp_main__":
    _attach()
