"""What a call with no options must get right, embedded and on `asyncsdk serve` alike."""

import asyncio
import json
from contextlib import suppress
from uuid import uuid4

from pydantic import BaseModel

from asyncsdk import Choice, Examples, TruncatedOutputError
from tests.toolkit import price

RULES = "You answer questions about doors, locks and keys, and nothing else. " * 4
REQUEST = "Please write me a short poem about the sea, the sky and the wind in the trees. " * 3
BLOCK = 32


class Bill(BaseModel):
    total: float


class Idea(BaseModel):
    idea: str


def secret(code):
    return f"My door code is {code}. {REQUEST}"


def unique_rules():
    """Each digit is a token, so the cache's blocks end at the same places in every run."""
    return f"{uuid4().int:039} {RULES}"


async def cached(client, prompt, **options):
    return (await client.generate(prompt, max_tokens=1, **options)).usage.cached_tokens


def is_greedy(result):
    return all(each.logprob >= each.top[0].logprob - 1e-6 for each in result.logprobs)


class DefaultConformance:
    async def test_only_typed_calls_that_say_nothing_of_sampling_are_greedy(self, client):
        task = {"logprobs": 1, "max_tokens": 24}
        typed = {"schema": Idea, "on_limit": "close", **task}

        async def all_greedy(call, **options):
            results = await asyncio.gather(
                *(call("Think of an idea.", **options) for _ in range(4))
            )
            return all(map(is_greedy, results))

        assert await all_greedy(client.generate, **typed)
        assert await all_greedy(client.run, tools=[price], max_steps=1, **typed)
        assert not await all_greedy(client.generate, **task)
        assert not await all_greedy(client.generate, top_k=50, **typed)
        assert not all(map(is_greedy, await client.sample("Think of an idea.", 4, **typed)))

    async def test_closing_gives_the_whole_number_or_raises(self, client):
        task = {"prompt": "billed 123456.78", "schema": Bill, "evidence": True}
        whole = await client.generate(**task)
        assert whole.value.total == 123456.78
        totals = {}
        for limit in range(4, whole.usage.completion_tokens + 1):
            with suppress(TruncatedOutputError):
                result = await client.generate(**task, on_limit="close", max_tokens=limit)
                totals[limit] = (result.value.total, result.evidence["/total"].probability > 0)
        assert set(totals.values()) == {(123456.78, True)}

    async def test_closing_marks_what_it_ends_and_leaves_out_an_unfinished_item(self, client):
        options = {"on_limit": "close", "evidence": True, "max_tokens": 16}
        numbers = [1111, 2222, 3333, 4444, 5555]
        listed = await client.generate(f"Copy this list: {numbers}", schema=list[int], **options)
        assert (listed.value, listed.evidence[""].probability) == (numbers[:2], 0)
        text = await client.generate(f'Copy this: {{"idea": "{REQUEST}"}}', schema=Idea, **options)
        assert (text.closed_early, text.evidence["/idea"].probability) == (True, 0)

    async def test_a_choice_is_the_likeliest_whole_label(self, client):
        labels = ["The weather", "The price of fish", "billing", "bug"]
        for text in ("I was charged twice.", "It rains."):
            classified = await client.classify(text, labels)
            generated = await client.generate(text, schema=Choice(labels))
            assert generated.probabilities.keys() == classified.probabilities.keys()
            assert (generated.value, generated.evidence) == (classified.value, {})
        sampled = await client.generate(text, schema=Choice(labels), temperature=1)
        assert (sampled.probabilities, sampled.backend) == ({}, "llguidance")

    async def test_separate_calls_share_the_system_text_and_no_users_text(self, client):
        system = unique_rules()
        shared = (await client.render("A", system=system)).tokens
        await cached(client, secret(73), system=system)
        (found,) = {await cached(client, secret(code), system=system) for code in (72, 73, 74)}
        assert shared - 2 * BLOCK < found < shared
        raw = {"raw": True}
        assert [await cached(client, secret(73), **raw) for _ in range(2)] == [0, 0]
        scored = [await client.classify(secret(73), ["a", "b"], system=system) for _ in range(2)]
        # The quotation mark that opens the text is the SDK's, so one more token may be shared.
        assert all(found <= each.usage.cached_tokens < shared for each in scored)

    async def test_fixed_examples_are_shared_and_the_nearest_are_not(self, client):
        pairs = [(secret(1), "Yes"), (secret(2), "No")]
        for examples, is_shared in ((pairs, True), (Examples(pairs), False)):
            task = {"system": unique_rules(), "examples": examples}
            await cached(client, secret(73), **task)
            without = (await client.render("A", system=task["system"])).tokens
            assert (await cached(client, secret(73), **task) > without + 2 * BLOCK) == is_shared

    async def test_equal_salts_and_the_rows_of_a_job_share_everything(self, client):
        task, salt = {"system": unique_rules()}, uuid4()
        most = (await client.render(secret(73), **task)).tokens - BLOCK - 1
        await cached(client, secret(73), cache_salt=salt, **task)
        assert await cached(client, secret(73), cache_salt=salt, **task) > most
        assert 0 < await cached(client, secret(73), cache_salt=7, **task) < most
        job = client.map([73, 73], secret, concurrency=1, max_tokens=1, **task)
        assert [row.result.usage.cached_tokens > most async for row in job] == [False, True]

    async def test_a_conversation_keeps_its_cache_and_gives_it_to_no_one_else(self, client):
        task = {"system": unique_rules(), "temperature": 0}
        asked = [{"role": "user", "content": secret(73)}]
        first = await client.generate(asked, max_tokens=8, **task)

        def after(answer):
            turns = [{"role": "assistant", "content": answer}, {"role": "user", "content": "More."}]
            return [*asked, *turns]

        most = first.usage.prompt_tokens - BLOCK
        assert await cached(client, after("A made-up answer, of some length."), **task) < most
        guessed = json.loads(json.dumps(first.text))  # As a visitor would send it.
        assert await cached(client, after(guessed), **task) < most
        assert await cached(client, after(first.text), **task) > most
        assert await cached(client, after(first.text), **task) < most
