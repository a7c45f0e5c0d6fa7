"""Drafts are on by default. They must save steps, and change nothing else."""

import asyncio
import math
from collections import Counter

import pytest
from pydantic import BaseModel

from asyncsdk import ConfigError, Regex
from tests.models import BACKENDS


class Person(BaseModel):
    first_name: str
    home_town: str


PROMPT = "Extract the person: Margarethe lives in Saarbrücken."


@pytest.mark.parametrize("backend", BACKENDS)
async def test_drafts_save_steps_with_every_backend(client, backend):
    async with client.stream(PROMPT, schema=Person, backend=backend, temperature=0) as stream:
        steps = [delta async for delta in stream]
        result = await stream.result()
    assert result.value.first_name == "Margarethe"
    assert len(steps) < result.usage.completion_tokens / 2


async def test_a_stop_string_cuts_a_draft_short(client):
    line = "alpha beta gamma delta epsilon zeta eta theta\n"
    result = await client.generate(line * 3 + "alpha", raw=True, temperature=0, stop=" zeta")
    assert result.text == " beta gamma delta epsilon"


async def test_what_vllm_refuses_beside_drafts_names_the_switch(client):
    for options in ({"min_p": 0.1}, {"extra": {"logit_bias": {5: 1.0}}}):
        with pytest.raises(ConfigError, match="drafts=False"):
            await client.generate("Hi", **options)


async def test_drafts_leave_the_distribution_unchanged(client):
    """A digit is sampled right after a draft, and then again with a guess at it in the draft.

    The reference is the model's own distribution, from a first token, which no draft touches.
    """
    count, opening = 240, "The lucky number is "
    prompt = f"Ann: {opening}7.\nBob:"
    reference = await client.generate(
        f"{prompt} {opening}", raw=True, schema=Regex("[1-7]"), logprobs=7, temperature=0
    )
    chances = {entry.token: math.exp(entry.logprob) for entry in reference.logprobs[0].top}
    guess = "7"
    assert 0.1 < chances[guess] < 0.9  # Or a draft that was always believed would pass.

    async def draw():
        schema = Regex(f" {opening}[1-7]")
        async with client.stream(prompt, raw=True, schema=schema, temperature=1) as stream:
            steps = [delta async for delta in stream]
            return (await stream.result()).text[-1], len(steps)

    draws = []
    for _ in range(count // 2):  # Two at a time: a large batch would rightly make no such guess.
        draws += await asyncio.gather(draw(), draw())
    seen = Counter(digit for digit, _ in draws)
    assert max(steps for _, steps in draws) <= 3
    chi_squared = sum((seen[it] - count * p) ** 2 / (count * p) for it, p in chances.items())
    assert chi_squared < 45  # With six degrees of freedom, chance passes this once in 20 million.
