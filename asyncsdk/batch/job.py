"""A job: its rows, its settings, how the client answers a row, and each row's outcome."""

import os
from collections.abc import AsyncIterable, Awaitable, Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from asyncsdk.schemas.constraint import Constraint
from asyncsdk.support.checks import config_error, reject_unknown
from asyncsdk.types import Options, PromptInput, Result
from asyncsdk.types.result import Check

Row = TypeVar("Row")
Row_co = TypeVar("Row_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)

Rows = Iterable[Row] | AsyncIterable[Row]
PromptOrAwaitable = PromptInput | Awaitable[PromptInput | None] | None
"""`None` skips the row."""
RowCheck = Callable[[Any, Result[Any]], object]

DEFAULT_CONCURRENCY = 64
DEFAULT_LOOKAHEAD = 4096

# With a length limit, a plain `str` field would refuse a file name that is not valid UTF-8.
_Path = Annotated[InstanceOf[str], Field(min_length=1)] | InstanceOf[os.PathLike[str]]


class BatchOptions(Options, total=False):
    """Keyword options of `map` and `chain`: those of `generate`, and the fields of `Settings`."""

    concurrency: int
    lookahead: int
    ordered: bool
    on_error: Literal["continue", "raise"]
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class ExtractOptions(Options, total=False):
    """Keyword options of `extract`."""

    piece_size: int
    second_look: bool | None
    concurrency: int
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None


class Settings(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    concurrency: Annotated[int, Field(ge=1)] = DEFAULT_CONCURRENCY
    lookahead: Annotated[int, Field(ge=1)] = DEFAULT_LOOKAHEAD
    ordered: bool = True
    on_error: Literal["continue", "raise"] = "continue"
    checkpoint: _Path | None = None
    progress: bool | None = None


def split_options(
    given: Mapping[str, Any], *, max_concurrency: int
) -> tuple[Settings, dict[str, Any]]:
    """Return the run's checked settings, and the remaining options, which are for its requests."""
    reject_unknown(given, BatchOptions.__annotations__, "option")
    try:
        settings = Settings(**given)  # It ignores the names that are not its fields.
    except ValidationError as error:
        raise config_error(error, "option") from None
    options = {name: value for name, value in given.items() if name not in Settings.model_fields}
    concurrency = min(settings.concurrency, max_concurrency)
    return settings.model_copy(update={"concurrency": concurrency}), options


class RowCall(Protocol):
    """What a run uses of a `Call`."""

    @property
    def has_images(self) -> bool: ...
    async def drain(self, check: Check | None) -> Result[Any]: ...
    async def examples_shown(self) -> list[object]: ...
    async def restore(self, stored: Result[str]) -> Result[Any]: ...


@dataclass(frozen=True, kw_only=True)
class Generation:
    """How the client answers a run's prompts, and everything else that a result depends on."""

    call: Callable[[PromptInput, Options], RowCall]
    check_task: Callable[[Constraint | None, Options], Awaitable[None]]
    """Raises if the examples or the labels would fail every row."""
    schema: object
    options: Options
    """Already merged with the client's defaults."""
    model_identity: Callable[[], Mapping[str, Any]]
    """The model's name and arguments. A remote engine knows them only once it has started."""
    check: RowCheck | None = None
    """The caller's test of each row's result."""


@dataclass(frozen=True)
class Job:
    rows: Rows[Any]
    prompt: Callable[[Any, Result[Any] | None], PromptOrAwaitable]
    """Takes a row, and the last good result of its chain."""
    key: Callable[[Any], Hashable] | None
    """Rows with equal keys form a chain, and run in order. Without it, rows are independent."""
    generation: Generation
    settings: Settings


@dataclass(frozen=True)
class Outcome(Generic[Row_co, T_co]):
    """One row of `map` or `chain`, with its result or its error. A skipped row has neither.

    A row's error is kept here, and is raised only under `on_error="raise"`. An error that would
    fail every row, such as `EngineDeadError`, is raised by the run and gives no outcome.

    Args:
        index: The row's position in the input, from 0.
        row: The row, as the input gave it.
        result: The validated answer, or `None` if the row failed or was skipped.
        error: Why the row failed, or `None`.
        restored: Whether the result came from the checkpoint.

    Example:
        async for outcome in client.map(reviews, lambda review: f"Summarise: {review}"):
            print(outcome.index, outcome.error or outcome.result.value)
    """

    index: int
    row: Row_co
    result: Result[T_co] | None = None
    error: Exception | None = None
    restored: bool = field(default=False, kw_only=True)
