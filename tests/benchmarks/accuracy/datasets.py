"""Reads the labelled files, and gives each set its instruction and schema."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, create_model

from asyncsdk import Choice, Quote


class Task(NamedTuple):
    """Rows that share a schema. A value is a dict with every field, or a label."""

    system: str
    schema: Any
    """With `str` for text."""
    quoting_schema: Any
    """With `Quote` for text that is copied."""
    pool: list[tuple[str, Any]]
    test: list[tuple[str, Any]]


def read(folder, name):
    lines = Path(folder, f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def _task(system, fields, pool, test):
    """In `fields`, `Quote` marks the text that is copied."""
    plain = {Quote: str, Quote | None: str | None}

    def pairs(rows):
        return [(row["text"], {name: row["slots"].get(name) for name in fields}) for row in rows]

    schemas = [
        create_model("Answer", __base__=BaseModel, **kinds)
        for kinds in ({name: plain.get(kind, kind) for name, kind in fields.items()}, fields)
    ]
    return Task(system, *schemas, pairs(pool), pairs(test))


def snips(folder, pool, test):
    """One task for each intent. Its fields are all the slots that the intent has in either file."""
    slots = defaultdict(dict)
    for row in read(folder, "snips.pool") + read(folder, "snips.test"):
        slots[row["intent"]].update(dict.fromkeys(row["slots"], Quote | None))
    return [
        _task(
            "Extract the details of the request.",
            fields,
            *([row for row in rows if row["intent"] == intent] for rows in (pool, test)),
        )
        for intent, fields in slots.items()
    ]


def weather(folder, pool, test):
    """More of one of SNIPS's intents, so that one schema has enough rows to train on."""
    rows = read(folder, "weather.pool")
    fields = {name: Quote | None for row in rows for name in row["slots"]}
    return [_task("Extract the details of the request.", fields, pool, test)]


def receipts(folder, pool, test):
    fields = dict.fromkeys(("company", "date", "address", "total"), Quote)
    task = _task("Read the receipt.", fields, pool, test)
    return [task._replace(pool=[pair for pair in task.pool if all(pair[1].values())])]


def e2e(folder, pool, test):
    foods = Literal["Chinese", "English", "Fast food", "French", "Indian", "Italian", "Japanese"]
    fields = {
        "name": Quote | None,
        "eatType": Literal["coffee shop", "pub", "restaurant"] | None,
        "food": foods | None,
        "area": Literal["city centre", "riverside"] | None,
        "familyFriendly": Literal["yes", "no"] | None,
        "near": Quote | None,
    }
    return [_task("Extract the details of the venue.", fields, pool, test)]


def banking77(folder, pool, test):
    labels = Choice(sorted({row["label"] for row in read(folder, "banking77.pool") + test}))
    pool, test = ([(row["text"], row["label"]) for row in rows] for rows in (pool, test))
    return [Task("Classify the customer's message.", labels, labels, pool, test)]


def intents(folder, pool, test):
    """SNIPS again, with each row's intent as its label."""
    labels = Choice(sorted({row["intent"] for row in read(folder, "snips.pool")}))
    pool, test = ([(row["text"], row["intent"]) for row in rows] for rows in (pool, test))
    return [Task("Classify the request.", labels, labels, pool, test)]


SETS = {make.__name__: make for make in (snips, weather, receipts, e2e, banking77, intents)}


def load(folder, name, rows=None, *, tuning=False):
    """Return a set's tasks, with its first `rows` to score. `tuning` takes those from the pool."""
    files = "snips" if name == "intents" else name
    pool, test = read(folder, f"{files}.pool"), read(folder, f"{files}.test")
    if tuning:
        rows = rows or len(pool) // 4
        pool, test = pool[rows:], pool
    return [task for task in SETS[name](folder, pool, test[:rows]) if task.test]
