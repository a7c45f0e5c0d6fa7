"""Reads a run's input lazily, one row at a time."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sized
from typing import Any, TypeVar

from asyncsdk.errors import ConfigError

Row = TypeVar("Row")
Rows = Iterable[Row] | AsyncIterable[Row]


def check_rows(rows: object) -> None:
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable | AsyncIterable):
        raise ConfigError(f"`rows` must be an iterable of rows (got {rows!r:.80}).")


def count_rows(rows: Rows[Any]) -> int | None:
    return len(rows) if isinstance(rows, Sized) else None


async def read_rows(rows: Rows[Any]) -> AsyncGenerator[Any, None]:
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            yield row
    else:
        for row in _by_row(rows):
            yield row


def _by_row(rows: Any) -> Iterable[Any]:
    """Give a DataFrame as a dict for each row. Iterating over one would give its columns."""
    if hasattr(rows, "itertuples"):  # pandas
        names = list(rows.columns)
        tuples = rows.itertuples(index=False, name=None)
        return (dict(zip(names, cells, strict=True)) for cells in tuples)
    records: Iterable[Any] = rows.iter_rows(named=True) if _is_polars(rows) else rows
    return records


def _is_polars(rows: object) -> bool:
    return type(rows).__module__.startswith("polars.") and hasattr(rows, "iter_rows")
