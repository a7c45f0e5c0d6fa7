"""What a run is asked to do, checked before it starts."""

import inspect
import os
from collections.abc import AsyncIterable, Awaitable, Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from asyncsdk._checks import reject_unknown
from asyncsdk.errors import ConfigError
from asyncsdk.options import Options
from asyncsdk.prompts import PromptInput
from asyncsdk.result import Result

Row = TypeVar("Row")
Rows = Iterable[Row] | AsyncIterable[Row]
Built = PromptInput | Awaitable[PromptInput]


class BatchOptions(Options, total=False):
    """Keyword options of `map` and `chain`: those of `generate`, and the fields of `Settings`."""

    concurrency: int
    lookahead: int
    ordered: bool
    on_error: Literal["continue", "raise"]
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    concurrency: int = 64
    lookahead: int = 4096
    ordered: bool = True
    on_error: Literal["continue", "raise"] = "continue"
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name in ("concurrency", "lookahead"):
            value = getattr(self, name)
            self._require(name, type(value) is int and value > 0, "a whole number, at least 1")
        self._require("ordered", isinstance(self.ordered, bool), "True or False")
        self._require("on_error", self.on_error in ("continue", "raise"), '"continue" or "raise"')
        is_path = isinstance(self.checkpoint, str | os.PathLike | None) and self.checkpoint != ""
        self._require("checkpoint", is_path, "a path")
        self._require("progress", isinstance(self.progress, bool | None), "True, False or None")

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise ConfigError(f"`{name}` must be {expected} (got {getattr(self, name)!r:.80}).")


def split_options(given: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """Separate the run's own settings from the options of each request."""
    reject_unknown(given, BatchOptions.__annotations__, "option")
    rest = dict(given)
    own = {it.name: rest.pop(it.name) for it in fields(Settings) if it.name in rest}
    return Settings(**own), rest


@dataclass(frozen=True, kw_only=True)
class Call:
    """The client's side of a run: all that decides an answer, apart from the prompt."""

    generate: Callable[[PromptInput], Awaitable[Result[Any]]]
    schema: object
    options: Options
    """Merged with the client's defaults."""
    model: Callable[[], Mapping[str, Any]]
    """The model's name and arguments. A remote engine knows them only once it has started."""


@dataclass(frozen=True)
class Job:
    rows: Rows[Any]
    prompt: Callable[..., Built]
    call: Call
    settings: Settings
    chained: bool = False
    key: Callable[[Any], Hashable] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.rows, str | bytes) or not isinstance(
            self.rows, Iterable | AsyncIterable
        ):
            raise ConfigError(f"`rows` must be an iterable of rows (got {self.rows!r:.80}).")
        if self.key is not None:
            _check_function("key", self.key, ["row"])
        if inspect.iscoroutinefunction(self.key):  # Each coroutine would be a key of its own.
            raise ConfigError("`key` cannot be async. Work the key out in an async `rows`.")
        _check_function("prompt", self.prompt, ["row", "previous"] if self.chained else ["row"])


def _check_function(name: str, function: Any, parameters: list[str]) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except ValueError:  # Built-ins such as `str` have no signature.
        return
    except TypeError:
        shape = f"a function f({', '.join(parameters)})"
        raise ConfigError(f"`{name}` must be {shape} (got {function!r:.80}).") from None
