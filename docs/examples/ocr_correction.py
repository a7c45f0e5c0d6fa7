"""Corrects OCR errors in a CSV of text lines, with each line seeing the last one's correction.

The lines of one document form a chain, and the documents run side by side. Interrupt it and run
it again: it goes on from where it was. A small model needs an adapter to be good at this.
"""

import argparse
import asyncio
import csv
import json
import sys
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from asyncsdk import Client, LoRA, Result

PROMPT = """Corrija os erros de OCR da linha.

Antes: o comboio partiu de Lisboa
Depois: com grande atraso
Linha: «às 0ito horas da rnanhã e chegou a Coirnbra»
Correção: «às oito horas da manhã e chegou a Coimbra»

Antes: {before}
Depois: {after}
Linha: «{text}»
Correção: «"""


class Line(NamedTuple):
    document: int
    file: str
    text: str
    next_text: str


def lines_of(rows: Iterable[dict[str, str]]) -> Iterator[Line]:
    """A new document begins wherever the first 8 characters of the file name change."""
    pairs = pairwise([*rows, {"text": ""}])
    for document, (_, group) in enumerate(groupby(pairs, lambda pair: pair[0]["file"][:8])):
        for row, following in group:
            yield Line(document, row["file"], row["text"], following["text"])


def prompt_for(line: Line, previous: Result[str] | None) -> str | None:
    if not line.text.strip():  # Given nothing to correct, a model repeats what it has seen.
        return None
    before = previous.text.split()[-5:] if previous else []
    after = line.next_text.split()[:3]
    return PROMPT.format(before=" ".join(before), after=" ".join(after), text=line.text)


def check(line: Line, result: Result[str]) -> None:
    """Keep a bad correction out of the output, and out of the next line's prompt."""
    if result.finish_reason == "length":
        raise ValueError("the correction was cut off.")
    if SequenceMatcher(None, line.text, result.text, autojunk=False).ratio() < 0.8:
        raise ValueError("the correction is not like the line.")


async def correct(client: Client, lines: list[Line], adapter: str | None, checkpoint: str) -> int:
    """Print a JSON object for each line, and return how many failed."""
    failures = 0
    async for outcome in client.chain(
        lines,
        prompt_for,
        key=lambda line: line.document,
        check=check,
        checkpoint=checkpoint,
        lora=LoRA(adapter) if adapter else None,
        raw=True,
        stop=["»", "\n"],
        temperature=0,
        max_tokens=64,
    ):
        failures += outcome.error is not None
        record = {
            "file": outcome.row.file,
            "text": outcome.row.text,
            "result": outcome.result and outcome.result.text,
            "error": outcome.error and str(outcome.error),
        }
        print(json.dumps(record, ensure_ascii=False), flush=True)
    return failures


async def main(lines: list[Line], arguments: argparse.Namespace) -> int:
    async with Client(arguments.model, enable_lora=bool(arguments.adapter)) as client:
        return await correct(client, lines, arguments.adapter, arguments.checkpoint)


if __name__ == "__main__":
    sample = Path(__file__).with_name("ocr_lines.csv")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", nargs="?", default=sample, help="has the columns file and text")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--adapter", help="a LoRA adapter of rank 16 or less: a folder or hub id")
    parser.add_argument("--checkpoint", default="ocr_correction.checkpoint")
    arguments = parser.parse_args()
    with open(arguments.input, encoding="utf-8-sig", newline="") as file:
        lines = list(lines_of(csv.DictReader(file)))
    sys.exit(1 if asyncio.run(main(lines, arguments)) else 0)
