"""Gets one prompt's result: from the checkpoint if it is there, and otherwise from the model."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from asyncsdk._threads import offload
from asyncsdk.batch.checkpoint import Checkpoint
from asyncsdk.batch.digests import row_digest, run_digest
from asyncsdk.batch.job import Job
from asyncsdk.errors import ConfigError, OutputError
from asyncsdk.prompts import PromptInput
from asyncsdk.result import Result
from asyncsdk.schemas.constraint import resolve

Answer = Callable[[int, PromptInput], Awaitable[tuple[Result[Any], bool]]]
"""Takes a row's index and prompt. Returns the result, and whether it was restored."""


@asynccontextmanager
async def answering(job: Job) -> AsyncIterator[Answer]:
    call = job.call
    constraint = None if call.schema is None else await resolve(call.schema)

    async def compute(index: int, prompt: PromptInput) -> tuple[Result[Any], bool]:
        return await call.generate(prompt), False

    if job.settings.checkpoint is None:
        yield compute
        return

    spec = constraint.spec if constraint else None
    try:
        shared = await offload(lambda: run_digest(call.model(), spec, call.options))
    except (OSError, TypeError) as error:
        raise ConfigError(f"This run cannot be described for a checkpoint: {error}") from error
    checkpoint = Checkpoint(job.settings.checkpoint)

    async def restore_or_compute(index: int, prompt: PromptInput) -> tuple[Result[Any], bool]:
        digest = row_digest(shared, prompt)
        if stored := await checkpoint.load(index, digest):
            with suppress(OutputError):  # A validator has become stricter since.
                value = await constraint.validate(stored.text) if constraint else stored.text
                return replace(stored, value=value), True
        result = await call.generate(prompt)
        await checkpoint.save(index, digest, result)
        return result, False

    async with checkpoint.opened():
        yield restore_or_compute
