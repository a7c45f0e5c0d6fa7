"""The two sides of the simulation. Each answers the same receipts, in one of several variants."""

import json
import time
from typing import NamedTuple

import psutil

from asyncsdk import Client
from asyncsdk.bench.plain import PlainVllm
from asyncsdk.bench.timing import time_rows
from tests.benchmarks.accuracy.datasets import load
from tests.benchmarks.accuracy.setups import quotable, turns_for

VARIANTS = ("default", "quotes", "evidence", "closing", "tools")
ENGINE = {
    "distributed_executor_backend": "tests.benchmarks.gpu_pace.executor.PacedExecutor",
    "max_model_len": 2048,
    "max_num_seqs": 256,
    "max_num_batched_tokens": 8192,
    "enforce_eager": True,
}
MAX_TOKENS = 160
TOOL = "file_receipt"
CALL_START, CALL_END = f'<tool_call>\n{{"name": "{TOOL}", "arguments": ', "}\n</tool_call>"


class Round(NamedTuple):
    seconds: float
    host_seconds: float
    core_seconds: float


def receipts(folder):
    """Return the task, and the receipts whose labels can be quoted from their texts."""
    (task,) = load(folder, "receipts")
    pairs = quotable(task._replace(pool=[pair for pair in task.test if all(pair[1].values())]))
    return task, [(text, _single_spaced(value)) for text, value in pairs]


def _single_spaced(value):
    return {name: " ".join(quote.split()) for name, quote in value.items()}


def answers(pairs):
    """Return each receipt's answer as JSON, and then each as a tool call."""
    texts = [json.dumps(value, ensure_ascii=False) for _, value in pairs]
    return texts + [CALL_START + text + CALL_END for text in texts]


class Subject:
    def __init__(self, folder, model, **arguments):
        self.folder, self.model, self.arguments = folder, model, ENGINE | arguments
        self.sent = 0

    async def start(self):
        self.task, self.pairs = receipts(self.folder)
        self.schema = self.task.schema.model_json_schema()
        self.tools = [{"type": "function", "function": {"name": TOOL, "parameters": self.schema}}]
        await self.start_engine()

    async def round(self, variant, count, load):
        async def check(number):
            index = number % len(self.pairs)
            text, expected = self.pairs[index]
            seed = index + len(self.pairs) * (variant == "tools")
            # The number keeps a repeated receipt out of the prefix cache.
            value = await self.answer(variant, f"Receipt {number}\n{text}", seed)
            assert value == expected, (value, expected)

        before = _cpu_seconds()
        seconds, _ = await time_rows(check, range(self.sent, self.sent + count), load)
        self.sent += count
        return Round(seconds, *(b - a for a, b in zip(before, _cpu_seconds(), strict=True)))


def _cpu_seconds():
    children = psutil.Process().children(recursive=True)
    core = sum(sum(child.cpu_times()[:2]) for child in children)
    return time.process_time(), core


class Sdk(Subject):
    async def start_engine(self):
        self.client = await Client(self.model, hook=True, **self.arguments).start()

    async def answer(self, variant, text, seed):
        options = {"system": self.task.system, "seed": seed, "temperature": 0}
        options["max_tokens"] = MAX_TOKENS
        if variant == "tools":
            step = await self.client.step(text, tools=self.tools, **options)
            return step.tool_calls[0].arguments
        if variant == "evidence":
            options["evidence"] = True
        if variant == "closing":
            options["on_limit"] = "close"
        schema = self.task.quoting_schema if variant == "quotes" else self.task.schema
        return (await self.client.generate(text, schema=schema, **options)).value.model_dump()


class Plain(Subject):
    """It has no quotes and no closing. Its evidence is log-probabilities."""

    async def start_engine(self):
        self.vllm = PlainVllm(self.model, **self.arguments)
        await self.vllm.start()
        content = {"type": "json_schema", "json_schema": self.schema}
        call = {"begin": CALL_START, "content": content, "end": CALL_END}
        calls = {"type": "triggered_tags", "triggers": ["<tool_call>"], "tags": [call]}
        self.calls = json.dumps({"type": "structural_tag", "format": calls})

    async def answer(self, variant, text, seed):
        is_call = variant == "tools"
        written = await self.vllm.text(
            text,
            {"structural_tag": self.calls} if is_call else {"json": self.schema},
            turns_for(self.task, []),
            self.tools if is_call else None,
            temperature=0,
            max_tokens=MAX_TOKENS,
            seed=seed,
            logprobs=0 if variant == "evidence" else None,
        )
        return json.loads(written.removeprefix(CALL_START).removesuffix(CALL_END * is_call))


SUBJECTS = {"plain": (Plain, {}), "asyncsdk": (Sdk, {}), "drafts": (Sdk, {"drafts": True})}
