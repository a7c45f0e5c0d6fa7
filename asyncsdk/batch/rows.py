"""Reads any kind of input lazily, one row at a time."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sized
from typing import Any

from asyncsdk.batch.job import Rows


def count(rows: Rows[Any]) -> int | None:
    return len(rows) if isinstance(rows, Sized) else None


async def read(rows: Rows[Any]) -> AsyncGenerator[Any, None]:
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            yield row
    else:
        for row in _records(rows):
            yield row


def _records(rows: Any) -> Iterable[Any]:
    """Iterating over a DataFrame would give its columns. We want a dict for each row."""
    if hasattr(rows, "itertuples"):  # pandas
        names = list(rows.columns)
        cells = rows.itertuples(index=False, name=None)
        return (dict(zip(names, row, strict=True)) for row in cells)
    records: Iterable[Any] = rows.iter_rows(named=True) if _is_polars(rows) else rows
    return records


def _is_polars(rows: object) -> bool:
    return type(rows).__module__.startswith("polars.") and hasattr(rows, "iter_rows")
