"""The host's hold on the engine's child processes: their main module, output and lifetime."""

import asyncio
import logging
import multiprocessing.spawn
import os
import re
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

LIFELINE_VARIABLE = "ASYNCSDK_LIFELINE"

logger = logging.getLogger("asyncsdk.engine")

_EXCEPTION_LINE = re.compile(r"(?:^|\] )((?:\w+\.)*\w*(?:Error|Exception): .+)")


class Lifeline:
    """A pipe that carries the children's output. They end when it is closed."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="asyncsdk-")
        self._path = os.path.join(self._folder, "output")
        os.mkfifo(self._path)
        # Holding the writing end too means that the pipe never reads as finished.
        self._pipe: int | None = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        self._partial = b""
        self._lines: deque[str] = deque(maxlen=400)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Put the processes that this thread spawns on the line, and no others."""
        original = multiprocessing.spawn.get_preparation_data
        builder = threading.current_thread()

        def preparation_data(name: str) -> dict[str, Any]:
            data = original(name)
            if threading.current_thread() is builder:
                data.pop("init_main_from_path", None)
                data["init_main_from_name"] = f"{__package__}.child_main"
            return data

        os.environ[LIFELINE_VARIABLE] = f"{os.getpid()}:{self._path}"
        multiprocessing.spawn.get_preparation_data = preparation_data
        try:
            yield
        finally:
            multiprocessing.spawn.get_preparation_data = original
            shutil.rmtree(self._folder, ignore_errors=True)

    def output(self) -> str:
        """The children's last lines."""
        self._read()
        return "\n".join(self._lines)

    def cause(self) -> str | None:
        """The first exception that a child reported; later ones are its consequences."""
        for line in self.output().splitlines():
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
                *lines, self._partial = re.split(
                    rb"[\r\n]", self._partial + os.read(self._pipe, 65536)
                )
                for line in filter(None, lines):
                    self._lines.append(line.decode(errors="replace"))
                    logger.debug("%s", self._lines[-1])
