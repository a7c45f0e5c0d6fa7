"""What a client must do on every engine. A subclass's module brings the `client` fixture."""

import asyncio
import math
import re
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from asyncsdk import (
    Choice,
    ClosedError,
    ConfigError,
    Grammar,
    InvalidOutputError,
    LoRA,
    Regex,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from tests.adapters import random_weights, save_adapter
from tests.models import LANGUAGES
from tests.server.processes import eventually

INVOICE = "Extract the invoice: Acme Ltd billed 12.50, unpaid"
CAPITAL = "The capital of France is"
ENDLESS = {"extra": {"ignore_eos": True}}


class Invoice(BaseModel):
    vendor: str = Field(max_length=20)
    paid: bool


def adapter_flags(folder):
    save_adapter(folder, random_weights(1))
    return ["--enable-lora", "--lora-modules", f"noisy={folder}"]


class Conformance:
    async def is_idle(self, client):
        return (await client.stats()).in_flight == 0

    async def test_text_chat_and_raw_prompts(self, client):
        greedy = {"temperature": 0, "max_tokens": 3}
        text = await client.generate(CAPITAL, **greedy)
        chat = await client.generate([{"role": "user", "content": CAPITAL}], **greedy)
        raw = await client.generate(CAPITAL, raw=True, **greedy)
        assert (text.value, text.usage.prompt_tokens) == (chat.text, chat.usage.prompt_tokens)
        assert (raw.usage.prompt_tokens, raw.usage.completion_tokens) == (5, 3)
        assert (raw.text[:6], raw.finish_reason, raw.backend) == (" Paris", "length", None)

    async def test_typed_value(self, client):
        result = await client.generate(INVOICE, schema=Invoice, temperature=0)
        assert isinstance(result.value, Invoice)
        assert "Acme" in result.value.vendor
        assert (result.finish_reason, result.attempts) == ("stop", 1)

    async def test_each_kind_of_constraint(self, client):
        schemas = [
            Regex(LANGUAGES),
            Choice(["a+b", "naïve"]),
            Literal["left", "right"],
            Grammar('?start: "<" ANSWER ">"\nANSWER: "yes" | "no"'),
            Grammar('root ::= "[" ("yes" | "no") "]"'),
            # A stock server refuses this one unless it is rewritten.
            {"type": "array", "items": {"enum": [7]}, "uniqueItems": True, "maxItems": 1},
        ]
        calls = [client.generate("Pick one.", schema=it, temperature=0) for it in schemas]
        language, choice, side, lark, gbnf, unique = await asyncio.gather(*calls)
        assert re.fullmatch(LANGUAGES, language.value)
        assert choice.value in ("a+b", "naïve")
        assert side.value in ("left", "right")
        assert lark.value in ("<yes>", "<no>")
        assert gbnf.value in ("[yes]", "[no]")
        assert unique.value in ([], [7])

    async def test_stream_adds_up_to_the_result(self, client):
        async with client.stream("Tell me a story", max_tokens=12, **ENDLESS) as stream:
            deltas = [delta async for delta in stream]
            result = await stream.result()
        assert "".join(delta.text for delta in deltas) == result.text
        assert sum(len(delta.token_ids) for delta in deltas) == result.usage.completion_tokens == 12

    async def test_partials_grow_into_the_value(self, client):
        async with client.stream(INVOICE, schema=Invoice, temperature=0) as stream:
            partials = [partial.data async for partial in stream.partials()]
            value = (await stream.result()).value
        assert partials[-1] == value.model_dump()
        assert all(value.vendor.startswith(it.get("vendor", "")) for it in partials)

    async def test_chain_passes_results_on_and_resumes(self, client, tmp_path):
        seen = {}

        def prompt(row, previous):
            seen[row] = previous and previous.value
            return f"Row {row}, after {seen[row]}:"

        async def run():
            options = {"schema": Regex("[0-9]{2}"), "raw": True, "checkpoint": tmp_path / "job"}
            outcomes = client.chain(range(4), prompt, key=lambda row: row % 2, **options)
            return [(outcome.result.value, outcome.restored) async for outcome in outcomes]

        first, again = await run(), await run()
        assert seen == {0: None, 1: None, 2: first[0][0], 3: first[1][0]}
        assert again == [(value, True) for value, _ in first]

    async def test_stop_strings(self, client):
        result = await client.generate("1, 2, 3, 4,", raw=True, temperature=0, stop=(" 7", "x"))
        assert (result.text, result.finish_reason) == (" 5, 6,", "stop")

    @pytest.mark.parametrize("raw", [False, True])
    async def test_logprobs(self, client, raw):
        result = await client.generate(CAPITAL, raw=raw, logprobs=3, max_tokens=4, temperature=0)
        assert "".join(entry.token for entry in result.logprobs) == result.text
        for entry in result.logprobs:
            assert len({other.token_id for other in entry.top}) == 3
            assert entry.logprob == entry.top[0].logprob
            assert 0 < sum(math.exp(other.logprob) for other in entry.top) <= 1.001

    async def test_samples_differ(self, client):
        results = await client.sample("Name an animal.", 4, seed=-1, temperature=1.5, max_tokens=6)
        assert len({result.text for result in results}) > 1

    async def test_cut_off_output_raises(self, client):
        with pytest.raises(TruncatedOutputError) as caught:
            await client.generate(INVOICE, schema=Invoice, max_tokens=3, temperature=0)
        assert caught.value.text.startswith("{")
        assert caught.value.usage.completion_tokens == 3

    async def test_invalid_output_is_retried_and_raises(self, client):
        schema = {"type": "boolean", "not": {"type": "boolean", "minimum": 0}}
        with pytest.raises(InvalidOutputError) as caught:
            await client.generate("Yes or no?", schema=schema, retries=1, temperature=0)
        assert caught.value.errors[0]["type"] == "not"
        assert caught.value.usage.completion_tokens >= 4

    async def test_bad_requests_fail_alone(self, client):
        bad = [
            (RequestError, "too long.*2048", "word " * 3000, {}),
            (RequestError, "logprobs", "Hi", {"logprobs": 5000}),
            (SchemaError, "broken", "Hi", {"schema": Grammar("start: nowhere")}),
            (ConfigError, "Did you mean 'bad_words'", "Hi", {"extra": {"bad_word": ["a"]}}),
            (ConfigError, "option of its own", "Hi", {"extra": {"seed": 1}}),
            (ConfigError, "ignore_eos", "Hi", {"schema": bool, **ENDLESS}),
            (ConfigError, "reasoning.parser", "Hi", {"thinking": True, "max_tokens": 1}),
        ]
        async with client.stream("Go on.", max_tokens=20, **ENDLESS) as beside:
            for kind, message, prompt, options in bad:
                with pytest.raises(kind, match=message):
                    await client.generate(prompt, **options)
            assert (await beside.result()).usage.completion_tokens == 20

    async def test_leaving_a_stream_aborts_it_in_the_engine(self, client):
        stream = client.stream("Go on.", max_tokens=2000, **ENDLESS)
        async for _ in stream:
            await eventually(lambda: self.is_busy(client))
            break
        with pytest.raises(ClosedError):
            await stream.result()
        # Left to run, its 2,000 steps would outlast these five many times over.
        for _ in range(5):
            await client.generate("Hi", max_tokens=1)
        await eventually(lambda: self.is_idle(client), seconds=10)

    async def test_timeout(self, client):
        with pytest.raises(TimeoutError):
            await client.generate("Go on.", max_tokens=2000, timeout=0.2, **ENDLESS)
        await eventually(lambda: self.is_idle(client), seconds=10)
        assert await client.healthy()

    async def is_busy(self, client):
        return not await self.is_idle(client)


class ServerConformance(Conformance):
    """For a `server` that was started with `adapter_flags`."""

    async def test_adapter_by_name(self, client):
        options = {"raw": True, "max_tokens": 1, "logprobs": 1, "temperature": 0}
        base = await client.generate(CAPITAL, **options)
        adapted = await client.generate(CAPITAL, lora=LoRA("noisy"), **options)
        assert abs(adapted.logprobs[0].logprob - base.logprobs[0].logprob) > 0.01
        with pytest.raises(RequestError, match="absent"):
            await client.generate(CAPITAL, lora=LoRA("absent"))

    async def test_max_tokens_shrinks_to_the_rest_of_the_context(self, client):
        result = await client.generate(" a" * 2044, raw=True, max_tokens=9999, **ENDLESS)
        assert (result.usage.completion_tokens, result.finish_reason) == (4, "length")
