"""How long a start takes with warm caches, from before vLLM is imported to the first token."""

import time

from asyncsdk import Client
from asyncsdk.bench.plain import PlainVllm
from tests.benchmarks.common import (
    Contender,
    hardware,
    longest_stall,
    print_table,
    spread,
)
from tests.models import LARGER

ROUNDS = 3


class Timed:
    async def start(self):
        began = time.perf_counter()
        _, stall = await longest_stall(self.first_token())
        return time.perf_counter() - began, stall


class Plain(Timed):
    async def first_token(self):
        self.vllm = PlainVllm(LARGER)
        await self.vllm.start()
        return [output async for output in self.vllm.outputs("Hi", max_tokens=1)]


class Sdk(Timed):
    async def first_token(self):
        self.client = await Client(LARGER).start()
        return await self.client.generate("Hi", max_tokens=1)


def start_once(subject):
    with Contender(subject) as contender:
        return contender.started


def main():
    print(f"{LARGER} on {hardware()}\n")
    rounds = [(*start_once(Sdk()), *start_once(Plain())) for _ in range(ROUNDS)]
    ours, our_stalls, theirs, their_stalls = zip(*rounds, strict=True)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    rows = [
        ["Start, s", spread(ours, 1), spread(theirs, 1), spread(ratios)],
        ["Longest stall, s", spread(our_stalls), spread(their_stalls, 1), ""],
    ]
    print_table(["", "asyncsdk", "Plain vLLM", "Ratio"], rows)


if __name__ == "__main__":
    main()
