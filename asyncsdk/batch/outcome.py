"""The result or the error of one row."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from asyncsdk.types import Result

Row_co = TypeVar("Row_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)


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
