"""Runs `extract` on the entity sentences, joined into one document."""

import time

from asyncsdk import Quote
from tests.benchmarks.accuracy.datasets import read
from tests.benchmarks.accuracy.scoring import share

KIND = "band"


def _names(row):
    return [entity for entity in row["entities"] if entity["type"] == KIND]


async def measure_extract(client, folder, rows, tuning, piece_size):
    """Return the size, the precision, the recall in all and in each third, and the seconds."""
    pool, test = read(folder, "entities.pool"), read(folder, "entities.test")[:rows]
    if tuning:
        pool, test = pool[rows or 24 :], pool[: rows or 24]
    with_names = [row for row in pool if _names(row)]
    shown = with_names[:3] + [row for row in pool if not _names(row)][:1]
    document, wanted = "", []
    for row in test:
        wanted += [(len(document) + at["start"], len(document) + at["end"]) for at in _names(row)]
        document += row["text"] + " "

    began = time.perf_counter()
    result = await client.extract(
        document,
        schema=Quote,
        system=f"List the {KIND}s that the text names.",
        examples=[(row["text"], [name["text"] for name in _names(row)]) for row in shown],
        piece_size=piece_size,
    )
    seconds = time.perf_counter() - began
    found = [evidence.span for evidence in result.evidence.values()]
    thirds = [[span for span in wanted if 3 * span[0] // len(document) == n] for n in range(3)]
    recalls = [share(found.__contains__, spans) for spans in (wanted, *thirds)]
    return len(document), share(wanted.__contains__, found), *recalls, seconds
