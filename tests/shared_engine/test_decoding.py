"""Abandoned compiles, bans and unusual forced text, on the real engine."""

import asyncio
from typing import Literal

import pytest

from asyncsdk import Choice, Regex, RequestError
from tests.hard_types import Story


async def stats_once(client, condition):
    async with asyncio.timeout(120):
        while True:
            if condition(stats := await client.stats()):
                return stats
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("call", ["generate", "prepare"])
async def test_slow_compiles_are_counted_passed_by_a_quick_one_and_dropped(client, call):
    def start(pattern):
        options = {"schema": Regex(pattern), "backend": "outlines"}
        if call == "prepare":
            return asyncio.create_task(client.prepare(options.pop("schema"), **options))
        return asyncio.create_task(client.generate("Go", raw=True, max_tokens=1, **options))

    before = await client.stats()
    count = 400  # So many that the queue cannot run empty, however the machine shares its cores.
    slow = [start(f"{call}{index}[a-z ]{{16}}") for index in range(count)]
    waiting = await stats_once(client, lambda now: now.cache_misses == before.cache_misses + count)
    assert 0 < waiting.queued <= waiting.in_flight <= count
    await client.prepare(Regex(call), backend="outlines")  # It waits for no model step.
    assert not all(task.done() for task in slow)
    for task in slow:
        task.cancel()
    await asyncio.gather(*slow, return_exceptions=True)
    await asyncio.sleep(1)  # An abandoned compile is counted once it has run for this long.
    after = await stats_once(client, lambda stats: stats.in_flight == 0)
    assert after.cache_size < before.cache_size + count


@pytest.mark.parametrize("temperature", [0, 1])
async def test_bad_words_that_exclude_a_whole_choice_fail_that_request_alone(client, temperature):
    options = {"schema": Choice(["yes", "no"]), "temperature": temperature}
    async with client.stream("Go.", schema=Story, on_limit="close", max_tokens=24) as beside:
        with pytest.raises(RequestError, match="`bad_words`"):
            await client.generate("Is it?", extra={"bad_words": ["yes", "no"]}, **options)
        assert isinstance((await beside.result()).value, Story)
    for banned, other in (("yes", "no"), ("no", "yes")):
        result = await client.generate("Is it?", extra={"bad_words": [banned]}, **options)
        assert result.value == other


@pytest.mark.parametrize("options", [{}, {"logprobs": 0}])
async def test_text_that_spells_a_special_token_is_written(client, options):
    result = await client.generate("Go.", schema=Literal["<filename>"], **options)
    assert result.value == "<filename>"
