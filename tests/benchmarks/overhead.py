"""What embedding costs: plain-text throughput, stalls of the caller's loop, and import time.

uv run python -m tests.benchmarks.overhead
"""

import asyncio
import compileall
import subprocess
import sys
import time
import uuid
from pathlib import Path

from asyncsdk import Client, Regex
from asyncsdk.bench.plain import PlainVllm
from tests.benchmarks.common import (
    Contender,
    hardware,
    longest_stall,
    print_table,
    spread,
)
from tests.models import BACKENDS, LANGUAGES, SMALL

TOKENS = 48
ROUNDS = 5


class Measured:
    async def load(self, concurrency):
        """Tokens per second, and the longest stall meanwhile."""
        prompts = [f"Tell me story number {uuid.uuid4().int % 1000}." for _ in range(concurrency)]
        began = time.perf_counter()
        counts, stall = await longest_stall(asyncio.gather(*map(self.count_tokens, prompts)))
        return sum(counts) / (time.perf_counter() - began), stall


class Plain(Measured):
    async def start(self):
        self.vllm = PlainVllm(SMALL)
        await self.vllm.start()

    async def count_tokens(self, prompt):
        outputs = self.vllm.outputs(prompt, max_tokens=TOKENS, ignore_eos=True)
        return sum([len(output.token_ids) async for output in outputs])


class Sdk(Measured):
    async def start(self):
        self.client = await Client(SMALL).start()

    async def count_tokens(self, prompt):
        stream = self.client.stream(prompt, max_tokens=TOKENS, extra={"ignore_eos": True})
        return sum([len(delta.token_ids) async for delta in stream])

    async def first_token_ratios(self):
        """For each backend: time to first token with a cached pattern, relative to none."""
        prompt, schema = "Name a programming language.", Regex(LANGUAGES)
        ratios = {backend: [] for backend in BACKENDS}
        for backend in BACKENDS:
            await self.client.prepare(schema, backend=backend)
            for _ in range(21):
                free = await self.client.generate(prompt, max_tokens=1)
                constrained = await self.client.generate(prompt, schema=schema, backend=backend)
                ratio = constrained.first_token_seconds / free.first_token_seconds
                ratios[backend].append(ratio)
        return ratios


def import_seconds():
    compileall.compile_dir(Path(__file__).parents[2] / "asyncsdk", quiet=1)  # As an install does.
    code = "import time; t = time.perf_counter(); import asyncsdk; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main():
    print(f"{SMALL} on {hardware()}\n")
    rows = [["`import asyncsdk`, s", spread([import_seconds() for _ in range(ROUNDS)]), "", ""]]
    with Contender(Plain()) as plain, Contender(Sdk()) as sdk:
        stalls = {sdk: [], plain: []}
        for concurrency in (1, 32):
            rates = {sdk: [], plain: []}
            for _ in range(ROUNDS + 1):
                for contender in rates:
                    rate, stall = contender.call("load", concurrency)
                    rates[contender].append(rate)
                    stalls[contender].append(stall)
            ours, theirs = rates[sdk][1:], rates[plain][1:]  # The first round warms up.
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            name = f"Tokens/s, {concurrency} at once"
            rows.append([name, spread(ours, 0), spread(theirs, 0), spread(ratios)])
        worst = [f"{max(values) * 1000:.0f}" for values in stalls.values()]
        rows.append(["Longest stall while serving, ms", *worst, ""])
        for backend, ratios in sdk.call("first_token_ratios").items():
            rows.append([f"First token, pattern / none, {backend}", "", "", spread(ratios)])
    print_table(["", "asyncsdk", "plain vLLM", "Ratio"], rows)


if __name__ == "__main__":
    main()
