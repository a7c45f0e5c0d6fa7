"""Answers one row: builds its prompt, and then restores its result or asks the model."""

import inspect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncsdk.batch.digests import row_digest, run_digest
from asyncsdk.batch.job import Job, Outcome, RowCheck
from asyncsdk.errors import ConfigError, InvalidOutputError, OutputError
from asyncsdk.schemas.constraint import resolve
from asyncsdk.support.threads import offload, offload_native
from asyncsdk.types import Result

if TYPE_CHECKING:
    from asyncsdk.batch.checkpoint import AsyncCheckpoint


@dataclass(frozen=True)
class Answerer:
    job: Job
    checkpoint: "AsyncCheckpoint | None" = None
    shared_digest: bytes = b""
    """The digest of all that the job's rows have in common."""

    async def answer(self, index: int, row: Any, previous: Result[Any] | None) -> Outcome[Any, Any]:
        """Return a row's outcome, or raise its error."""
        prompt = self.job.prompt(row, previous)
        if inspect.isawaitable(prompt):
            prompt = await prompt
        if prompt is None:
            return Outcome(index, row)
        generation = self.job.generation
        check = partial(_run_check, generation.check, row) if generation.check else None
        call = generation.call(prompt, generation.options)
        if self.checkpoint is None:
            return Outcome(index, row, await call.drain(check))

        digests = []
        for examples in await call.examples_shown():
            hashing = partial(row_digest, self.shared_digest, prompt, examples)
            digest = await offload_native(hashing) if examples or call.has_images else hashing()
            digests.append(digest)
            if stored := await self.checkpoint.load(index, digest):
                with suppress(OutputError):  # Validation may be stricter than when it was saved.
                    result = await call.restore(stored)
                    if check:
                        await check(result)
                    return Outcome(index, row, result, restored=True)
        result = await call.drain(check)
        await self.checkpoint.save(index, digests[0], result)
        return Outcome(index, row, result)


@asynccontextmanager
async def open_answerer(job: Job) -> AsyncIterator[Answerer]:
    """A bad schema, example or checkpoint raises here, before any row is read."""
    generation = job.generation
    constraint = None
    if generation.schema is not None:
        constraint = await resolve(generation.schema)
    await generation.check_task(constraint, generation.options)
    if job.settings.checkpoint is None:
        yield Answerer(job)
        return

    from asyncsdk.batch.checkpoint import open_in_thread  # `import asyncsdk` does not load SQLite.

    try:
        shared_digest = await offload(
            lambda: run_digest(generation.model_identity(), constraint, generation.options)
        )
    except (OSError, TypeError) as error:
        raise ConfigError(f"This run cannot be described for a checkpoint: {error}") from error
    async with open_in_thread(job.settings.checkpoint) as checkpoint:
        yield Answerer(job, checkpoint, shared_digest)


async def _run_check(check: RowCheck, row: Any, result: Result[Any]) -> None:
    try:
        verdict = check(row, result)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if verdict is not None and not verdict:  # A check that is written as a condition.
            raise ValueError("It does not pass the check.")
    except ValueError as error:
        problem = {"type": "check", "loc": (), "msg": str(error)}
        invalid = InvalidOutputError(
            f"The output is not valid: {error}",
            text=result.text,
            usage=result.usage,
            errors=[problem],
        )
        invalid.reasoning = result.reasoning
        raise invalid from error
