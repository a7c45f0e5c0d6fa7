"""Conversations that outgrow the context."""

import pickle
import random
from itertools import pairwise

import pytest

from asyncsdk import (
    BlockingClient,
    Client,
    ConfigError,
    Examples,
    RequestError,
    ToolCall,
    TruncatedOutputError,
)
from asyncsdk.testing import ScriptedEngine
from tests.toolkit import price

SYSTEM = {"role": "system", "content": "Be kind..."}
TRIM = {"on_overflow": "trim", "max_tokens": 50}


def scripted(*replies, context_length=450):
    """Each character is a token."""
    return ScriptedEngine(
        *replies, respond=lambda _: "Fine.", token_size=1, context_length=context_length
    )


def said(role, text, size=20):
    return {"role": role, "content": str(text).ljust(size, ".")}


def chat(exchanges):
    turns = [said(role, number) for number in range(exchanges) for role in ("user", "assistant")]
    return [SYSTEM, *turns, said("user", "Last")]


def calling(*ids):
    calls = [{"id": id_, "function": {"name": "price", "arguments": "{}"}} for id_ in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def test_by_default_the_error_has_counts_and_render_measures():
    with BlockingClient(scripted()) as client:
        with pytest.raises(RequestError, match='on_overflow="trim"') as caught:
            client.generate(chat(20))
        assert client.render(chat(20)).tokens == caught.value.prompt_tokens == 830
        assert client.render(chat(300)).tokens == 12_030  # It has more messages than tokens fit.
        assert "Look up the price" in client.render(chat(20), tools=[price]).text
        with pytest.raises(TruncatedOutputError, match="takes 448 of the context's 450 tokens"):
            client.generate("a" * 448, schema=int, show_schema=False)
    assert pickle.loads(pickle.dumps(caught.value)).limit == 450


@pytest.mark.parametrize("prompt", [chat(300), "a" * 17_000_000], ids=["messages", "characters"])
async def test_a_quick_refusal_has_counts_too(prompt):
    async with Client(scripted()) as client:
        with pytest.raises(RequestError) as caught:
            await client.generate(prompt)
    assert caught.value.prompt_tokens > caught.value.limit == 450


@pytest.mark.parametrize("exchanges", [9, 10, 40, 300])
def test_the_system_text_and_the_newest_exchanges_stay_and_max_tokens_fits(exchanges):
    history = chat(exchanges)
    with BlockingClient(engine := scripted(), defaults=TRIM) as client:
        result, rendering = client.generate(history), client.render(history)
    dropped = result.dropped_messages
    assert (dropped > 0, dropped % 2) == (exchanges > 9, 0)
    assert list(engine.requests[0].prompt.messages) == [SYSTEM, *history[1 + dropped :]]
    assert 200 <= result.usage.prompt_tokens <= 450 - 50
    assert (rendering.tokens, rendering.dropped_messages) == (result.usage.prompt_tokens, dropped)


async def test_with_no_max_tokens_the_answer_gets_its_default_or_half_the_context():
    for context, room in ((450, 225), (4000, 4000 - 1024)):
        async with Client(scripted(context_length=context)) as client:
            sizes = [(await client.render(chat(n), on_overflow="trim")).tokens for n in range(99)]
        assert room - 40 < max(sizes) <= room


@pytest.mark.parametrize("keeps_all", [True, False])
async def test_most_turns_start_as_the_turn_before_did(keeps_all):
    sizes, history = random.Random(0), [SYSTEM]
    async with Client(engine := scripted(context_length=1500)) as client:
        for turn in range(200):
            history.append(said("user", turn, sizes.randint(5, 60)))
            result = await client.generate(history, **TRIM)
            history.append(said("assistant", turn, sizes.randint(5, 60)))
            if not keeps_all:
                del history[1 : 1 + result.dropped_messages]
    starts = [request.prompt.messages[1] for request in engine.requests]
    assert 5 < sum(before != after for before, after in pairwise(starts)) < 30


async def test_no_cut_parts_a_call_from_its_result_or_loses_a_system_message():
    history = [SYSTEM]
    for number in range(12):
        results = [{**said("tool", number), "tool_call_id": id_} for id_ in "ab"]
        history += [said("user", number), calling("a", "b"), results[0]]
        history += [said("user", "Hurry"), results[1], said("assistant", number)]
    history.insert(7, later := said("system", "Be brief"))
    async with Client(engine := scripted(context_length=1400)) as client:
        for max_tokens in range(200, 1400, 30):
            await client.generate(history, on_overflow="trim", max_tokens=max_tokens)
    for messages in (request.prompt.messages for request in engine.requests):
        assert (messages[0], later in messages, messages[-1]) == (SYSTEM, True, history[-1])
        roles = [each["role"] for each in messages if each["role"] != "system"]
        assert roles[0] == "user"
        assert roles.count("tool") == 2 * sum("tool_calls" in each for each in messages)


async def test_a_long_run_loses_its_oldest_calls_but_not_its_question_or_its_record():
    def read(page: int):
        return str(page) * 150

    engine = scripted(*(ToolCall("", "read", {"page": page}) for page in range(6)))
    async with Client(engine) as client:
        result = await client.run([*chat(1)[:-1], said("user", "Read")], tools=[read], **TRIM)
    system, question, *turns = engine.requests[-1].prompt.messages
    assert (system, question, turns[-1]["content"]) == (SYSTEM, said("user", "Read"), "5" * 150)
    assert turns[0]["tool_calls"]
    assert len(result.messages) == 4 + 12 + 1 == 2 + len(turns) + result.dropped_messages + 1


async def test_history_goes_before_examples_and_the_last_message_never_does():
    examples = Examples([("Last", "x" * 60)])
    async with Client(engine := scripted()) as client:
        await client.generate(chat(20), examples=examples, **TRIM)
        assert engine.requests[0].prompt.messages[2]["content"] == "x" * 60
        near = await client.generate([*chat(3), said("user", "a", 420)], **TRIM)
        assert near.dropped_messages == 7
        with pytest.raises(RequestError, match="it has 510 tokens"):
            await client.generate([*chat(3), said("user", "a", 500)], **TRIM)


async def test_a_max_tokens_that_could_never_fit_does_not_cost_the_whole_history():
    async with Client(scripted(), defaults={**TRIM, "max_tokens": 4000}) as client:
        assert (await client.generate(chat(4))).dropped_messages == 0
        assert 100 < (await client.generate(chat(20))).usage.prompt_tokens <= 225


async def test_a_retrys_feedback_gets_room_too():
    async with Client(engine := scripted("wrong " * 8, "7")) as client:
        result = await client.generate(chat(9), schema=int, show_schema=False, retries=1, **TRIM)
    assert (result.value, len(engine.requests[0].prompt.messages)) == (7, 20)
    assert result.dropped_messages > 0


async def test_bad_input():
    async with Client(scripted()) as client:
        with pytest.raises(ConfigError, match="raw prompt has none"):
            await client.generate("Hi", raw=True, **TRIM)
        with pytest.raises(RequestError, match="20,002 messages; the limit is 20,000"):
            await client.generate(chat(10_000), **TRIM)
        with pytest.raises(ConfigError, match="needs `tools`"):
            await client.render("Hi", tool_choice="none")
