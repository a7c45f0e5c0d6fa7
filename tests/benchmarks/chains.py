"""32 chains of 4 dependent rows, against the row-by-row loop that people write on plain vLLM.

uv run python -m tests.benchmarks.chains [ROUNDS]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from asyncsdk import Client
from asyncsdk.bench.plain import PlainVllm
from tests.benchmarks.common import Contender, hardware, print_table, spread
from tests.models import SMALL

CHAINS, LENGTH, TOKENS = 32, 4, 16
WORDS = "the old ship left port at dawn with a cargo of salt wine cork and oil for north".split()


def rows_for(seed, *, adjacent=True, chains=CHAINS):
    """Each run has a seed of its own, so that none finds its lines in the prefix cache."""
    rng = random.Random(seed)
    places = [(chain, step) for chain in range(chains) for step in range(LENGTH)]
    places.sort(key=lambda place: place if adjacent else place[::-1])
    return [(chain, " ".join(rng.choices(WORDS, k=10))) for chain, _ in places]


def prompt_for(line, previous_text):
    return f"Correct the line.\nBefore: {' '.join(previous_text.split()[-5:])}\nLine: {line}"


class RowByRow:
    async def start(self):
        self.vllm = PlainVllm(SMALL)
        await self.vllm.start()

    async def seconds(self, rows):
        began, last = time.perf_counter(), {}
        for chain, line in rows:
            prompt = prompt_for(line, last.get(chain, ""))
            outputs = self.vllm.outputs(prompt, temperature=0, max_tokens=TOKENS, ignore_eos=True)
            last[chain] = "".join([output.text async for output in outputs])
        return time.perf_counter() - began


class Chained:
    async def start(self):
        self.client = await Client(SMALL).start()

    async def seconds(self, rows):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            async for outcome in self.client.chain(
                rows,
                lambda row, previous: prompt_for(row[1], previous.text if previous else ""),
                key=lambda row: row[0],
                checkpoint=Path(folder, "checkpoint"),
                progress=False,
                temperature=0,
                max_tokens=TOKENS,
                extra={"ignore_eos": True},
            ):
                assert outcome.result.usage.completion_tokens == TOKENS
            return time.perf_counter() - began


def main(rounds):
    print(f"{SMALL} on {hardware()}\n")
    loop, chained = [], {"interleaved": [], "adjacent": []}
    with Contender(RowByRow()) as plain, Contender(Chained()) as sdk:
        plain.call("seconds", rows_for("warm", chains=1))
        sdk.call("seconds", rows_for("warm", chains=4))
        for turn in range(rounds):
            loop.append(plain.call("seconds", rows_for(turn)))
            for order, times in chained.items():
                rows = rows_for(f"{order}{turn}", adjacent=order == "adjacent")
                times.append(sdk.call("seconds", rows))
            print(f"Seconds so far: {loop}, {chained}", file=sys.stderr)
    table = [["Plain vLLM, row by row", spread(loop, 1), ""]]
    for order, times in chained.items():
        ratios = [theirs / ours for theirs, ours in zip(loop, times, strict=True)]
        table.append([f"`chain`, {order} rows", spread(times, 1), spread(ratios, 1)])
    print_table(["", "Seconds", "Times as fast"], table)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
