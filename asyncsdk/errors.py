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
    """The program or its set-up needs a change.

    An engine argument, option, tool, tool's result, example, labelled value or checkpoint is bad.
    Or this engine does not support an option, or vLLM is not installed.
    """


class SchemaError(AsyncSDKError):
    """The constraint is invalid or too large, or the backend that you named cannot enforce it.

    Attributes:
        path: Where in the schema the problem is, if known.
        keyword: The JSON Schema keyword at fault, if known.
        backend: The backend that refused the constraint, if one did.
    """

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
    """This request cannot run.

    Its prompt is empty, malformed or too long, or its image or adapter is bad. Or a `Quote` has no
    text to come from, or `bad_words` or `logit_bias` forbid every token that the schema allows.

    Attributes:
        prompt_tokens: The size of a prompt that is too long. Past about 100,000 characters, or
            from a stock vLLM server, it may be an estimate or a lower bound.
        limit: The model's context, if the prompt is too long.
    """

    def __init__(
        self, message: str, *, prompt_tokens: int | None = None, limit: int | None = None
    ) -> None:
        super().__init__(message)
        self.prompt_tokens = prompt_tokens
        self.limit = limit


class UnquotableError(RequestError):
    """The model began a tool call, but no text in the conversation fits a `Quote` argument."""

    arguments: Sequence[str] = ()
    """The names of the arguments that may be the cause."""


class ClosedError(AsyncSDKError):
    """The client is not started, or the stream or run was aborted.

    A run also raises this if something that your code awaited in it was cancelled.
    """


class OutputError(AsyncSDKError):
    """The model gave no valid value.

    Attributes:
        text: What the model wrote as its answer.
        reasoning: What a reasoning model wrote before that.
        usage: The token counts.
    """

    reasoning: str | None = None

    def __init__(self, message: str, *, text: str = "", usage: Usage = _NO_USAGE) -> None:
        super().__init__(message)
        self.text = text
        self.usage = usage


class TruncatedOutputError(OutputError):
    """The output reached `max_tokens` before it was complete.

    With `on_limit="close"`, it means that no valid ending fitted without changing a value.
    """


class InvalidOutputError(OutputError):
    """The finished text failed validation.

    Attributes:
        errors: Each problem, as a mapping with `loc`, `msg` and `type`.
    """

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
    """The engine or the server failed, or a backend failed on this request."""


class EngineStartError(EngineError):
    """The engine did not start. The message gives the cause.

    Attributes:
        log: The last output of the engine's processes.
    """

    def __init__(self, message: str, *, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class EngineDeadError(EngineError):
    """The engine has died. `Client.start()` or `auto_restart=True` starts it again."""


class OverloadedError(EngineError):
    """There is no room for this request. Try again later.

    `max_in_flight` is reached, a backend has too many slow compiles, or the server is too busy.
    """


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
