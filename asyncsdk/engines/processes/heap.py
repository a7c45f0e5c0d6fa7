"""Tunes how an engine's processes on a CPU reuse freed memory, and return it to the system."""

import ctypes
import os
import threading
import time
from collections.abc import Callable

VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""Keep large tensors on the heap. glibc would unmap each, and fault it in again a step later."""

_TRIM_SECONDS = 10.0


def keep_trimmed() -> None:
    """Release the heap's unused pages at intervals. With `VARIABLES` set, they would pile up."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None and VARIABLES.keys() <= os.environ.keys():
        threading.Thread(target=_trim_for_ever, args=(trim,), daemon=True).start()


def _trim_for_ever(trim: Callable[[int], int]) -> None:
    while True:
        time.sleep(_TRIM_SECONDS)
        trim(0)
