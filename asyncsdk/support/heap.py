"""Tunes how an engine's processes on a CPU reuse freed memory, and return it to the system."""

import ctypes
import os
import threading
import time

VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""Keep large tensors on the heap. glibc would unmap each, and fault it in again a step later."""

_TRIM_SECONDS = 10.0


def trim() -> None:
    """Release the heap's unused pages. Only glibc has a function for that."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def keep_trimmed() -> None:
    """Trim at intervals. With `VARIABLES` set, unused pages would pile up."""
    if VARIABLES.keys() <= os.environ.keys():
        threading.Thread(target=_trim_for_ever, daemon=True).start()


def _trim_for_ever() -> None:
    while True:
        time.sleep(_TRIM_SECONDS)
        trim()
