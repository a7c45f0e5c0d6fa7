"""Runs many rows at once, for `map` and `chain`, and keeps their results in a checkpoint.

`run` schedules a `job`, whose step may be any async function. `generation` is the step that asks
the model, and `outcomes` is the iterator that the caller reads.
"""

from asyncsdk.batch.api import chain_rows, check_checkpoint, map_rows
from asyncsdk.batch.generation import Generation, PromptOrAwaitable, RowCheck
from asyncsdk.batch.outcome import Outcome
from asyncsdk.batch.outcomes import Outcomes
from asyncsdk.batch.rows import Row, Rows
from asyncsdk.batch.settings import (
    DEFAULT_CONCURRENCY,
    DEFAULT_LOOKAHEAD,
    BatchOptions,
    ExtractOptions,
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
    "check_checkpoint",
    "map_rows",
    "split_options",
]
