"""How often real-world schemas give a valid value, here and in plain vLLM; the cache's memory.

    uv run python -m tests.benchmarks.schemas SCHEMAS.jsonl
    uv run python -m tests.benchmarks.schemas --memory

Each line of the file is an object with a "schema", as in JSONSchemaBench.
"""

import argparse
import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

import jsonschema
import psutil

from asyncsdk import AsyncSDKError, Client, SchemaError
from asyncsdk.bench.plain import PlainVllm
from tests.benchmarks.common import Contender, hardware, print_table
from tests.models import SMALL

PROMPT = "Write an example JSON document."
TOKENS = 384
AT_ONCE = 48


def is_valid(schema, text):
    """Validate with jsonschema alone, formats included, using none of the SDK's code."""
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        return draft(schema, format_checker=draft.FORMAT_CHECKER).is_valid(json.loads(text))
    except ValueError:
        return False


def judge(schema, text):
    if not is_valid(schema, text):
        return ["accepted", "invalid value returned"]
    return ["accepted", "valid value", *["empty"] * (json.loads(text) in ({}, [], "", None))]


class Subject:
    async def run(self, schemas):
        room = asyncio.Semaphore(AT_ONCE)

        async def one(seed, schema):
            async with room:
                return await self.outcome(seed, schema)

        outcomes = await asyncio.gather(*(one(*pair) for pair in enumerate(schemas)))
        return Counter(label for labels in outcomes for label in labels)


class Sdk(Subject):
    async def start(self):
        self.client = await Client(SMALL).start()

    async def outcome(self, seed, schema):
        options = {"max_tokens": TOKENS, "on_limit": "close", "show_schema": False, "seed": seed}
        try:
            result = await self.client.generate(PROMPT, schema=schema, **options)
        except AsyncSDKError as error:
            print(f"line {seed + 1}: {error!r:.300}", file=sys.stderr)
            return [] if isinstance(error, SchemaError) else ["accepted", "error raised"]
        return judge(schema, result.text) + ["closed early"] * result.closed_early


class Plain(Subject):
    async def start(self):
        self.vllm = PlainVllm(SMALL)
        await self.vllm.start()

    async def outcome(self, seed, schema):
        try:
            outputs = self.vllm.outputs(PROMPT, {"json": schema}, max_tokens=TOKENS, seed=seed)
            outputs = [output async for output in outputs]
        except Exception:
            return []
        if outputs[-1].finish_reason != "stop":
            return ["accepted", "cut off"] if outputs[-1].finish_reason == "length" else []
        return judge(schema, "".join(output.text for output in outputs))


def compare(path, names):
    schemas = [json.loads(line)["schema"] for line in path.read_text().splitlines()]
    counts = {}
    for name in names:
        with Contender({"asyncsdk": Sdk, "plain": Plain}[name]()) as contender:
            counts[name] = contender.call("run", schemas)
        print(name, counts[name], file=sys.stderr)
    labels = ["accepted", "valid value", "closed early", "empty"]
    labels += ["error raised", "cut off", "invalid value returned"]
    rows = [
        [
            label,
            *(f"{count[label]} ({count[label] / len(schemas):.1%})" for count in counts.values()),
        ]
        for label in labels
    ]
    print_table([f"Of {len(schemas)} schemas", *counts], rows)


async def watch_memory():
    rows = []
    async with Client(SMALL) as client:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        for batch in range(250):
            numbers = range(batch * 20, batch * 20 + 20)
            schemas = [{"properties": {f"field{n}": {"type": "string"}}} for n in numbers]
            options = {"raw": True, "max_tokens": 2, "on_limit": "close"}
            calls = (client.generate("A", schema=schema, **options) for schema in schemas)
            await asyncio.gather(*calls)
            if numbers.stop % 1000 == 0:
                size = sum(process.memory_info().rss for process in family)
                rows.append([numbers.stop, (await client.stats()).cache_size, f"{size / 1e6:.0f}"])
    print_table(["Distinct schemas", "Cached", "Resident memory, MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--only", choices=["asyncsdk", "plain"])
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    print(f"{SMALL} on {hardware()}\n")
    if options.file:
        compare(options.file, [options.only] if options.only else ["asyncsdk", "plain"])
    if options.memory:
        asyncio.run(watch_memory())
