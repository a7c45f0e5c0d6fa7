"""Times one set-up on every workload. Each set-up has its own process, and the device to itself."""

import asyncio
import os
import platform
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from itertools import product
from random import Random
from statistics import fmean
from typing import NamedTuple, TypeVar

from asyncsdk.bench.plain import PlainVllm
from asyncsdk.bench.workloads import WORKLOADS, Row
from asyncsdk.client import Client
from asyncsdk.engines import settings
from asyncsdk.engines.args import EngineArgs
from asyncsdk.errors import OutputError
from asyncsdk.support.separate_process import Reply, replies_of

R = TypeVar("R")
T = TypeVar("T")

PLAIN = "Plain vLLM"
JSON_TOKENS, PROSE_TOKENS = 160, 32
LEAST_ROWS = 4
"""The size of a round at a lower load."""

_Answer = Callable[[Row], Awaitable[str]]
_Start = Callable[[EngineArgs], AbstractAsyncContextManager[_Answer]]


class Round(NamedTuple):
    device: str
    workload: str
    load: int
    seconds: float
    texts: list[str]
    share_right: float | None


async def rounds_of(
    name: str, args: EngineArgs, loads: Sequence[int], count: int
) -> AsyncGenerator[Round, None]:
    """Yield `count` rounds for each workload and load. All set-ups get the same rows."""
    work = partial(_in_child, _plain if name == PLAIN else _sdk, args, loads, count)
    async with aclosing(replies_of(work, name)) as replies:
        async for reply in replies:
            yield Round(*reply)


def _in_child(
    start: _Start, args: EngineArgs, loads: Sequence[int], count: int, reply: Reply
) -> None:
    async def run() -> None:
        random = Random(0)
        async with start(args) as answer:
            device = _device()
            for (workload, new_row), load in product(WORKLOADS.items(), loads):
                await time_rows(answer, [new_row(random) for _ in range(load)], load)  # Warm up.
                for _ in range(count):
                    rows = [new_row(random) for _ in range(max(load, LEAST_ROWS))]
                    seconds, texts = await time_rows(answer, rows, load)
                    share_right = None
                    if rows[0].expected:
                        share_right = fmean(map(Row.share_right, rows, texts))
                    reply(Round(device, workload, load, seconds, texts, share_right))

    asyncio.run(run())


async def time_rows(
    answer: Callable[[R], Awaitable[T]], rows: Iterable[R], load: int
) -> tuple[float, list[T]]:
    """Answer the rows, `load` of them at once. Return the seconds that it took, and the answers."""
    slots = asyncio.Semaphore(load)

    async def in_turn(row: R) -> T:
        async with slots:
            return await answer(row)

    began = time.perf_counter()
    answers = await asyncio.gather(*map(in_turn, rows))
    return time.perf_counter() - began, answers


def _token_limit(row: Row) -> int:
    return JSON_TOKENS if row.expected else PROSE_TOKENS


@asynccontextmanager
async def _sdk(args: EngineArgs) -> AsyncIterator[_Answer]:
    async def answer(row: Row) -> str:
        schema = type(row.expected) if row.expected else None
        try:
            result = await client.generate(row.prompt, schema=schema, max_tokens=_token_limit(row))
        except OutputError as error:
            return error.text
        return result.text

    async with Client(args, defaults={"temperature": 0, "thinking": False}) as client:
        yield answer


@asynccontextmanager
async def _plain(args: EngineArgs) -> AsyncIterator[_Answer]:
    async def answer(row: Row) -> str:
        structured = {"json": row.expected.model_json_schema()} if row.expected else None
        return await vllm.text(row.prompt, structured, temperature=0, max_tokens=_token_limit(row))

    arguments = settings.given_arguments(args)
    if arguments["dtype"] == "auto":
        del arguments["dtype"]
    if args.quantization == "int8":  # Only the SDK has it.
        del arguments["quantization"]
    await (vllm := PlainVllm(**arguments)).start()
    try:
        yield answer
    finally:
        vllm.engine.shutdown()


def _device() -> str:
    from vllm.platforms import current_platform

    if not current_platform.is_cpu():
        return str(current_platform.get_device_name())
    import torch

    cpu = torch.cpu.get_capabilities()
    found = [name for name in ("avx2", "avx512_f", "avx512_bf16", "amx_tile") if cpu.get(name)]
    return ", ".join([cpu.get("cpu_name", platform.machine()), f"{os.cpu_count()} cores", *found])
