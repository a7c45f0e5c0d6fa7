"""vLLM's `thinking_token_budget`, on an engine with both a reasoning parser and drafts."""

import asyncio

import pytest

from asyncsdk import Client
from tests.hard_types import Lamp
from tests.models import SMALL
from tests.own_engine.thinker import END_OF_THINKING, thinking_tokenizer
from tests.sampling_fields import COPY, LINE, PROMPT

pytestmark = pytest.mark.faults

UNDRAFTED, DRAFTED = "Why do lamps glow?<think>", LINE * 6 + "<think>"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    own = Client(
        SMALL,
        tokenizer=thinking_tokenizer(tmp_path_factory.mktemp("tokenizer")),
        reasoning_parser="deepseek_r1",
        max_model_len=512,
        drafts=True,
        defaults={"temperature": 0, "raw": True},
    )
    asyncio.run(own.start())
    yield own
    asyncio.run(own.aclose())


async def thinking_length(client, prompt, budget, **options):
    extra = {"thinking_token_budget": budget, **options.pop("extra", {})}
    async with client.stream(prompt, extra=extra, **options) as stream:
        token_ids = [token_id async for delta in stream for token_id in delta.token_ids]
        await stream.result()
    return token_ids.index(END_OF_THINKING)


@pytest.mark.parametrize("prompt", [UNDRAFTED, DRAFTED], ids=["undrafted", "drafted"])
@pytest.mark.parametrize(
    ("other_prompt", "other_text"),
    [("1, 2, 3, 4, 5,", " 6, 7, 8, 9"), (PROMPT, COPY)],
    ids=["beside no drafts", "beside drafts"],
)
async def test_budget_ends_its_own_thinking_only(client, prompt, other_prompt, other_text):
    def neighbour():
        return client.generate(other_prompt, thinking=False, max_tokens=11)

    budgets = [0, 1, 4, 7, 12]
    endless = {"max_tokens": 16, "extra": {"min_tokens": 16}}
    first, *lengths, last = await asyncio.gather(
        neighbour(),
        *(thinking_length(client, prompt, budget, **endless) for budget in budgets),
        neighbour(),
    )
    assert lengths == budgets
    assert first.text.startswith(other_text)
    assert last.text.startswith(other_text)


async def test_constraint_starts_where_the_budget_ends(client):
    budgets = [0, 4, 9]
    calls = [thinking_length(client, DRAFTED, budget, schema=Lamp) for budget in budgets]
    assert await asyncio.gather(*calls) == budgets


async def test_a_request_that_ends_within_its_budget_leaves_it_to_nobody(client):
    """The neighbour is last in the batch, so it moves into the row of the finished request."""
    unspent = {"max_tokens": 3, "extra": {"thinking_token_budget": 6}}
    async with (
        client.stream(UNDRAFTED, **unspent),
        client.stream("1, 2, 3, 4, 5,", thinking=False, max_tokens=11) as neighbour,
    ):
        token_ids = [token_id async for delta in neighbour for token_id in delta.token_ids]
        assert END_OF_THINKING not in token_ids
        assert (await neighbour.result()).text.startswith(" 6, 7, 8, 9")
