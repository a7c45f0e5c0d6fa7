"""The set-ups that are compared. Each answers the same rows greedily, from the same examples."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from typing import NamedTuple

import httpx

from asyncsdk import Choice, Client, OutputError
from asyncsdk.bench.plain import PlainVllm
from asyncsdk.bench.timing import JSON_TOKENS, PROSE_TOKENS, time_rows
from tests.benchmarks.accuracy.setups import fields_of, structured_output, turns_for
from tests.benchmarks.speed import products
from tests.benchmarks.speed.workloads import rows_of
from tests.cpus import variables_for

SLOTS, SLOT_TOKENS = 16, 2048
HAS_GPU = bool(shutil.which("nvidia-smi"))


class Round(NamedTuple):
    seconds: float
    product_seconds: float
    texts: list[str]
    fields: list


class Subject:
    def __init__(self, options, **arguments):
        self.options = options
        self.arguments = arguments
        if HAS_GPU:
            self.arguments["gpu_memory_utilization"] = 0.8 / len(options.contenders)
        self.product_seconds = [0.0]

    async def choose(self, workload, count):
        self.rows = rows_of(workload, self.options.folder, count, tuning=self.options.tuning)

    async def round(self, count, load):
        """Answer the next `count` rows, with `load` of them at once."""
        rows, self.rows = self.rows[:count], self.rows[count:]

        def answer(row):
            return self.answer(row, JSON_TOKENS if row.task.schema else PROSE_TOKENS)

        before = self.product_seconds[0]
        seconds, texts = await time_rows(answer, rows, load)
        fields = [field for pair in zip(rows, texts, strict=True) for field in _scored(*pair)]
        return Round(seconds, float(self.product_seconds[0] - before), texts, fields)


def _scored(row, text):
    if row.task.schema is None:
        return []
    value = text if isinstance(row.task.schema, Choice) else None
    with suppress(ValueError):  # It is a label, or it was cut off.
        value = json.loads(text)
    return fields_of(row.task, 0, row.text, row.expected, value, {})


async def _earlier_turns(row):
    nearest = await row.examples.nearest(row.text, row.examples.k) if row.examples else []
    return turns_for(row.task, [row.examples.pairs[at] for at, _ in reversed(nearest)])


class Sdk(Subject):
    def __init__(self, options, *, evidence=False, quotes=False, salt=None, **arguments):
        super().__init__(options, **arguments)
        self.evidence, self.quotes, self.salt = evidence, quotes, salt

    async def start(self):
        with tempfile.NamedTemporaryFile(buffering=0) as counter:
            if not HAS_GPU:
                counter.write(bytes(8))
                os.environ[products.VARIABLE] = counter.name
                self.product_seconds = products.seconds()
                self.arguments["extra"] = {"worker_extension_cls": f"{products.__name__}.Timer"}
            self.client = await Client(self.options.model, hook=True, **self.arguments).start()

    async def answer(self, row, limit):
        schema = row.task.quoting_schema if self.quotes else row.task.schema
        options = {"system": row.task.system, "examples": row.examples, "evidence": self.evidence}
        options["cache_salt"] = self.salt
        options = {name: value for name, value in options.items() if value}
        try:
            result = await self.client.generate(
                row.text, schema=schema, temperature=0, max_tokens=limit, **options
            )
        except OutputError as error:
            return error.text
        return result.text


class SdkWithVnni(Sdk):
    async def start(self):
        assert self.options.cap, "This contender lifts a part of --cap."
        os.environ.update(variables_for("avx2-vnni"))
        await super().start()


class Plain(Subject):
    async def start(self):
        self.vllm = PlainVllm(self.options.model, **self.arguments)
        await self.vllm.start()

    async def answer(self, row, limit):
        structured, turns = structured_output(row.task.schema), await _earlier_turns(row)
        return await self.vllm.text(row.text, structured, turns, temperature=0, max_tokens=limit)


class LlamaCpp(Subject):
    async def start(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        program, weights = self.options.llama
        flags = {"--model": weights, "--host": "127.0.0.1", "--port": port, "--verbosity": 0}
        flags |= {"--threads": os.environ.get("OMP_NUM_THREADS", 1), "--parallel": SLOTS}
        flags["--ctx-size"] = SLOTS * SLOT_TOKENS
        words = [str(word) for flag in flags.items() for word in flag]
        server = subprocess.Popen([program, *words])  # noqa: ASYNC220
        self.http = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=None)
        while server.poll() is None:
            with suppress(httpx.TransportError):
                if (await self.http.get("/health")).is_success:
                    return
            await asyncio.sleep(0.1)
        raise RuntimeError(f"{program} ended with status {server.returncode}.")

    async def answer(self, row, limit):
        messages = [*await _earlier_turns(row), {"role": "user", "content": row.text}]
        body = {"messages": messages, "temperature": 0, "max_tokens": limit}
        match structured_output(row.task.schema):
            case {"choice": labels}:
                body["grammar"] = f"root ::= {' | '.join(map(json.dumps, labels))}"
            case {"json": schema}:
                body["response_format"] = {"type": "json_object", "schema": schema}
        response = await self.http.post("/v1/chat/completions", json=body)
        return response.raise_for_status().json()["choices"][0]["message"]["content"]


_LOOKUP = {"num_speculative_tokens": 8, "prompt_lookup_min": 2, "prompt_lookup_max": 4}

SUBJECTS = {
    "plain": (Plain, {}),
    "plain-ngram": (Plain, {"speculative_config": {"method": "ngram", **_LOOKUP}}),
    "llama.cpp": (LlamaCpp, {}),
    "asyncsdk": (Sdk, {}),
    "job": (Sdk, {"salt": "one job"}),  # As the rows of `map` are.
    "int8": (Sdk, {"quantization": "int8"}),
    "int8-vnni": (SdkWithVnni, {"quantization": "int8"}),
    "evidence": (Sdk, {"evidence": True}),
    "quotes": (Sdk, {"quotes": True}),
    "drafts": (Sdk, {"drafts": True}),
    "no-drafts": (Sdk, {"drafts": False}),
}
