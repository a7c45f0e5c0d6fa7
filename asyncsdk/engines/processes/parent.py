"""The parent's control of vLLM's child processes: their main module, output and lifetime.

`child.py` is the other side.
"""

import asyncio
import logging
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from asyncsdk.engines.processes.python_internals import set_main_of_children

ROLE_VARIABLE = "ASYNCSDK_CHILD_ROLE"
"""Tells a child of the embedded engine what it is: `core:HOST_PID:PIPE_PATH`, or `worker`."""

logger = logging.getLogger("asyncsdk.engine")

_CHILD_MAIN = f"{__package__}.child"
_EXCEPTION_LINE = re.compile(r"(?:^|\] )((?:\w+\.)*\w*(?:Error|Exception): .+)")


def use_child_main() -> None:
    """Make every process that is spawned from now on run `child.py`. This is for a server."""
    os.environ.pop(ROLE_VARIABLE, None)
    set_main_of_children(_CHILD_MAIN, only_this_thread=False)


class OutputPipe:
    """Collects the output of an embedded engine's child processes. They exit when it closes."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="asyncsdk-")
        self._path = os.path.join(self._folder, "output")
        os.mkfifo(self._path)
        # It is open for writing too, so that a read never meets the end of the file.
        self._pipe: int | None = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        self._unfinished_line = b""
        self._lines: deque[str] = deque(maxlen=400)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    @contextmanager
    def attaching_children(self) -> Iterator[None]:
        """Make the processes that this thread spawns run `child.py` and write to this pipe."""
        os.environ[ROLE_VARIABLE] = f"core:{os.getpid()}:{self._path}"
        undo = set_main_of_children(_CHILD_MAIN, only_this_thread=True)
        try:
            yield
        finally:
            undo()
            shutil.rmtree(self._folder, ignore_errors=True)

    def last_lines(self) -> str:
        self._read()
        return "\n".join(self._lines)

    def first_exception(self) -> str | None:
        """Return the first exception that a child printed. Later ones are its consequences."""
        for line in self.last_lines().splitlines():
            if "WARNING" not in line and (match := _EXCEPTION_LINE.search(line)):
                return match[1]
        return None

    def close(self) -> None:
        if self._pipe is not None:
            self._read()
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            while self._pipe is not None:
                data = self._unfinished_line + os.read(self._pipe, 65536)
                *lines, self._unfinished_line = re.split(rb"[\r\n]", data)
                for line in filter(None, lines):
                    self._lines.append(line.decode(errors="replace"))
                    logger.debug("%s", self._lines[-1])
