"""The runs behind `second_release.checkpoint`, with what commit 62fc458 added to the first release.

That commit wrote the file, so never write it with later code. To add a run, check it out, and:

    PYTHONPATH=path/to/62fc458 python tests/batch/second_release_runs.py
"""

import asyncio
import re
from pathlib import Path

import PIL.Image
from pydantic import BaseModel

from asyncsdk import Choice, Client, Examples, Image, Quote
from asyncsdk.testing import ScriptedEngine

CHECKPOINT = Path(__file__).absolute().with_name("second_release.checkpoint")
LABELS = Choice(["billing", "bug"])
TICKETS = [("charged twice", "billing"), ("it crashes", "bug"), ("crashes on start", "bug")]
TEXT = "Acme billed 12.50, and it crashes"
DOCUMENT = "We met Ann. Then came Bob Lee.\nIt rained. Later Ann left with Cy. All went home."


class Bill(BaseModel):
    vendor: Quote
    total: float | None = None


def mapped(prompt=TEXT, **options):
    async def run(client, checkpoint):
        rows = client.map([prompt], lambda row: row, checkpoint=checkpoint, **options)
        return [outcome.result.value async for outcome in rows][0]  # noqa: RUF015

    return run


async def extracted(client, checkpoint):
    return (
        await client.extract(DOCUMENT, schema=Quote, piece_size=40, checkpoint=checkpoint)
    ).value


async def evaluated(client, checkpoint):
    pairs = [("a refund", "billing"), ("an error", "bug")]
    return (await client.evaluate(pairs, schema=LABELS, checkpoint=checkpoint)).accuracy


def names(request):
    return re.findall("Ann|Bob Lee|Cy", request.prompt.user_text())


BILL = Bill(vendor="Acme", total=12.5)
BILLS = [("Bolt billed 3", {"vendor": "Bolt", "total": 3})]
PICTURE = [Image(PIL.Image.new("RGB", (4, 4), "red")), "What is it?"]

# Each run, with the model's reply and the value that the run gives.
RUNS = {
    "choice": (mapped(schema=LABELS), "bug", "bug"),
    "choice with examples": (mapped(schema=LABELS, examples=TICKETS), "bug", "bug"),
    "choice with a pool": (mapped(schema=LABELS, examples=Examples(TICKETS, k=2)), "bug", "bug"),
    "scored": (mapped(schema=LABELS, evidence=True, examples=Examples(TICKETS)), "bug", "bug"),
    "quotes": (mapped(schema=Bill, evidence=True, examples=Examples(BILLS)), BILL, BILL),
    "closing": (mapped(schema=Bill, on_limit="close", temperature=0), BILL, BILL),
    "thinking": (mapped(thinking_budget=5, special_tokens="keep"), "Yes.", "Yes."),
    "image": (mapped(PICTURE, examples=[(PICTURE, "Red.")]), "Red.", "Red."),
    "extract": (extracted, names, ["Ann", "Bob Lee", "Ann", "Cy"]),
    "evaluate": (evaluated, "bug", 0.5),
}


async def _write_checkpoint():
    for run, reply, value in RUNS.values():
        engine = ScriptedEngine(respond=reply if callable(reply) else lambda _, it=reply: it)
        async with Client(engine) as client:
            assert await run(client, CHECKPOINT) == value
        assert engine.requests


if __name__ == "__main__":
    CHECKPOINT.unlink(missing_ok=True)
    asyncio.run(_write_checkpoint())
