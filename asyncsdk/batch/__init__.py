"""Runs many rows at once, for `map` and `chain`, and keeps their results in a checkpoint.

`api` makes a `Job`, and returns the iterator that the caller reads. `run` decides when each row
starts, and `answering` restores the row from the `checkpoint` or asks the model.
"""

from asyncsdk.batch.api import Outcomes, chain_rows, map_rows
from asyncsdk.batch.job import (
    DEFAULT_CONCURRENCY,
    DEFAULT_LOOKAHEAD,
    BatchOptions,
    ExtractOptions,
    Generation,
    Outcome,
    PromptOrAwaitable,
    Row,
    RowCheck,
    Rows,
    Settings,
    split_options,
)

__all__ = [
    "DEFAULT_CONCURRENCY",
    "DEFAULT_LOOKAHEAD",
    "BatchOptions",
    "ExtractOptions",
    "Generation",
    "Outcome",
    "Outcomes",
    "PromptOrAwaitable",
    "Row",
    "RowCheck",
    "Rows",
    "Settings",
    "chain_rows",
    "map_rows",
    "split_options",
]
