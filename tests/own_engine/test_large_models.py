"""What only a model that was trained to call tools, or to think, can show."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ThinkingPart

from asyncsdk import Client, TruncatedOutputError
from asyncsdk.integrations.pydantic_ai import LocalModel
from tests.models import THINKER, TOOL_USER
from tests.toolkit import Total, multiply, price

pytestmark = pytest.mark.large

SUM = "What is 17+25?"


class Answer(BaseModel):
    answer: int


def started(model, **arguments):
    client = Client(model, max_model_len=2048, defaults={"temperature": 0}, **arguments)
    yield asyncio.run(client.start())
    asyncio.run(client.aclose())


class TestTools:
    @pytest.fixture(scope="class")
    def client(self):
        yield from started(TOOL_USER)

    @pytest.mark.parametrize("schema", [None, Total])
    async def test_it_calls_a_tool_and_then_answers_of_its_own_accord(self, client, schema):
        result = await client.run("What does a desk cost?", tools=[price, multiply], schema=schema)
        assert [message["role"] for message in result.messages][1:] == [
            "assistant",
            "tool",
            "assistant",
        ]
        assert result.value == Total(total=80) if schema else "80" in result.value

    async def test_an_agent_calls_a_tool_and_gives_its_output_type(self, client):
        agent = Agent(LocalModel(client), tools=[price], output_type=Total)
        assert (await agent.run("What does a desk cost?")).output == Total(total=80)


class TestThinking:
    @pytest.fixture(scope="class")
    def client(self):
        yield from started(THINKER, reasoning_parser="deepseek_r1")

    async def test_the_thinking_is_in_reasoning_with_or_without_a_schema(self, client):
        options = {"thinking": True, "thinking_budget": 16, "max_tokens": 40}
        text, hidden, shown = await asyncio.gather(
            client.generate(SUM, **options),
            client.generate(SUM, schema=Answer, show_schema=False, **options),
            client.generate(SUM, schema=Answer, **options),
        )
        assert all("17" in result.reasoning for result in (text, hidden, shown))
        assert "think>" not in text.value
        assert hidden.value == shown.value == Answer(answer=42)

    async def test_closing_keeps_room_for_a_real_answer(self, client):
        result = await client.generate(
            SUM, schema=Answer, thinking=True, max_tokens=20, on_limit="close"
        )
        assert result.value == Answer(answer=42)

    @pytest.mark.parametrize("schema", [None, Answer])
    async def test_thinking_that_uses_up_the_tokens_is_carried_by_the_error(self, client, schema):
        with pytest.raises(TruncatedOutputError, match="thinking_budget") as caught:
            await client.generate(SUM, schema=schema, thinking=True, max_tokens=6)
        assert caught.value.reasoning.strip()

    async def test_tools_in_the_templates_own_format(self, client):
        result = await client.run(
            "What does a desk cost?", tools=[price], schema=Total, thinking=False
        )
        assert (result.value, result.messages[2]["content"]) == (Total(total=80), "80.0")

    async def test_an_agent_gets_the_thinking_as_a_part(self, client):
        settings = {"thinking": True, "max_tokens": 8}
        async with Agent(LocalModel(client), model_settings=settings).iter(SUM) as run:
            node = await run.next(run.next_node)
            node = await run.next(node)
        assert isinstance(node.model_response.parts[0], ThinkingPart)
