"""The rows that are timed: labelled text that people wrote."""

import random
from typing import Any, NamedTuple

from asyncsdk import Examples
from tests.benchmarks.accuracy.datasets import Task, load
from tests.benchmarks.accuracy.setups import quotable

WORKLOADS = {
    "short": "e2e",
    "receipts": "receipts",
    "examples": "snips",
    "classification": "banking77",
    "replies": "snips",
}
WITH_EXAMPLES = ("examples", "classification")
PROSE = Task(None, None, None, [], [])


class Row(NamedTuple):
    task: Task
    text: str
    expected: Any
    examples: Examples | None = None


def rows_of(workload, folder, count, *, tuning):
    """Return `count` different rows, the same ones each time."""
    rows = []
    for task in load(folder, WORKLOADS[workload], count, tuning=tuning):
        examples = Examples(quotable(task)) if workload in WITH_EXAMPLES else None
        asked = PROSE if workload == "replies" else task
        rows += [Row(asked, *pair, examples) for pair in task.test]
    if len(rows) < count:
        raise ValueError(f"These rounds need {count} rows, and {workload} has {len(rows)}.")
    return random.Random(0).sample(rows, count)
