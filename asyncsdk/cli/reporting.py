"""Notices on standard error, and exit codes."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from asyncsdk import ClosedError, EngineError, OutputError, RequestError


class ExitCode(IntEnum):
    FAILED = 1
    USAGE = 2
    ENGINE = 3
    INTERRUPTED = 130


def exit_code(error: Exception) -> ExitCode:
    if isinstance(error, RequestError | OutputError | TimeoutError):
        return ExitCode.FAILED
    return ExitCode.ENGINE if isinstance(error, EngineError | ClosedError) else ExitCode.USAGE


def print_notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def warnings_as_notices() -> Iterator[None]:
    """Print the SDK's warnings about options without a file name and a line of code."""
    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: print_notice(str(message))
        yield
