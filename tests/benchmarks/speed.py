"""The SDK with its defaults beside plain vLLM: the same model, threads and user prompts.

    uv run python -m tests.benchmarks.speed --chart docs/speed.svg

Contenders take turns on each batch of prompts, and no prompt is sent twice. Decoding is greedy.
It runs unchanged on a GPU, where each contender gets a fifth of the memory.
"""

import argparse
import asyncio
import os
import random
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from asyncsdk import Client, EngineArgs, OutputError
from asyncsdk.engines.embedded import settings
from tests.benchmarks.chart import draw_bars
from tests.benchmarks.common import Contender, PlainVllm, hardware, print_table, spread
from tests.benchmarks.workloads import WORKLOADS
from tests.models import LARGER

JSON_TOKENS, PROSE_TOKENS = 160, 32
LOADS = (1, 16, 64)
ONE_BY_ONE = 2
"""How many requests a round has at a load of 1. At other loads it is one full wave."""


class Answer(NamedTuple):
    seconds: float
    first_token: float
    steps: int
    right: int
    fields: int


class Subject:
    def __init__(self, model):
        self.model = model

    async def round(self, workload, load, seed):
        rng = random.Random(f"{workload} {load} {seed}")
        tasks = [WORKLOADS[workload](rng) for _ in range(load if load > 1 else ONE_BY_ONE)]
        began = time.perf_counter()
        if load == 1:
            answers = [await self.answer(task) for task in tasks]
        else:
            answers = await asyncio.gather(*map(self.answer, tasks))
        return len(tasks) / (time.perf_counter() - began), answers

    async def answer(self, task):
        began, pieces, first = time.perf_counter(), [], None
        async for piece in self.pieces(task, JSON_TOKENS if task.schema else PROSE_TOKENS):
            first = first or time.perf_counter() - began
            pieces.append(piece)
        try:
            value = task.schema and task.schema.model_validate_json("".join(pieces)).model_dump()
        except ValueError:
            value = None
        return Answer(time.perf_counter() - began, first, len(pieces), *task.score(value))

    def memory(self):
        """Several engines have to share a GPU."""
        from vllm.platforms import current_platform

        return {} if current_platform.is_cpu() else {"gpu_memory_utilization": 0.2}


class Sdk(Subject):
    def arguments(self):
        return {}

    async def start(self):
        self.client = await Client(self.model, **self.arguments(), **self.memory()).start()

    async def pieces(self, task, limit):
        stream = self.client.stream(
            task.prompt, schema=task.schema, temperature=0, max_tokens=limit
        )
        try:
            async for delta in stream:
                yield delta.text
        except OutputError:
            pass  # It is scored like anyone else's broken text.


class SdkOnAnyRunner(Sdk):
    """What `drafts=True` sets up on a GPU."""

    def arguments(self):
        on_gpu = settings.vllm_arguments(EngineArgs(self.model, drafts=True), on_cpu=False)
        return {"speculative_config": on_gpu["speculative_config"]}


class Plain(Subject):
    def arguments(self):
        return {}

    async def start(self):
        self.vllm = PlainVllm(self.model, **self.arguments(), **self.memory())
        await self.vllm.start()

    async def pieces(self, task, limit):
        structured = task.schema and {"json": task.schema.model_json_schema()}
        outputs = self.vllm.outputs(task.prompt, structured, temperature=0, max_tokens=limit)
        async for output in outputs:
            yield output.text


class Tuned(Plain):
    def arguments(self):
        lookup = {"num_speculative_tokens": 8, "prompt_lookup_min": 2, "prompt_lookup_max": 4}
        return {
            "speculative_config": {"method": "ngram", **lookup},
            "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
        }


class OutlinesOverServer(Subject):
    async def start(self):
        import openai
        import outlines

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = [f"--gpu-memory-utilization={it}" for it in self.memory().values()]
        flags = flags or ["--enforce-eager", f"--kv-cache-memory-bytes={2**30}"]
        command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", *flags]
        server = subprocess.Popen(  # noqa: ASYNC220
            [*command, f"--model={self.model}", "--host=127.0.0.1", f"--port={port}"],
            env=os.environ | PlainVllm.ENVIRONMENT,
        )
        client = openai.AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        while server.poll() is None:
            try:
                await client.models.list()
                break
            except openai.APIConnectionError:
                await asyncio.sleep(0.5)
        self.outlines = outlines.from_vllm(client, self.model)

    async def pieces(self, task, limit):
        stream = self.outlines.stream(task.prompt, task.schema, temperature=0, max_tokens=limit)
        async for text in stream:
            if text:
                yield text


SUBJECTS = {
    "plain": Plain,
    "asyncsdk": Sdk,
    "tuned": Tuned,
    "outlines": OutlinesOverServer,
    "any-runner": SdkOnAnyRunner,
}


def measure(options):
    """For each workload, load and contender, its rounds. Also each contender's peak memory."""
    rounds = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(Contender(SUBJECTS[name](options.model)))
            for name in ("plain", *options.beside)
        }
        for workload in options.workloads:
            for contender in contenders.values():
                contender.call("round", workload, 2, "warm-up")
            for load, count, fewer in zip(LOADS, options.rounds, options.rival_rounds, strict=True):
                for seed in range(count):
                    for name, contender in contenders.items():
                        if seed < fewer or name in ("plain", "asyncsdk"):
                            outcome = contender.call("round", workload, load, seed)
                            rounds[workload, load][name].append(outcome)
                print(*rows_for(workload, load, rounds), sep="\n", file=sys.stderr)
        return rounds, {name: it.peak_memory() for name, it in contenders.items()}


def speedups(by_name, name):
    pairs = zip(by_name[name], by_name["plain"], strict=False)
    return [ours / theirs for (ours, _), (theirs, _) in pairs]


def rows_for(workload, load, rounds):
    rows = []
    for name, outcomes in rounds[workload, load].items():
        seconds, first, steps, _, _ = zip(*(it for _, got in outcomes for it in got), strict=True)
        rows.append(
            [
                workload,
                load,
                name,
                "" if name == "plain" else spread(speedups(rounds[workload, load], name)),
                f"{statistics.median(rate for rate, _ in outcomes):.2f}",
                f"{statistics.median(seconds):.2f}",
                f"{statistics.median(first):.2f}",
                f"{statistics.mean(steps):.1f}",
            ]
        )
    return rows


def share_right(workload, name, rounds):
    outcomes = [it for (which, _), got in rounds.items() if which == workload for it in got[name]]
    answers = [answer for _, got in outcomes for answer in got]
    fields = sum(it.fields for it in answers)
    return f"{sum(it.right for it in answers) / fields:.1%}" if fields else "n/a"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=LARGER)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--beside", nargs="+", choices=list(SUBJECTS)[1:], default=list(SUBJECTS)[1:]
    )
    for flag, whose in (("--rounds", "plain vLLM and the SDK"), ("--rival-rounds", "the others")):
        explanation = f"how many rounds {whose} run at each load"
        parser.add_argument(flag, nargs=len(LOADS), type=int, default=[3, 3, 3], help=explanation)
    parser.add_argument("--chart", type=Path, help="write the SDK's speed-ups to this SVG file")
    options = parser.parse_args()
    rounds, memory = measure(options)

    print(f"{options.model} on {hardware()}\n")
    figures = ["Speed over plain", "Requests/s", "Latency, s", "First token, s", "Steps"]
    rows = [row for key in list(rounds) for row in rows_for(*key, rounds)]
    print_table(["Workload", "Load", "Contender", *figures], rows)
    rows = [[it, *(share_right(it, name, rounds) for name in memory)] for it in options.workloads]
    rows.append(["Peak memory, GB", *(f"{size / 1e9:.1f}" for size in memory.values())])
    print_table(["Fields right", *memory], rows)
    if options.chart:
        bars = {
            key: statistics.median(speedups(got, "asyncsdk")) for key, got in rounds.items() if got
        }
        options.chart.write_text(draw_bars(bars))


if __name__ == "__main__":
    main()
