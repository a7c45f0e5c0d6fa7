"""A model that is steered through the markers of thinking.

The same engine shows that a default which vLLM refuses beside drafts turns them off.
"""

import asyncio

import pytest

from asyncsdk import Client
from tests.hard_types import Lamp
from tests.models import SMALL
from tests.process.thinker import END_OF_THINKING, thinking_tokenizer


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    own = Client(
        SMALL,
        tokenizer=thinking_tokenizer(tmp_path_factory.mktemp("tokenizer")),
        reasoning_parser="deepseek_r1",
        max_model_len=512,
        defaults={"temperature": 0, "min_p": 0.01},
    )
    asyncio.run(own.start())
    yield own
    asyncio.run(own.aclose())


async def test_constraint_starts_after_the_thinking_which_the_budget_counts(client):
    options = {"schema": Lamp, "on_limit": "close", "max_tokens": 30, "show_schema": False}
    async with client.stream("Why do lamps glow?", **options) as stream:
        deltas = [delta async for delta in stream]
        result = await stream.result()
    assert isinstance(result.value, Lamp)
    assert (result.usage.completion_tokens, result.closed_early) == (30, True)
    assert len(result.reasoning.split()) > 5
    assert "think>" not in result.reasoning + result.text
    assert "".join(delta.reasoning for delta in deltas) == result.reasoning
    assert "".join(delta.text for delta in deltas) == result.text


async def test_a_model_that_ends_its_own_thinking_is_constrained_from_there(client):
    eager = {"logit_bias": {END_OF_THINKING: 100.0}}
    result = await client.generate("Is the lamp on?", schema=Lamp, extra=eager, logprobs=0)
    assert result.logprobs[0].token_id == END_OF_THINKING
    assert (result.reasoning, type(result.value)) == (None, Lamp)


async def test_thinking_false_constrains_from_the_first_token(client):
    result = await client.generate("Is the lamp on?", schema=Lamp, thinking=False, logprobs=0)
    assert result.logprobs[0].token.startswith("{")
    assert result.reasoning is None
