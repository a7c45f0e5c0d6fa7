"""The main module of the server's child processes. It ends them when their parent is killed."""

import os
import sys
import threading
import time

from asyncsdk.engines.embedded import companions, heap

_POLL_SECONDS = 0.2


def adopt_children() -> None:
    """A spawned child imports the main module by the name in its spec. From now on, that is us."""
    sys.modules["__main__"].__spec__ = __spec__


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


if __name__ == "__mp_main__":
    companions.hide_inherited()
    heap.keep_trimmed()
    threading.Thread(target=_watch, args=(os.getppid(),), daemon=True).start()
