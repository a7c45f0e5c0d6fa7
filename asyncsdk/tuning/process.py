"""Runs a training in a process of its own: the caller's side, and then the child's."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from asyncsdk.engines.embedded.weightless import prompts_of
from asyncsdk.engines.tuned_task import ModelId
from asyncsdk.support.separate_process import Reply, replies_of
from asyncsdk.tuning.job import BadPairs, Job


async def train_in_process(job: Job, on_step: Callable[[int, int], None]) -> dict[str, Any]:
    """Return the facts about the training, with the `model` that it read."""
    facts: dict[str, Any] = {}
    async with aclosing(replies_of(partial(_train, job), "The training")) as replies:
        async for reply in replies:
            match reply:
                case ["step", done, total]:
                    on_step(done, total)
                case ["bad rows", problems]:
                    raise BadPairs(dict(problems))
                case ["done", found]:
                    facts = found
    return facts


def _train(job: Job, reply: Reply) -> None:
    try:
        samples = asyncio.run(_samples_of(job))
        from asyncsdk.tuning.training import train

        facts = train(job, samples, lambda done, total: reply(["step", done, total]))
        model = ModelId.of(job.args.model, job.args.revision)
        reply(["done", facts | {"model": model.model_dump()}])
    except BadPairs as error:
        reply(["bad rows", list(error.problems.items())])


async def _samples_of(job: Job) -> list[Any]:
    prompts = await prompts_of(job.args)  # First, as it prepares the import of vLLM.
    from asyncsdk.tuning.tokens import Tokeniser

    return await Tokeniser(prompts, job.spec, job.options).samples(job.rows)
