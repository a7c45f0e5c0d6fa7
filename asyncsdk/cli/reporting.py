"""Messages for the person at the terminal, and exit codes for their scripts."""

import sys
from enum import IntEnum

from asyncsdk import ClosedError, EngineError, OutputError, RequestError


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    ENGINE = 3
    INTERRUPTED = 130


def exit_code(error: Exception) -> Exit:
    if isinstance(error, RequestError | OutputError | TimeoutError):
        return Exit.FAILED
    return Exit.ENGINE if isinstance(error, EngineError | ClosedError) else Exit.USAGE


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
