"""Notices on standard error, and exit codes."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from asyncsdk import (
    ClosedError,
    EngineError,
    OutputError,
    RequestError,
    Result,
    TruncatedOutputError,
)


class ExitCode(IntEnum):
    FAILED = 1
    USAGE = 2
    ENGINE = 3
    INTERRUPTED = 130


def exit_code(error: Exception) -> ExitCode:
    if isinstance(error, RequestError | OutputError | TimeoutError):
        return ExitCode.FAILED
    return ExitCode.ENGINE if isinstance(error, EngineError | ClosedError) else ExitCode.USAGE


def cut_off(result: Result[Any] | None) -> TruncatedOutputError | None:
    """Plain text that reached `max_tokens` is a result, but a command must not call it done."""
    if result is None or result.finish_reason != "length":
        return None
    tokens = result.usage.completion_tokens
    return TruncatedOutputError(
        f"The answer was cut off after {tokens} tokens. Raise --max-tokens."
    )


def print_notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def warnings_as_notices() -> Iterator[None]:
    """Print the SDK's warnings about options without a file name and a line of code."""
    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: print_notice(str(message))
        yield
