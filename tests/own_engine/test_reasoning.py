"""A model that is steered through the markers of thinking, with SmolLM3's kind of template.

The same engine shows that a default which vLLM refuses beside drafts turns them off.
"""

import asyncio
import math

import pytest

from asyncsdk import Client, ConfigError, RequestError, TruncatedOutputError
from tests.hard_types import Lamp
from tests.models import SMALL
from tests.own_engine.thinker import END_OF_THINKING, thinking_tokenizer
from tests.sampling_fields import BASE, COPY, PERIOD
from tests.toolkit import REASONER, price

pytestmark = pytest.mark.slow

# Left to itself, this model often ends its turn at the first marker that it does not know.
ENDLESS = {"logit_bias": {PERIOD: 100.0}}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    own = Client(
        SMALL,
        tokenizer=thinking_tokenizer(tmp_path_factory.mktemp("tokenizer"), REASONER),
        max_model_len=512,
        defaults={"temperature": 0, "min_p": 0.01, "thinking": True},
    )
    asyncio.run(own.start())
    yield own
    asyncio.run(own.aclose())


async def test_constraint_starts_after_the_thinking_which_the_budget_counts(client):
    options = {"schema": Lamp, "on_limit": "close", "max_tokens": 40, "show_schema": False}
    async with client.stream("Why do lamps glow?", **options) as stream:
        deltas = [delta async for delta in stream]
        result = await stream.result()
    assert isinstance(result.value, Lamp)
    assert result.closed_early
    assert len(result.reasoning.split()) > 5
    assert "think>" not in result.reasoning + result.text
    assert "".join(delta.reasoning for delta in deltas) == result.reasoning
    assert "".join(delta.text for delta in deltas) == result.text


async def test_a_model_that_ends_its_own_thinking_is_constrained_from_there(client):
    eager = {"logit_bias": {END_OF_THINKING: 100.0}}
    result = await client.generate("Is the lamp on?", schema=Lamp, extra=eager, logprobs=0)
    assert result.logprobs[0].token_id == END_OF_THINKING
    assert (result.reasoning, type(result.value)) == (None, Lamp)


async def test_thinking_false_constrains_all_but_the_blank_line_after_the_empty_thought(client):
    result = await client.generate("Is the lamp on?", schema=Lamp, thinking=False, logprobs=0)
    written = "".join(entry.token for entry in result.logprobs)
    assert written.startswith(("{", "\n{", "\n\n{"))
    assert (result.reasoning, result.text[0]) == (None, "{")


@pytest.mark.parametrize("schema", [None, Lamp])
@pytest.mark.parametrize("budget", [0, 5])
async def test_a_budget_ends_the_thinking_whatever_earlier_text_holds(client, schema, budget):
    options = {"schema": schema, "thinking_budget": budget, "max_tokens": 24, "logprobs": 0}
    result = await client.generate("Is </think> a lamp?", extra=ENDLESS, **options)
    assert [entry.token_id for entry in result.logprobs].index(END_OF_THINKING) == budget
    assert (bool(result.reasoning), bool(result.text)) == (budget > 0, True)


@pytest.mark.parametrize("schema", [None, Lamp])
async def test_thinking_that_uses_up_the_tokens_is_an_error_that_carries_it(client, schema):
    with pytest.raises(TruncatedOutputError, match="thinking_budget") as caught:
        await client.generate("Why do lamps glow?", schema=schema, max_tokens=5, extra=ENDLESS)
    assert caught.value.reasoning == "....."


async def test_a_call_in_the_templates_own_format_follows_the_thinking(client):
    options = {"tool_choice": "price", "thinking_budget": 4, "max_tokens": 80, "on_limit": "close"}
    step = await client.step("What does a lamp cost?", tools=[price], **options)
    assert (bool(step.reasoning), [call.name for call in step.tool_calls]) == (True, ["price"])


async def test_min_p_has_its_effect_without_drafts(client):
    hot = BASE | {"temperature": 2.0, "seed": 1, "thinking": False}
    narrow, wide = await asyncio.gather(*(client.generate(**hot, min_p=p) for p in (0.99, 0)))
    assert narrow.text == COPY != wide.text


@pytest.mark.parametrize("bias", [{5: math.nan}, {5: math.inf}, {-1: 1.0}, {10**6: 1.0}, {"x": 1}])
async def test_bad_logit_bias_fails_alone(client, bias):
    async with client.stream(**BASE, thinking=False) as beside:
        with pytest.raises((ConfigError, RequestError), match="logit_bias"):
            await client.generate("Hi", extra={"logit_bias": bias})
        assert (await beside.result()).text == COPY


async def test_logit_bias_of_minus_infinity_bans_a_token(client):
    ban = {"logit_bias": {PERIOD: -math.inf}}
    result = await client.generate(**BASE, thinking=False, extra=ban)
    assert result.text.startswith(" beta gamma delta")
    assert not result.text.startswith(" beta gamma delta.\n")
