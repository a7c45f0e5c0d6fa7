"""Whether a chain's time per row and peak memory grow with the input. It needs no model.

uv run python -m tests.benchmarks.long_runs
"""

import tempfile
import time
from collections import deque
from pathlib import Path

from asyncsdk import Client
from asyncsdk.testing import ScriptedEngine
from tests.benchmarks.common import Contender, hardware, print_table

KEYS = 32
SIZES = (10_000, 100_000)


class Scripted:
    async def start(self):
        engine = ScriptedEngine(respond=lambda request: "x" * 200, token_size=200)
        engine.requests = deque(maxlen=0)  # Otherwise the engine would keep every request.
        self.client = await Client(engine).start()

    async def seconds(self, size, checkpointed):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            async for outcome in self.client.chain(
                range(size),
                lambda row, previous: f"{row} after {previous and previous.text}",
                key=lambda row: row % KEYS,
                checkpoint=Path(folder, "checkpoint") if checkpointed else None,
                progress=False,
            ):
                assert outcome.error is None
            return time.perf_counter() - began


def measure(size, checkpointed):
    with Contender(Scripted()) as subject:
        return subject.call("seconds", size, checkpointed) / size * 1e6, subject.peak_memory() / 1e6


def main():
    print(f"A scripted engine on {hardware()}\n")
    table = []
    for checkpointed in (False, True):
        figures = zip(*(measure(size, checkpointed) for size in SIZES), strict=True)
        for name, (small, large) in zip(("µs per row", "Peak MB"), figures, strict=True):
            label = f"{name}, with a checkpoint" if checkpointed else name
            table.append([label, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}"])
    print_table(["", *(f"{size:,} rows" for size in SIZES), "Ratio"], table)


if __name__ == "__main__":
    main()
