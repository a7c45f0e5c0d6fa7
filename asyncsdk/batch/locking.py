"""Connects to a checkpoint under a lock that lasts whatever else the process does with the file.

SQLite takes POSIX locks, which a process loses when it closes any descriptor of the file, as
`shutil.copy` does. The lock here belongs to one descriptor instead. It conflicts with POSIX locks,
so it also keeps out every other user of SQLite. The `filelock` package would not: it calls `flock`.
"""

import os
import sqlite3
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from io import FileIO
from pathlib import Path
from weakref import WeakSet

OWNER_ONLY = 0o600

_POLL_SECONDS = 0.02
_open_files: WeakSet[FileIO] = WeakSet()


@contextmanager
def locked_connection(path: str, wait_seconds: float) -> Iterator[sqlite3.Connection]:
    """Open or create a database. Raises `BlockingIOError` if it stays locked for that long."""
    if sys.platform == "win32":  # There, SQLite's own locks belong to one handle.
        with closing(sqlite3.connect(path, wait_seconds, isolation_level=None)) as database:
            yield database
        return
    with FileIO(path, "a+", opener=partial(os.open, mode=OWNER_ONLY)) as file:
        _open_files.add(file)
        _wait_for_lock(file, time.monotonic() + wait_seconds)
        without_locks = f"{Path(path).as_uri()}?vfs=unix-none"  # They would conflict with ours.
        with closing(sqlite3.connect(without_locks, isolation_level=None, uri=True)) as database:
            yield database


def _wait_for_lock(file: FileIO, deadline: float) -> None:
    while True:
        try:
            return _lock(file)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_POLL_SECONDS)


def _lock(file: FileIO) -> None:
    import fcntl  # Windows has no such module.

    if sys.platform == "linux":  # There, `flock` does not conflict with POSIX locks.
        # A `struct flock` that is zero after its first member covers the whole file.
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("h62x", fcntl.F_WRLCK))
    else:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _close_inherited_files() -> None:
    """A forked child shares the descriptors, and would hold their locks after the run."""
    for file in _open_files:
        file.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_files)
