"""Drafts are on by default. They must save steps, and change nothing else.

A step gives a stream one delta, but deltas merge if their reader is late. So these tests put only
upper bounds on them.
"""

import asyncio
import math
from collections import Counter
from typing import Literal

import pytest
from pydantic import BaseModel
from vllm.v1.engine.output_processor import RequestOutputCollector

from asyncsdk import ConfigError, Regex
from tests.models import BACKENDS


class Person(BaseModel):
    first_name: str
    home_town: str


CHI_SQUARED_LIMIT = 45
"""With six degrees of freedom, chance passes this once in 20 million tries."""
PROMPT = "Extract the person: Margarethe lives in Saarbrücken."


@pytest.mark.parametrize("backend", BACKENDS)
async def test_drafts_save_steps_with_every_backend(client, backend):
    async with client.stream(PROMPT, schema=Person, backend=backend, temperature=0) as stream:
        steps = [delta async for delta in stream]
        result = await stream.result()
    assert result.value.first_name == "Margarethe"
    assert len(steps) < result.usage.completion_tokens / 2


@pytest.mark.parametrize(
    "task",
    [
        {"prompt": "The twelve months are January, February,", "raw": True, "max_tokens": 8},
        {"prompt": "A grass-coloured car.", "schema": list[Literal["red", "green"]] | None},
    ],
    ids=["prose", "typed"],
)
async def test_what_others_were_answered_does_not_show_in_the_steps(client, task, monkeypatch):
    """No merging is possible here, as each step's output is counted where it arrives."""
    steps = Counter()
    stock = RequestOutputCollector.put

    def counting(collector, output):
        steps[output.request_id] += 1
        stock(collector, output)

    monkeypatch.setattr(RequestOutputCollector, "put", counting)
    task = {
        "temperature": 0,
        "max_tokens": 12,
        "on_limit": "close" if "schema" in task else None,
        **task,
    }
    results = [await client.generate(**task) for _ in range(5)]
    assert len({result.text for result in results}) == 1
    assert (len(steps), len(set(steps.values()))) == (5, 1)


async def test_a_forced_ending_takes_no_step_and_has_its_own_logprobs(client):
    schema = Regex("(yes|no), and that is all there is to say about it")

    async def steps_of(logprobs):
        async with client.stream(
            "Is it?", schema=schema, logprobs=logprobs, temperature=0
        ) as stream:
            return [delta async for delta in stream], await stream.result()

    beside = client.generate("Count: 1 2 3", logprobs=3, max_tokens=4)
    (steps, result), (_, ranked), _ = await asyncio.gather(steps_of(0), steps_of(1), beside)
    assert len(steps) == 1
    assert all(entry.top for entry in ranked.logprobs)
    assert result.text == ranked.text
    first, *ending = result.logprobs
    assert first.logprob == pytest.approx(ranked.logprobs[0].logprob, abs=0.2)
    assert first.logprob < 0
    assert {entry.logprob for entry in ending} == {0}
    assert tuple(entry.token_id for entry in result.logprobs) == steps[0].token_ids


async def test_a_stop_string_cuts_a_draft_short(client):
    line = "alpha beta gamma delta epsilon zeta eta theta\n"
    result = await client.generate(line * 3 + "alpha", raw=True, temperature=0, stop=" zeta")
    assert result.text == " beta gamma delta epsilon"


async def test_every_sampling_option_works_in_one_batch_with_drafts(client):
    settings = [
        {"top_k": 3},
        {"top_p": 0.5, "temperature": 0.7},
        {"repetition_penalty": 1.2, "frequency_penalty": 0.5},
        {"logprobs": 2, "seed": 1},
        {"temperature": 0, "extra": {"bad_words": ["zebra"]}},
    ]
    closing = {"schema": Person, "on_limit": "close", "max_tokens": 32}
    typed = [client.generate(PROMPT, **closing, **it) for it in settings]
    plain = [client.generate(PROMPT, max_tokens=8, **it) for it in settings]
    results = await asyncio.gather(*typed, *plain)
    assert [type(result.value) for result in results] == [Person] * 5 + [str] * 5
    assert len(results[3].logprobs) == results[3].usage.completion_tokens


async def test_what_vllm_refuses_beside_drafts_names_the_switch(client):
    for options in ({"min_p": 0.1}, {"extra": {"logit_bias": {5: 1.0}}}):
        with pytest.raises(ConfigError, match="drafts=False"):
            await client.generate("Hi", **options)


@pytest.mark.parametrize(("temperature", "top_k"), [(1.0, 7), (0.6, 2)])
@pytest.mark.slow
async def test_drafts_leave_the_distribution_unchanged(client, temperature, top_k):
    """The digit is sampled in the step that verifies the forced words before it.

    The reference is the model's odds for that digit as a first token, which no draft touches.
    """
    count, opening = 100, " My own lucky number is "
    prompt = f"Ann:{opening}7.\nBob:"
    reference = await client.generate(
        prompt + opening, raw=True, schema=Regex("[1-7]"), logprobs=7, temperature=0
    )
    ranked = reference.logprobs[0].top
    # `top_k` keeps ties, which 16-bit logits often have. So no digit near the cut is allowed.
    digits = "".join({it.token for it in ranked[:top_k] + ranked[-2:]})
    weights = {it.token: math.exp(it.logprob / temperature) for it in ranked[:top_k]}
    expected = {digit: count * weight / sum(weights.values()) for digit, weight in weights.items()}

    options = {"schema": Regex(f"{opening}[{digits}]"), "temperature": temperature, "top_k": top_k}
    seen, steps = Counter(), 0
    for _ in range(count // 4):
        streams = [client.stream(prompt, raw=True, **options) for _ in range(4)]
        for deltas in await asyncio.gather(*map(read, streams)):
            seen[deltas[-1].text[-1]] += 1
            steps += len(deltas)
    assert steps <= 2 * count
    assert seen.keys() <= expected.keys()
    assert sum((seen[digit] - it) ** 2 / it for digit, it in expected.items()) < CHI_SQUARED_LIMIT


async def read(stream):
    return [delta async for delta in stream]
