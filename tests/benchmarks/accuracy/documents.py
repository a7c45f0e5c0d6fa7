"""Runs `extract` on the entity sentences, joined into one document."""

import time

from asyncsdk import Quote
from tests.benchmarks.accuracy.datasets import Task, read
from tests.benchmarks.accuracy.scoring import share

KIND = "band"


def _names(row):
    return [entity for entity in row["entities"] if entity["type"] == KIND]


def _split(folder, rows, tuning):
    pool, test = read(folder, "entities.pool"), read(folder, "entities.test")[:rows]
    return (pool[rows or 24 :], pool[: rows or 24]) if tuning else (pool, test)


def listing_task(folder, rows=None, *, tuning=False):
    """The pool's sentences, each with the list of its names."""
    pool, _ = _split(folder, rows, tuning)
    pairs = [(row["text"], [name["text"] for name in _names(row)]) for row in pool]
    return Task(f"List the {KIND}s that the text names.", list[str], list[Quote], pairs, [])


async def measure_extract(client, setup, adapter, folder, rows, tuning, piece_size):
    """Return the size, the precision, the recall in all and in each third, and the seconds."""
    task, (_, test) = listing_task(folder, rows, tuning=tuning), _split(folder, rows, tuning)
    with_names, without = ([x for x in task.pool if bool(x[1]) == has] for has in (True, False))
    shown = {"system": task.system, "examples": with_names[:3] + without[:1]}
    options = {
        "default": shown,
        "one look": shown | {"second_look": False},
        "tuned": {"lora": adapter},
    }[setup]
    document, wanted = "", []
    for row in test:
        wanted += [(len(document) + at["start"], len(document) + at["end"]) for at in _names(row)]
        document += row["text"] + " "

    began = time.perf_counter()
    result = await client.extract(document, schema=Quote, piece_size=piece_size, **options)
    seconds = time.perf_counter() - began
    found = [evidence.span for evidence in result.evidence.values()]
    thirds = [[span for span in wanted if 3 * span[0] // len(document) == n] for n in range(3)]
    recalls = [share(found.__contains__, spans) for spans in (wanted, *thirds)]
    return len(document), share(wanted.__contains__, found), *recalls, seconds
