import pickle

import pytest

from asyncsdk import Client, Delta, InvalidOutputError, TruncatedOutputError
from asyncsdk.testing import ScriptedEngine

THINKING = (Delta(reasoning="Let me "), Delta(reasoning="see."))


@pytest.mark.parametrize("schema", [None, int])
async def test_thinking_that_leaves_no_answer_is_an_error_that_carries_it(schema):
    async with Client(ScriptedEngine((*THINKING, "42"))) as client:
        with pytest.raises(TruncatedOutputError, match="`thinking_budget`") as caught:
            await client.generate("17+25?", schema=schema, max_tokens=2)
    assert pickle.loads(pickle.dumps(caught.value)).reasoning == "Let me see."


async def test_text_that_has_begun_is_still_returned_when_it_is_cut_off():
    async with Client(ScriptedEngine((*THINKING, "It is 42"))) as client:
        result = await client.generate("17+25?", max_tokens=3)
    assert (result.value, result.finish_reason) == ("It i", "length")


async def test_an_invalid_answer_carries_its_reasoning():
    async with Client(ScriptedEngine((*THINKING, "many"))) as client:
        with pytest.raises(InvalidOutputError) as caught:
            await client.generate("17+25?", schema=int)
    assert (caught.value.reasoning, caught.value.text) == ("Let me see.", "many")


async def test_a_budget_with_thinking_off_warns_unless_it_is_a_default():
    engine = ScriptedEngine(respond=lambda _: "Hi")
    async with Client(engine, defaults={"thinking_budget": 8}) as client:
        await client.generate("Hi", thinking=False)
        with pytest.warns(UserWarning, match="`thinking_budget` has no effect"):
            await client.generate("Hi", thinking=False, thinking_budget=4)
    assert not any("thinking_budget" in request.options for request in engine.requests)
