"""The step of `map` and `chain`: build a row's prompt, then restore or generate its result."""

import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from asyncsdk.batch.job import Step
from asyncsdk.batch.outcome import Outcome
from asyncsdk.errors import ConfigError, OutputError
from asyncsdk.schemas.constraint import Constraint, resolve
from asyncsdk.support.threads import offload, offload_native
from asyncsdk.types import Options, PromptInput, Result

PromptOrAwaitable = PromptInput | Awaitable[PromptInput]


class RowCall(Protocol):
    """The part of a `Call` that a run uses."""

    @property
    def has_images(self) -> bool: ...
    async def drain(self) -> Result[Any]: ...
    async def examples_shown(self) -> list[object]: ...
    async def restore(self, stored: Result[str]) -> Result[Any]: ...


@dataclass(frozen=True, kw_only=True)
class Generation:
    """How the client answers a run's prompts, and everything else that a result depends on."""

    call: Callable[[PromptInput, Options], RowCall]
    check: Callable[[Constraint | None, Options], Awaitable[None]]
    """Raises if the examples or the labels would fail every row."""
    schema: object
    options: Options
    """Already merged with the client's defaults."""
    model_identity: Callable[[], Mapping[str, Any]]
    """The model's name and arguments. A remote engine knows them only once it has started."""


@asynccontextmanager
async def open_step(
    build_prompt: Callable[[Any, Result[Any] | None], PromptOrAwaitable],
    generation: Generation,
    checkpoint_path: str | os.PathLike[str] | None,
) -> AsyncIterator[Step]:
    """Yield the step. A bad schema, example or checkpoint raises here, before any row is read."""
    constraint = None
    if generation.schema is not None:
        constraint = await resolve(generation.schema)
    await generation.check(constraint, generation.options)

    async def prompt_for(row: Any, previous: Result[Any] | None) -> PromptInput:
        prompt = build_prompt(row, previous)
        return await prompt if inspect.isawaitable(prompt) else prompt

    async def generate(index: int, row: Any, previous: Result[Any] | None) -> Outcome[Any, Any]:
        call = generation.call(await prompt_for(row, previous), generation.options)
        return Outcome(index, row, await call.drain())

    if checkpoint_path is None:
        yield generate
        return

    # `import asyncsdk` does not load SQLite.
    from asyncsdk.batch.checkpoint import Checkpoint
    from asyncsdk.batch.digests import row_digest, run_digest

    try:
        shared_digest = await offload(
            lambda: run_digest(generation.model_identity(), constraint, generation.options)
        )
    except (OSError, TypeError) as error:
        raise ConfigError(f"This run cannot be described for a checkpoint: {error}") from error
    checkpoint = Checkpoint(checkpoint_path)

    async def restore_or_generate(
        index: int, row: Any, previous: Result[Any] | None
    ) -> Outcome[Any, Any]:
        prompt = await prompt_for(row, previous)
        call = generation.call(prompt, generation.options)
        digests = []
        for examples in await call.examples_shown():
            hashing = partial(row_digest, shared_digest, prompt, examples)
            digest = await offload_native(hashing) if examples or call.has_images else hashing()
            digests.append(digest)
            if stored := await checkpoint.load(index, digest):
                with suppress(OutputError):  # A validator may be stricter than when it was saved.
                    return Outcome(index, row, await call.restore(stored), restored=True)
        result = await call.drain()
        await checkpoint.save(index, digests[0], result)
        return Outcome(index, row, result)

    async with checkpoint.opened():
        yield restore_or_generate
