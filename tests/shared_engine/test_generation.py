import asyncio
import json
import math
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from asyncsdk import (
    ConfigError,
    InvalidOutputError,
    Regex,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from asyncsdk.engines.host import Mailbox

ENDLESS = {"extra": {"ignore_eos": True}}


class Invoice(BaseModel):
    vendor: str = Field(description="Who sent it")
    total: float
    paid: bool


INVOICE = "Extract the invoice: Acme Ltd billed 12.50, unpaid"


async def test_typed_value_comes_on_one_line_in_declared_order(client):
    result = await client.generate(INVOICE, schema=Invoice, temperature=0)
    assert isinstance(result.value, Invoice)
    assert (result.value.vendor, result.value.total) == ("Acme Ltd", 12.5)
    assert result.text.startswith('{"vendor": "Acme Ltd", "total": 12.5')
    assert (result.finish_reason, result.backend, result.attempts) == ("stop", "llguidance", 1)
    assert 0 < result.first_token_seconds <= result.total_seconds


async def test_dict_schema_gets_no_invented_keys(client):
    schema = {"properties": {"lit": {"type": "boolean"}}, "required": ["lit"]}
    results = await client.sample("Describe a lamp in detail.", 8, schema=schema, seed=1)
    assert [list(result.value) for result in results] == [["lit"]] * 8


async def test_schema_is_shown_unless_turned_off(client):
    options = {"schema": Invoice, "on_limit": "close", "max_tokens": 24}
    shown = await client.generate(INVOICE, system="Be exact.", **options)
    hidden = await client.generate(INVOICE, system="Be exact.", show_schema=False, **options)
    assert 10 < shown.usage.prompt_tokens - hidden.usage.prompt_tokens < 40


async def test_stream_adds_up_to_the_result(client):
    async with client.stream("Tell me a story", max_tokens=12, seed=3) as stream:
        deltas = [delta async for delta in stream]
        result = await stream.result()
    assert "".join(delta.text for delta in deltas) == result.text == result.value
    assert sum(len(delta.token_ids) for delta in deltas) == result.usage.completion_tokens == 12
    assert result.finish_reason == "length"


async def test_text_raw_and_chat_prompts(client):
    question = "The capital of France is"
    greedy = {"temperature": 0, "max_tokens": 3}
    text = await client.generate(question, **greedy)
    chat = await client.generate([{"role": "user", "content": question}], **greedy)
    raw = await client.generate(question, raw=True, **greedy)
    assert (text.text, text.usage.prompt_tokens) == (chat.text, chat.usage.prompt_tokens)
    assert raw.usage.prompt_tokens == 5
    assert raw.text.startswith(" Paris")


async def test_max_tokens_defaults_to_the_rest_of_a_nearly_full_context(client):
    result = await client.generate(" a" * 2028, raw=True, **ENDLESS)
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (2028, 20)


async def test_logprobs(client):
    result = await client.generate("Count: 1 2 3", logprobs=3, max_tokens=6, temperature=0)
    assert "".join(entry.token for entry in result.logprobs) == result.text
    for entry in result.logprobs:
        assert len(entry.top) == 3
        assert entry.logprob == entry.top[0].logprob
        assert 0 < sum(math.exp(other.logprob) for other in entry.top) <= 1.001


async def test_stop_strings(client):
    result = await client.generate("1, 2, 3, 4,", raw=True, temperature=0, stop=[" 7", "x"])
    assert (result.text, result.finish_reason) == (" 5, 6,", "stop")


async def test_samples_differ_share_their_prefill_and_follow_the_seed(client):
    prompt = "Here is a long preamble. " * 12 + "Name an animal."
    first = await client.sample(prompt, 4, seed=7, max_tokens=6)
    # Each runs alone and from the cache, so not even the rounding differs.
    alone = {"seed": 7, "max_tokens": 6, "cache_salt": "alone"}
    once, twice = [await client.generate(prompt, **alone) for _ in range(3)][1:]
    assert len({result.text for result in first}) > 1
    assert once.text == twice.text
    assert sum(result.usage.cached_tokens >= 64 for result in first) >= 3


async def test_cut_off_output_raises(client):
    with pytest.raises(TruncatedOutputError, match="max_tokens") as caught:
        await client.generate(INVOICE, schema=Invoice, max_tokens=5)
    assert caught.value.text.startswith('{"vendor')
    assert caught.value.usage.completion_tokens == 5


async def test_invalid_output_raises_and_is_retried(client):
    schema = {"type": "boolean", "not": {"type": "boolean", "minimum": 0}}
    with pytest.raises(InvalidOutputError) as once:
        await client.generate("Yes or no?", schema=schema)
    with pytest.raises(InvalidOutputError) as thrice:
        await client.generate("Yes or no?", schema=schema, retries=2)
    assert once.value.errors[0]["type"] == "not"
    assert thrice.value.usage.prompt_tokens > 3 * once.value.usage.prompt_tokens


async def test_64_concurrent_calls_each_get_their_own_result(client):
    def schema(index):
        match index % 4:
            case 0:
                return create_model("M", id=(Literal[index], ...), ok=(bool, ...))
            case 1:
                return {"type": "array", "items": {"const": index}, "minItems": 1, "maxItems": 2}
            case 2:
                return Literal[f"only {index}"]
        return {"type": "integer", "minimum": index * 100, "maximum": index * 100 + 9}

    results = await asyncio.gather(*(client.generate("Go.", schema=schema(n)) for n in range(64)))
    for index, result in enumerate(results):
        value = result.value
        match index % 4:
            case 0:
                assert value.id == index
            case 1:
                assert set(value) == {index}
            case 2:
                assert value == f"only {index}"
            case 3:
                assert value // 100 == index == json.loads(result.text) // 100
    assert len({result.request_id for result in results}) == 64


async def test_bad_requests_fail_alone(client):
    bad = [
        (RequestError, "empty", "", {}),
        (RequestError, "too long.*2048", "word " * 3000, {}),
        (RequestError, "too long.*2048", " a" * 2048, {"raw": True}),
        (SchemaError, "properties/a/type", "Hi", {"schema": {"properties": {"a": {"type": "x"}}}}),
        (ConfigError, "Did you mean 'temperature'", "Hi", {"temprature": 1}),
        (ConfigError, "Did you mean 'bad_words'", "Hi", {"extra": {"bad_word": ["a"]}}),
        (ConfigError, "skip_special_tokens", "Hi", {"extra": {"skip_special_tokens": "no"}}),
        (ConfigError, "ignore_eos", "Hi", {"schema": bool, **ENDLESS}),
        (ConfigError, "reasoning_parser", "Hi", {"thinking": True}),
        (RequestError, "logprobs", "Hi", {"logprobs": 5000}),
    ]
    async with client.stream("Tell me a story", max_tokens=40, priority=-1, **ENDLESS) as beside:
        for kind, message, prompt, options in bad:
            with pytest.raises(kind, match=message):
                await client.generate(prompt, **options)
        assert (await beside.result()).usage.completion_tokens == 40


async def test_stats_count_tokens_and_cache_use(client):
    schema = Literal["seen by no other test"]
    before = await client.stats()
    results = await client.sample("Go.", 3, schema=schema)
    after = await client.stats()
    assert after.cache_misses - before.cache_misses == 1
    assert after.cache_hits - before.cache_hits == 2
    assert after.cache_size - before.cache_size == 1
    assert after.prompt_tokens - before.prompt_tokens == 3 * results[0].usage.prompt_tokens
    written = sum(result.usage.completion_tokens for result in results)
    assert after.completion_tokens - before.completion_tokens == written
    assert await client.healthy()


@pytest.mark.parametrize("schema", [None, Regex("[a-z ]{300}")])
async def test_a_call_that_nobody_streams_gets_the_same_tokens_in_few_deltas(
    client, monkeypatch, schema
):
    options = {"schema": schema, "temperature": 0, "max_tokens": 300 if schema else 50}
    async with client.stream("Count from one to a hundred.", **options) as stream:
        streamed = await stream.result()
    deltas, put = [], Mailbox.put
    monkeypatch.setattr(Mailbox, "put", lambda box, delta: (deltas.append(delta), put(box, delta)))
    whole = await client.generate("Count from one to a hundred.", **options)
    assert whole.text == streamed.text
    assert sum(len(delta.token_ids) for delta in deltas) == whole.usage.completion_tokens
    assert 2 <= len(deltas) <= 2 + whole.usage.completion_tokens // 32
