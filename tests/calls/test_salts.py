"""Which requests may share what the engine has cached."""

import json

import PIL.Image
import pytest

from asyncsdk import Client, Image, ToolCall
from asyncsdk.protocol.cache_salts import mark_for, shared_tokens
from asyncsdk.testing import ScriptedEngine
from tests.toolkit import price

HI = {"role": "user", "content": "Hi"}
GREETING = "Hello! How can I help you today?"
LONG = "Hello from a rainy harbour, where the gulls are loud and the last ferry has just left."
LAMP = ToolCall("", "price", {"item": "lamp"})


def sharing(engine):
    """Number the requests' salts in order of first use."""
    salts = list(dict.fromkeys(request.salt for request in engine.requests))
    return [salts.index(request.salt) for request in engine.requests]


def after(answer):
    return [HI, {"role": "assistant", "content": answer}, {"role": "user", "content": "More."}]


def as_a_browser_sends(messages):
    return json.loads(json.dumps(messages))


async def test_the_requests_of_one_call_or_run_share_a_salt():
    async with Client(engine := ScriptedEngine("x", "1", "a", "b", LAMP, "c", LAMP, "d")) as client:
        await client.generate("Hi", schema=int, retries=1)
        await client.sample("Hi", 2)
        await client.run("Hi", tools=[price])
        step = await client.step("Hi", tools=[price])
        result = {"role": "tool", "tool_call_id": step.tool_calls[0].id, "content": "12"}
        await client.step(as_a_browser_sends([*step.messages, result]), tools=[price])
    assert sharing(engine) == [0, 0, 1, 1, 2, 2, 3, 3]


async def test_two_visitors_who_got_one_answer_do_not_share_what_follows():
    async with Client(engine := ScriptedEngine(respond=lambda _: LONG)) as client:
        for prompt in ("Hi", "Hi", after(LONG), after(LONG)):
            await client.generate(as_a_browser_sends(prompt))
    assert sharing(engine) == [0, 1, 1, 2]


@pytest.mark.parametrize(("reply", "schema"), [(GREETING, None), (f'"{LONG}"', str)])
async def test_guessing_a_short_or_typed_answer_claims_nothing(reply, schema):
    async with Client(engine := ScriptedEngine(respond=lambda _: reply)) as client:
        first = await client.generate("Hi", schema=schema)
        await client.generate(as_a_browser_sends(after(first.text)))
        await client.generate(after(first.text))
    assert sharing(engine) == [0, 1, 0]


async def test_going_on_from_one_row_gives_no_share_in_the_others():
    async with Client(engine := ScriptedEngine(respond=lambda _: LONG)) as client:
        rows = [outcome async for outcome in client.map(["Hi", "My code is 73."], str)]
        await client.generate(after(rows[0].result.text))
    assert sharing(engine) == [0, 0, 1]


async def test_an_image_is_cached_under_the_salt():
    prompt = [Image(PIL.Image.new("RGB", (8, 8))), "What is it?"]
    async with Client(engine := ScriptedEngine(respond=lambda _: LONG)) as client:
        for salt in ("a", "a", "b", None, None):
            await client.generate(prompt, cache_salt=salt)
    ids = [request.prompt.messages[0]["content"][0]["uuid"] for request in engine.requests]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 4]


def test_a_prompt_that_does_not_start_as_marked_shares_nothing():
    salt = mark_for([1, 2, 3]) + "salt"
    assert [shared_tokens(salt, prompt) for prompt in ([1, 2, 3, 4], [1, 2, 4, 4], [1])] == [
        3,
        0,
        0,
    ]
    assert shared_tokens("salt", [1]) == shared_tokens(None, [1]) == 0
