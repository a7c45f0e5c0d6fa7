"""A long run of mixed requests, good and bad, and then the death of the engine under load.

Each value is judged here, apart from the SDK's own validation. The exit status is 1 for a wrong
value, an unexpected error, a hang, a request left in flight, or memory that grows.
"""

import argparse
import asyncio
import json
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal

import jsonschema
import psutil
from pydantic import BaseModel, Field

from asyncsdk import (
    Choice,
    Client,
    ConfigError,
    EngineDeadError,
    Grammar,
    LoRA,
    Regex,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from tests.adapters import random_weights, save_adapter
from tests.benchmarks.common import hardware, print_table
from tests.models import BACKENDS, SMALL
from tests.process.watching import ENDLESS, engine_processes

HANG_SECONDS = 120
MOST_GROWTH = 0.05
NOUNS = "lamp kettle bridge garden violin harbour ladder comet".split()


class Order(BaseModel):
    item: str = Field(max_length=12)
    count: int = Field(ge=1, le=9)
    size: Literal["S", "M", "L"]


class WrongValueError(Exception):
    pass


def expect(condition, value):
    if not condition:
        raise WrongValueError(repr(value))


def check_order(result):
    jsonschema.validate(json.loads(result.text), Order.model_json_schema())
    expect(result.value.model_dump() == json.loads(result.text), result.value)


class Traffic:
    """Each method is one kind of request. `KINDS` gives its weight, and how it may end."""

    def __init__(self, client, folder):
        self._client, self._folder = client, folder
        self._adapters = [
            save_adapter(folder / f"good-{it}", random_weights(it)) for it in range(3)
        ]
        self._broken = [
            save_adapter(folder / "rank", random_weights(0, rank=64), rank=64),
            save_adapter(folder / "width", random_weights(0, hidden=64)),
            save_adapter(folder / "cut", random_weights(0)),
            folder / "missing",
        ]
        (folder / "cut" / "adapter_model.safetensors").write_bytes(b"cut off")

    def _ask(self, rng, **options):
        return self._client.generate(_prompt(rng), **options)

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
        """No other request has this value, so an answer that went astray would show."""
        mark = rng.getrandbits(24)
        fields = {"id": {"const": mark}, "ok": {"type": "boolean"}}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        value = (await self._ask(rng, schema=schema, show_schema=False)).value
        expect(value in ({"id": mark, "ok": True}, {"id": mark, "ok": False}), value)

    async def items(self, rng):
        options = {"schema": list[bool], "on_limit": "close", "max_tokens": 8}
        async with self._client.stream(_prompt(rng), **options) as stream:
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
        await asyncio.wait([call], timeout=_moment(rng))
        call.cancel()
        await asyncio.wait([call])
        if not call.cancelled():
            check_order(call.result())

    async def stop_reading(self, rng):
        async for _ in self._client.stream(_prompt(rng), **ENDLESS):
            if rng.random() < 0.5:
                break

    async def timeout(self, rng):
        await self._ask(rng, timeout=_moment(rng), **ENDLESS)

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


KINDS = {
    "text": (12, None),
    "model": (10, None),
    "pattern": (12, None),
    "choice": (10, None),
    "grammar": (4, None),
    "new_schema": (12, None),
    "items": (4, None),
    "adapter": (6, None),
    "cancel": (7, None),
    "stop_reading": (4, None),
    "timeout": (6, TimeoutError),
    "cut_off": (3, TruncatedOutputError),
    "bad_schema": (5, SchemaError),
    "bad_adapter": (3, RequestError),
    "bad_option": (1, ConfigError),
    "long_prompt": (1, RequestError),
}


def _prompt(rng):
    return f"Order {rng.randint(1, 9)} of the {rng.choice(NOUNS)}."


def _moment(rng):
    """From before a request reaches the engine, to well into its output."""
    return 10 ** rng.uniform(-4, 0.3)


async def attempt(traffic, number):
    """Return the kind of this request, and what went wrong with it, if anything."""
    rng = random.Random(number)
    (kind,) = rng.choices(list(KINDS), [weight for weight, _ in KINDS.values()])
    expected = KINDS[kind][1]
    call = asyncio.create_task(getattr(traffic, kind)(rng))
    await asyncio.wait([call], timeout=HANG_SECONDS)
    if not call.done():
        call.cancel()
        return kind, "hang"
    error = call.exception()
    return kind, None if isinstance(error, expected or type(None)) else f"got {error!r:.300}"


def footprint():
    """Resident megabytes of the host and of the engine, and the descriptors and threads of both."""
    host, engine = psutil.Process(), engine_processes()
    return (
        host.memory_info().rss >> 20,
        sum(it.memory_info().rss for it in engine) >> 20,
        sum(it.num_fds() for it in (host, *engine)),
        sum(it.num_threads() for it in (host, *engine)),
    )


async def soak(traffic, requests, concurrency):
    numbers = iter(range(requests))
    counts, faults, samples, readings = Counter(), [], {}, []

    async def work():
        for number in numbers:
            kind, fault = await attempt(traffic, number)
            counts[kind] += 1
            if fault:
                faults.append(f"request {number} ({kind}): {fault}")
                print(faults[-1], file=sys.stderr)
            if counts.total() % max(1, requests // 20) == 0:
                readings.append(footprint())
                columns = list(zip(*readings, strict=True))
                means = [round(statistics.mean(it)) for it in columns]
                samples[counts.total()] = (*means, max(columns[1]))
                readings.clear()
                print(counts.total(), *samples[counts.total()], len(faults), file=sys.stderr)

    async def watch():
        """The engine's heap is trimmed now and then, so one reading would be a matter of luck."""
        while True:
            readings.append(footprint())
            await asyncio.sleep(1)

    watching = asyncio.create_task(watch())
    await asyncio.gather(*(work() for _ in range(concurrency)))
    watching.cancel()
    return counts, faults, samples


async def seconds_to_learn_of_death(client, calls):
    """From SIGKILL until the last waiting call has its error."""

    async def wait():
        with suppress(EngineDeadError):
            await client.generate("Go on.", **ENDLESS)
            raise AssertionError("The request outran the kill.")
        return time.monotonic()

    waiting = asyncio.gather(*(wait() for _ in range(calls)))
    await asyncio.sleep(3)
    killed = time.monotonic()
    engine_processes()[0].kill()
    return max(await asyncio.wait_for(waiting, HANG_SECONDS)) - killed


async def main(requests, concurrency):
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        async with Client(SMALL, max_model_len=512, enable_lora=True, max_loras=2) as client:
            began = time.monotonic()
            counts, faults, samples = await soak(
                Traffic(client, Path(folder)), requests, concurrency
            )
            minutes = (time.monotonic() - began) / 60
            in_flight = (await client.stats()).in_flight
            death = await seconds_to_learn_of_death(client, 200)

    print_table(["Kind", "Requests"], counts.most_common())
    header = ["Requests", "Host, MB", "Engine, MB", "Descriptors", "Threads", "Engine peak, MB"]
    print_table(header, [(done, *sample) for done, sample in samples.items()])
    later = [sample for done, sample in samples.items() if done >= requests / 2]
    host, engine = (max(it) / min(it) - 1 for it in list(zip(*later, strict=True))[:2])
    print(*faults[:50], sep="\n")
    print(f"{requests} requests in {minutes:.1f} min: {len(faults)} faults, {in_flight} in flight.")
    print(f"Range of memory over the second half: host {host:.1%}, engine {engine:.1%}.")
    print(f"200 calls had their EngineDeadError {death:.2f} s after the kill.")
    return bool(faults or in_flight or max(host, engine) > MOST_GROWTH)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--concurrency", type=int, default=64)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
