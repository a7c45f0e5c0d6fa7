"""The ways to answer a set's rows: the SDK's, and plain vLLM's."""

import asyncio
import json
import time
from contextlib import suppress
from typing import get_args

from asyncsdk import Choice, Client, Examples, LoRA, OutputError, Quote
from asyncsdk.bench.plain import PlainVllm
from asyncsdk.calls.examples import choose_examples
from asyncsdk.schemas.source import Source
from asyncsdk.tuning import tune
from tests.benchmarks.accuracy.datasets import load
from tests.benchmarks.accuracy.documents import measure_extract
from tests.benchmarks.accuracy.scoring import Field

MAX_TOKENS = 200


def fields_of(task, row, text, expected, actual, evidence):
    """`actual` is `None` for a failed row."""
    if isinstance(task.schema, Choice):
        return [Field(row, text, expected, actual, False, *_details(evidence.get("")))]
    kinds = task.quoting_schema.model_fields
    return [
        Field(
            row,
            text,
            expected[name],
            (actual or {}).get(name),
            kinds[name].rebuild_annotation() in (Quote, Quote | None),
            *_details(evidence.get(f"/{name}")),
        )
        for name in expected
    ]


def _details(evidence):
    return (evidence.probability, evidence.span) if evidence else ()


class Engine:
    async def score(self, setup, k, *loading):
        """Answer all rows at once. Return every field, and the seconds that it took."""
        folder, name, rows, tuning = loading
        jobs = []
        for task in load(folder, name, rows, tuning=tuning):
            answer = self.answerer(setup, task, k)
            jobs += [(task, answer, *pair) for pair in task.test]
        began = time.perf_counter()
        answers = await asyncio.gather(*(answer(text) for _, answer, text, _ in jobs))
        seconds = time.perf_counter() - began
        fields = []
        for row, (task, _, text, expected) in enumerate(jobs):
            fields += fields_of(task, row, text, expected, *answers[row])
        return fields, seconds


class Sdk(Engine):
    SETUPS = ("default", "sampled", "written", "schema hidden", "sentence", "quotes", "nearest")
    OTHER_SETUPS = ("vote", "tuned")

    def __init__(self, model, adapter=None, **arguments):
        self.model, self.arguments = model, arguments | {"enable_lora": adapter is not None}
        self.adapter = adapter

    async def start(self):
        self.client = await Client(self.model, **self.arguments).start()

    async def extract(self, setup, *arguments):
        return await measure_extract(self.client, setup, self.adapter, *arguments)

    def answerer(self, setup, task, k):
        options = {"system": task.system, "schema": task.schema, "evidence": True}
        options |= {"max_tokens": MAX_TOKENS, "on_limit": "close"}
        if setup == "sampled":
            options |= {"evidence": False, "temperature": 1}
        if setup == "written":  # A named backend writes a label token by token.
            options |= {"evidence": False, "backend": "llguidance"}
        if setup == "schema hidden":
            options["show_schema"] = False
        if setup == "sentence":
            options |= {"show_schema": False, "system": f"{task.system} {sentence_for(task)}"}
        if setup == "tuned":
            options |= {"system": None, "lora": self.adapter}
        if setup in ("quotes", "nearest", "tuned"):
            options["schema"] = task.quoting_schema
        if setup in ("nearest", "vote"):
            options["examples"] = Examples(quotable(task), k=k)

        async def generate(text):
            with suppress(OutputError):
                result = await self.client.generate(text, **options)
                return getattr(result.value, "__dict__", result.value), result.evidence
            return None, {}

        async def vote(text):
            """The neighbours' votes alone, as `classify` counts them."""
            chosen = await choose_examples(options["examples"], None, text, task.schema.options)
            return max(chosen.priors, key=chosen.priors.get), {}

        return vote if setup == "vote" else generate


class Plain(Engine, PlainVllm):
    SETUPS = ("plain", "plain, fixed examples")

    def answerer(self, setup, task, k):
        is_choice = isinstance(task.schema, Choice)
        turns = turns_for(task, task.pool[: 0 if setup == "plain" else k])
        structured = structured_output(task.schema)

        async def generate(text):
            outputs = self.outputs(text, structured, turns, temperature=0, max_tokens=MAX_TOKENS)
            written = "".join([output.text async for output in outputs])
            with suppress(ValueError):  # It was cut off.
                return written if is_choice else json.loads(written), {}
            return None, {}

        return generate


def sentence_for(task):
    """What a user would write in place of the shown schema."""
    if isinstance(task.schema, Choice):
        return f"Answer with one of: {', '.join(task.schema.options)}."
    fields = task.schema.model_fields
    may_be_null = any(type(None) in get_args(field.annotation) for field in fields.values())
    nulls = " Use null for what the text does not say." if may_be_null else ""
    return f"Answer in JSON with the keys {', '.join(fields)}.{nulls}"


def tuned_adapter(args, task, pairs, out):
    """Train with the default options, unless an earlier run has."""
    if not out.exists():
        began = time.perf_counter()
        asyncio.run(tune(args, pairs, schema=task.quoting_schema, system=task.system, out=out))
        print(f"Tuned on {len(pairs)} rows in {time.perf_counter() - began:.0f} s\n")
    return LoRA(out)


def turns_for(task, examples):
    """Return the turns that come before a row's text, for a set-up without the SDK."""
    turns = [{"role": "system", "content": task.system}] if task.system else []
    for text, value in examples:
        answer = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        turns += [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
    return turns


def structured_output(schema):
    if isinstance(schema, Choice):
        return {"choice": list(schema.options)}
    return schema and {"json": schema.model_json_schema()}


def quotable(task):
    """Leave out the pool's rows whose copied values are not in their own text."""

    def is_quotable(text, value):
        fields = fields_of(task, 0, text, value, None, {})
        copied = [field.expected for field in fields if field.is_copied and field.expected]
        return all(Source(text).holds(" ".join(quote.split())) for quote in copied)

    return [pair for pair in task.pool if is_quotable(*pair)]
