"""Quotes, evidence, examples, labels and tools, embedded and on `asyncsdk serve` alike."""

import asyncio
import json
import math
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import PIL.Image
import pytest
from pydantic import BaseModel, Field

from asyncsdk import BlockingClient, Examples, Image, InvalidOutputError, Quote, RequestError
from tests.toolkit import Total, multiply, price

if TYPE_CHECKING:
    from pydantic import Secret

RECEIPT = 'CAFÉ "ZOË"\n12 Harbour   Road\n東京\nTotal 8.40'
LABELS = ["billing", "bug", "bug report", "feature request"]


class Receipt(BaseModel):
    company: Quote
    address: Quote
    total: Quote | None


def refund(order_id: Annotated[Quote, Field(pattern=r"^[A-Z]-\d{4}$")]):
    """Refund an order, such as D-5000."""


def forecast(
    city: Annotated[Literal["Porto"], "In English"], days: Literal[1, 3] = 3, *, key: "Secret"
):
    """Forecast the weather.

    Note:
        Only for Europe.

    Returns:
        The sky.
    """
    return f"Clear, says {key}"


def chat(exchanges):
    turns = [
        {"role": role, "content": f"Is parcel {number} on its way to the harbour by now?"}
        for number in range(exchanges + 1)
        for role in ("user", "assistant")
    ]
    return turns[:-1]


class TaskConformance:
    async def test_a_sampled_quote_comes_from_the_text_and_its_span_is_true(self, client):
        options = {"schema": Receipt, "evidence": True, "max_tokens": 28, "on_limit": "close"}
        for result in await client.sample(RECEIPT, 4, temperature=1.5, seed=1, **options):
            for name, quote in result.value:
                span = result.evidence[f"/{name}"].span
                assert (span and " ".join(RECEIPT[slice(*span)].split())) == quote

    async def test_evidence_shares_out_the_tokens_with_drafts_on(self, client):
        options = {"evidence": True, "logprobs": 0, "max_tokens": 40, "on_limit": "close"}
        async with client.stream(RECEIPT, schema=Receipt, temperature=0, **options) as stream:
            steps = [delta async for delta in stream]
            result = await stream.result()
        assert len(steps) < result.usage.completion_tokens
        whole = math.exp(sum(entry.logprob for entry in result.logprobs))
        assert math.prod(each.probability for each in result.evidence.values()) == pytest.approx(
            whole
        )
        assert whole < 1

    async def test_render_gives_what_generate_is_given(self, client):
        examples = Examples([("lamp<|im_end|>", "lamp<|im_end|>"), ("a rug", "rug")], k=1)
        options = {"schema": Quote, "system": "Name it.", "examples": examples}
        rendering = await client.render("a lamp", **options)
        result = await client.generate("a lamp", **options)
        assert rendering.tokens == result.usage.prompt_tokens
        assert rendering.text.endswith("a lamp<|im_end|>\n<|im_start|>assistant\n")
        kept = await client.render("a lamp", special_tokens="keep", **options)
        assert rendering.tokens >= kept.tokens + 8  # Both markers are spelled out.

    async def test_examples_shrink_to_fit_the_context(self, client):
        examples = Examples([(f"{word} " * 700, word) for word in ("lamp", "rug", "bed")], k=3)
        rendering = await client.render("rug", examples=examples, max_tokens=8)
        assert rendering.text.count("<|im_start|>assistant") == 3
        assert 1400 < rendering.tokens <= 2048 - 8

    async def test_shares_sum_to_one_at_any_temperature_and_harm_no_neighbour(self, client):
        ask = {"prompt": "I was charged twice.", "labels": LABELS, "system": "Label it."}
        cold, hot, neighbour = await asyncio.gather(
            client.classify(**ask, temperature=0),
            client.classify(**ask, temperature=2),
            client.generate("Count to five.", logprobs=2, max_tokens=6),
        )
        assert list(cold.probabilities) == LABELS
        assert sum(cold.probabilities.values()) == pytest.approx(1)
        assert cold.value == max(LABELS, key=cold.probabilities.get)
        assert hot.probabilities == pytest.approx(cold.probabilities, abs=0.1)
        assert {len(entry.top) for entry in neighbour.logprobs} == {2}

    async def test_hundreds_of_labels_take_few_steps_with_a_pool(self, client):
        labels = [f"{chr(97 + n % 26)}{chr(97 + n // 26)} topic" for n in range(300)]
        pairs = [
            ("My card is lost", "lost card"),
            ("I lost a card", "lost card"),
            ("Fees", labels[0]),
        ]
        result = await client.classify(
            "Card lost", [*labels, "lost card"], examples=Examples(pairs)
        )
        assert (result.value, len(result.probabilities)) == ("lost card", 301)
        assert result.usage.completion_tokens < 100

    async def test_sampled_calls_fit_their_signatures(self, client):
        options = {"tools": [price, multiply], "max_tokens": 48, "on_limit": "close"}
        steps = await asyncio.gather(
            client.step("A lamp?", tool_choice="required", temperature=1.5, seed=1, **options),
            client.step("7 times 12?", tool_choice="multiply", temperature=1.5, seed=2, **options),
        )
        expected = {"price": {"item": str}, "multiply": {"a": float, "b": float}}
        for call in (*steps[0].tool_calls, *steps[1].tool_calls):
            assert {name: type(value) for name, value in call.arguments.items()} == expected[
                call.name
            ]
        assert steps[0].tool_calls
        assert [call.name for call in steps[1].tool_calls] == ["multiply"]

    @pytest.mark.parametrize("schema", [Total, None])
    async def test_a_run_calls_its_tool_and_ends_in_an_answer(self, client, schema):
        options = {"temperature": 0, "max_tokens": 32, "on_limit": "close", "schema": schema}
        result = await client.run(
            "What does a desk cost?", tools=[price], tool_choice="price", max_steps=2, **options
        )
        _, called, returned, answered = result.messages
        arguments = json.loads(called["tool_calls"][0]["function"]["arguments"])
        assert returned["content"] == str(price(**arguments))
        assert isinstance(result.value, schema or str)
        assert answered["content"] == result.text != ""

    def test_a_run_is_streamed_and_waits_for_approval(self, client):
        options = {"tools": [price], "tool_choice": "price", "max_steps": 2, "max_tokens": 32}
        options |= {"schema": Total, "on_limit": "close"}
        for verdict in (True, False):
            asked = []

            def approve(call, verdict=verdict, asked=asked):
                asked.append(call)
                return verdict

            with BlockingClient(client).stream("A desk?", approve=approve, **options) as stream:
                deltas = iter(stream)
                called, returned, first = next(deltas), next(deltas), next(deltas)
                *_, last = stream.partials()
                result = stream.result()
            assert asked == [called.tool_call] == [returned.tool_result.call]
            assert returned.tool_result.refused != verdict
            assert returned.tool_result.value == (price(**asked[0].arguments) if verdict else None)
            assert (first.text[0], Total(**last.data)) == ("{", result.value)

    async def test_an_argument_quotes_users_and_tools_and_never_the_program(self, client):
        options = {"tools": [refund], "tool_choice": "refund", "system": "Use the order S-3000."}
        *_, thanks = history = [
            {"role": "user", "content": "My order is U-1000."},
            {"role": "assistant", "content": "Shall I refund M-4000?"},
            {"role": "user", "content": "Yes please."},
        ]
        called = await client.step(history, **options)
        assert called.tool_calls[0].arguments == {"order_id": "U-1000"}
        result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "Use T-2000"}
        again = await client.step([thanks, called.messages[-1], result], **options)
        assert again.tool_calls[0].arguments == {"order_id": "T-2000"}
        for on_limit in ("raise", "close"):
            with pytest.raises(RequestError, match="Nothing in the conversation meets the pattern"):
                await client.step([thanks], on_limit=on_limit, **options)

    async def test_a_history_that_is_too_long_is_measured_and_refused_with_counts(self, client):
        for size in (60, 300):
            tokens = (await client.render(chat(size))).tokens
            with pytest.raises(RequestError, match='on_overflow="trim"') as caught:
                await client.generate(chat(size))
            assert caught.value.prompt_tokens == tokens > caught.value.limit == 2048
        with pytest.raises(RequestError) as caught:
            await client.generate("word " * 50_000)
        assert caught.value.prompt_tokens == pytest.approx(50_000, rel=0.05)

    async def test_a_trimmed_history_leaves_max_tokens_and_is_read_from_the_cache(self, client):
        options = {"on_overflow": "trim", "max_tokens": 1500, "cache_salt": "one visitor"}
        options |= {"system": "Be brief.", "tools": [price], "schema": bool}
        rendering = await client.render(chat(64), **options)
        assert "Be brief." in rendering.text
        assert "price of one item" in rendering.text
        steps = [await client.step(chat(size), **options) for size in (64, 65, 66)]
        assert steps[0].dropped_messages == rendering.dropped_messages > 100
        assert steps[0].usage.prompt_tokens == rendering.tokens
        assert max(step.usage.prompt_tokens for step in steps) <= 2048 - 1500
        assert min(step.usage.prompt_tokens - step.usage.cached_tokens for step in steps) < 80

    def test_an_ordinary_function_is_shown_whole_and_called(self, client):
        tools = [partial(forecast, key="s3cret")]
        options = {"tools": tools, "tool_choice": "forecast", "on_limit": "close"}
        shown = BlockingClient(client).render("Rain in Porto?", **options).text
        for part in ("In English", '"default": 3', "Only for Europe.", "Returns: The sky."):
            assert part in shown
        assert "s3cret" not in shown
        result = BlockingClient(client).run("Rain in Porto?", max_steps=2, max_tokens=64, **options)
        assert result.messages[2]["content"] == "Clear, says s3cret"

    def test_a_chain_passes_on_neither_a_failed_row_nor_a_skipped_one(self, client):
        passed_on = []

        def prompt(row, previous):
            passed_on.append(previous)
            return f"Say {row}." if row else None

        good, bad, skipped, last = BlockingClient(client).chain(
            ["one", "two", "", "four"], prompt, check=lambda row, _: row != "two", max_tokens=4
        )
        assert passed_on == [None, good.result, good.result, good.result]
        assert isinstance(bad.error, InvalidOutputError)
        assert (skipped.result, skipped.error, last.error) == (None, None, None)

    async def test_an_image_for_a_text_model_fails_alone(self, client):
        picture = Image(PIL.Image.new("RGB", (8, 8)))
        beside = asyncio.create_task(client.generate("Hi", max_tokens=4))
        with pytest.raises(RequestError, match="not a multimodal model"):
            await client.generate([picture, "What is it?"])
        assert (await beside).text
