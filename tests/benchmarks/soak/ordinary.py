"""Everyday requests: sampled ones, cancelled ones, and ones with a plain mistake."""

import asyncio
import json
import re
import shutil
from types import NoneType
from typing import ClassVar, Literal

import jsonschema
from pydantic import BaseModel, Field

from asyncsdk import (
    Choice,
    ConfigError,
    Grammar,
    LoRA,
    Regex,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from tests.adapters import random_weights, save_adapter
from tests.benchmarks.soak.judge import expect
from tests.models import BACKENDS
from tests.own_engine.watching import ENDLESS

NOUNS = "lamp kettle bridge garden violin harbour ladder comet".split()


class Order(BaseModel):
    item: str = Field(max_length=12)
    count: int = Field(ge=1, le=9)
    size: Literal["S", "M", "L"]


def check_order(result):
    jsonschema.validate(json.loads(result.text), Order.model_json_schema())
    expect(result.value.model_dump() == json.loads(result.text), result.value)


class OrdinaryTraffic:
    """Each method is one kind of request. `KINDS` gives its weight and its expected error."""

    KINDS: ClassVar = {
        "text": (12, NoneType),
        "model": (10, (NoneType, TruncatedOutputError)),
        "pattern": (12, NoneType),
        "choice": (10, NoneType),
        "grammar": (4, NoneType),
        "new_schema": (12, NoneType),
        "items": (4, NoneType),
        "adapter": (6, NoneType),
        "cancel": (7, (NoneType, TruncatedOutputError)),
        "stop_reading": (4, NoneType),
        "timeout": (6, TimeoutError),
        "cut_off": (3, TruncatedOutputError),
        "bad_schema": (5, SchemaError),
        "bad_adapter": (3, RequestError),
        "bad_option": (1, ConfigError),
        "long_prompt": (1, RequestError),
    }

    def __init__(self, client, folder):
        self._client, self._folder = client, folder
        self._adapters = [
            save_adapter(folder / f"good-{seed}", random_weights(seed)) for seed in range(3)
        ]
        self._broken = [
            save_adapter(folder / "rank", random_weights(0, rank=64), rank=64),
            save_adapter(folder / "width", random_weights(0, hidden=64)),
            save_adapter(folder / "cut", random_weights(0)),
            folder / "missing",
        ]
        (folder / "cut" / "adapter_model.safetensors").write_bytes(b"cut off")

    def _ask(self, rng, **options):
        return self._client.generate(order_prompt(rng), **options)

    async def text(self, rng):
        limit = rng.randint(1, 12)
        result = await self._ask(rng, max_tokens=limit, top_k=rng.choice([None, 20]))
        expect(result.usage.completion_tokens <= limit, result.usage)

    async def model(self, rng):
        options = {"backend": rng.choice(BACKENDS[:2]), "max_tokens": rng.randint(22, 32)}
        check_order(await self._ask(rng, schema=Order, on_limit="close", **options))

    async def pattern(self, rng):
        result = await self._ask(
            rng, schema=Regex("[A-Z]{2}-[0-9]{3}"), backend=rng.choice(BACKENDS)
        )
        expect(re.fullmatch("[A-Z]{2}-[0-9]{3}", result.value), result.value)

    async def choice(self, rng):
        options = rng.sample(NOUNS, 3)
        result = await self._ask(rng, schema=Choice(options))
        expect(result.value in options, result.value)

    async def grammar(self, rng):
        grammar = Grammar('start: "(" DIGIT ("+" DIGIT)? ")"\nDIGIT: /[0-9]/')
        result = await self._ask(rng, schema=grammar)
        expect(re.fullmatch(r"\(\d(\+\d)?\)", result.value), result.value)

    async def new_schema(self, rng):
        """The value is unique, so an answer delivered to the wrong request would be detected."""
        mark = rng.getrandbits(24)
        fields = {"id": {"const": mark}, "ok": {"type": "boolean"}}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        value = (await self._ask(rng, schema=schema, show_schema=False)).value
        expect(value in ({"id": mark, "ok": True}, {"id": mark, "ok": False}), value)

    async def items(self, rng):
        options = {"schema": list[bool], "on_limit": "close", "max_tokens": 8}
        async with self._client.stream(order_prompt(rng), **options) as stream:
            items = [item async for item in stream.items()]
            expect(items == json.loads((await stream.result()).text), items)

    async def adapter(self, rng):
        folder = rng.choice(self._adapters)
        if rng.random() < 0.05:  # A new version, while the last may be in use.
            shutil.copy(folder / "adapter_config.json", self._folder / "config")
            (self._folder / "config").replace(folder / "adapter_config.json")
        result = await self._ask(rng, schema=bool, lora=LoRA(folder))
        expect(result.text == json.dumps(result.value), result.text)

    async def cancel(self, rng):
        call = asyncio.create_task(self._ask(rng, schema=Order, on_limit="close", max_tokens=32))
        await asyncio.wait([call], timeout=_random_delay(rng))
        call.cancel()
        await asyncio.wait([call])
        if not call.cancelled():
            check_order(call.result())

    async def stop_reading(self, rng):
        async for _ in self._client.stream(order_prompt(rng), **ENDLESS):
            if rng.random() < 0.5:
                break

    async def timeout(self, rng):
        await self._ask(rng, timeout=_random_delay(rng), **ENDLESS)

    async def cut_off(self, rng):
        await self._ask(rng, schema=Order, max_tokens=2)

    async def bad_schema(self, rng):
        size = rng.randint(2, 10**6)
        broken = [
            {"schema": {"type": "integer", "minimum": size, "maximum": 1}},
            {"schema": {"$ref": f"#/$defs/missing{size}"}},
            {"schema": {"type": "string", "pattern": f"({size}"}},
            {"schema": Grammar(f'start: "{size}"'), "backend": "outlines"},
        ]
        await self._ask(rng, **rng.choice(broken))

    async def bad_adapter(self, rng):
        await self._ask(rng, lora=LoRA(rng.choice(self._broken)))

    async def bad_option(self, rng):
        await self._ask(rng, extra={"stop_token_ids": "none"})

    async def long_prompt(self, rng):
        await self._client.generate("word " * rng.randint(600, 2000))


def order_prompt(rng):
    return f"Order {rng.randint(1, 9)} of the {rng.choice(NOUNS)}."


def _random_delay(rng):
    """A delay that may end before a request reaches the engine, or well into its output."""
    return 10 ** rng.uniform(-4, 0.3)
