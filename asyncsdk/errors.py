"""Every error that the SDK raises, apart from the built-in `TimeoutError`.

AsyncSDKError
├── ConfigError
├── SchemaError
├── RequestError
│   └── UnquotableError
├── ClosedError
├── OutputError
│   ├── TruncatedOutputError
│   └── InvalidOutputError
└── EngineError
    ├── EngineStartError
    ├── EngineDeadError
    └── OverloadedError
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from asyncsdk.types import Usage

Error = TypeVar("Error", bound=Exception)

_NO_USAGE = Usage()


class AsyncSDKError(Exception):
    """The base class of the SDK's errors."""


class ConfigError(AsyncSDKError):
    """A bad engine argument or option, or vLLM is not installed."""


class SchemaError(AsyncSDKError):
    """This constraint cannot be used. `path`, `keyword` and `backend` are set where known."""

    def __init__(
        self,
        message: str,
        *,
        path: str | None = None,
        keyword: str | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(message)
        self.path = path
        self.keyword = keyword
        self.backend = backend


class RequestError(AsyncSDKError):
    """This request cannot run: its prompt is empty or too long, or its adapter is bad.

    For a prompt that is too long, `prompt_tokens` is its size and `limit` the model's context.
    """

    def __init__(
        self, message: str, *, prompt_tokens: int | None = None, limit: int | None = None
    ) -> None:
        super().__init__(message)
        self.prompt_tokens = prompt_tokens
        self.limit = limit


class UnquotableError(RequestError):
    """The model began a call, and the conversation holds nothing that a `Quote` in it allows."""

    arguments: Sequence[str] = ()
    """The names of the arguments that it may have been."""


class ClosedError(AsyncSDKError):
    """The client is not started, or the stream was aborted."""


class OutputError(AsyncSDKError):
    """The model gave no valid value. `text` is its answer, and `reasoning` any thinking before."""

    reasoning: str | None = None

    def __init__(self, message: str, *, text: str = "", usage: Usage = _NO_USAGE) -> None:
        super().__init__(message)
        self.text = text
        self.usage = usage


class TruncatedOutputError(OutputError):
    """The token budget ran out before the constraint was met."""


class InvalidOutputError(OutputError):
    """The finished text failed validation. Each of `errors` has a `loc`, `msg` and `type`."""

    def __init__(
        self,
        message: str,
        *,
        text: str = "",
        usage: Usage = _NO_USAGE,
        errors: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(message, text=text, usage=usage)
        self.errors = list(errors)


class EngineError(AsyncSDKError):
    """The engine failed, through no fault of the request."""


class EngineStartError(EngineError):
    """The engine did not start. The message gives the cause, and `log` its last output."""

    def __init__(self, message: str, *, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class EngineDeadError(EngineError):
    """The engine has died. `Client.start()` starts it again."""


class OverloadedError(EngineError):
    """There is no room for this request now. Try again later."""


def add_note(error: Exception, note: str) -> None:
    """Like `Exception.add_note`, which fails if the user's exception is a frozen dataclass."""
    vars(error).setdefault("__notes__", []).append(note)


def private(error: Error) -> Error:
    """Mark an error whose message may quote the program's own data, so that no visitor sees it."""
    vars(error)["_is_private"] = True
    return error


def is_private(error: Exception) -> bool:
    return "_is_private" in vars(error)


@contextmanager
def privately() -> Iterator[None]:
    """Mark any error that is raised inside as private."""
    try:
        yield
    except Exception as error:
        private(error)
        raise
