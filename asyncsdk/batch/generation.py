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
from asyncsdk.errors import ConfigError, InvalidOutputError, OutputError
from asyncsdk.schemas.constraint import Constraint, resolve
from asyncsdk.support.threads import offload, offload_native
from asyncsdk.types import Options, PromptInput, Result
from asyncsdk.types.result import Check

PromptOrAwaitable = PromptInput | Awaitable[PromptInput | None] | None
"""`None` skips the row."""
RowCheck = Callable[[Any, Result[Any]], object]
_Answer = Callable[[int, PromptInput, Check | None], Awaitable[tuple[Result[Any], bool]]]
"""Takes a row's index, prompt and check. Gives its result, and whether that was restored."""


class RowCall(Protocol):
    """The part of a `Call` that a run uses."""

    @property
    def has_images(self) -> bool: ...
    async def drain(self, check: Check | None) -> Result[Any]: ...
    async def examples_shown(self) -> list[object]: ...
    async def restore(self, stored: Result[str]) -> Result[Any]: ...


@dataclass(frozen=True, kw_only=True)
class Generation:
    """How the client answers a run's prompts, and everything else that a result depends on."""

    call: Callable[[PromptInput, Options], RowCall]
    check_task: Callable[[Constraint | None, Options], Awaitable[None]]
    """Raises if the examples or the labels would fail every row."""
    schema: object
    options: Options
    """Already merged with the client's defaults."""
    model_identity: Callable[[], Mapping[str, Any]]
    """The model's name and arguments. A remote engine knows them only once it has started."""
    check: RowCheck | None = None
    """The caller's test of each row's result."""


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
    await generation.check_task(constraint, generation.options)

    async def answer_row(
        answer: _Answer, index: int, row: Any, previous: Result[Any] | None
    ) -> Outcome[Any, Any]:
        prompt = build_prompt(row, previous)
        if inspect.isawaitable(prompt):
            prompt = await prompt
        if prompt is None:
            return Outcome(index, row)
        check = partial(_run_check, generation.check, row) if generation.check else None
        result, is_restored = await answer(index, prompt, check)
        return Outcome(index, row, result, restored=is_restored)

    async def generate(
        index: int, prompt: PromptInput, check: Check | None
    ) -> tuple[Result[Any], bool]:
        return await generation.call(prompt, generation.options).drain(check), False

    if checkpoint_path is None:
        yield partial(answer_row, generate)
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
        index: int, prompt: PromptInput, check: Check | None
    ) -> tuple[Result[Any], bool]:
        call = generation.call(prompt, generation.options)
        digests = []
        for examples in await call.examples_shown():
            hashing = partial(row_digest, shared_digest, prompt, examples)
            digest = await offload_native(hashing) if examples or call.has_images else hashing()
            digests.append(digest)
            if stored := await checkpoint.load(index, digest):
                with suppress(OutputError):  # Validation may be stricter than when it was saved.
                    restored = await call.restore(stored)
                    if check:
                        await check(restored)
                    return restored, True
        result = await call.drain(check)
        await checkpoint.save(index, digests[0], result)
        return result, False

    async with checkpoint.opened():
        yield partial(answer_row, restore_or_generate)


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
