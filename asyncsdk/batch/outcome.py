"""What became of one row."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from asyncsdk.result import Result

Row_co = TypeVar("Row_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Outcome(Generic[Row_co, T_co]):
    """A row, its place in the input from 0, and either its `result` or its `error`."""

    index: int
    row: Row_co
    result: Result[T_co] | None = None
    error: Exception | None = None
    restored: bool = field(default=False, kw_only=True)
    """Whether the result came from the checkpoint."""
