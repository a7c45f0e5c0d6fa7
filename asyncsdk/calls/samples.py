"""Several independent answers to one prompt."""

from typing import Any

import anyio

from asyncsdk.calls.call import Call
from asyncsdk.engines.host import EngineHost
from asyncsdk.types import Options, Prompt, Result


async def draw_samples(
    host: EngineHost, prompt: Prompt, schema: object, options: Options, count: int
) -> list[Result[Any]]:
    """Run `count` calls at once. The prefix cache gives them one prefill, as for vLLM's own `n`."""
    salt = host.salts.choose(options, prompt)
    results: dict[int, Result[Any]] = {}

    async def draw(index: int) -> None:
        own = options.copy()
        if (seed := own.get("seed")) is not None:
            own["seed"] = (seed + index) % 2**63
        results[index] = await Call[Any](host, prompt, schema, own, salt=salt, samples=True).drain()

    try:
        async with anyio.create_task_group() as group:
            for index in range(count):
                group.start_soon(draw, index)
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__
    return [results[index] for index in range(count)]
