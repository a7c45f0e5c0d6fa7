"""How the engine's processes on a CPU keep and give back freed memory."""

import ctypes
import os
import threading
import time
from collections.abc import Callable

VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""glibc would hand each large tensor back to the kernel, and fault it in again on the next step."""

_TRIM_SECONDS = 10.0


def keep_trimmed() -> None:
    """Tensors that stay on the heap leave holes in it, and those would pile up."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None and VARIABLES.keys() <= os.environ.keys():
        threading.Thread(target=_trim_for_ever, args=(trim,), daemon=True).start()


def _trim_for_ever(trim: Callable[[int], int]) -> None:
    while True:
        time.sleep(_TRIM_SECONDS)
        trim(0)
