"""What only a model that was trained to call tools, or to think, can show."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ThinkingPart

from asyncsdk import Client, TruncatedOutputError
from asyncsdk.integrations.pydantic_ai import LocalModel
from tests.models import GRANITE_3, THINKER, TOOL_USER
from tests.toolkit import Total, multiply, price

pytestmark = pytest.mark.large

SUM = "What is 17+25?"


class Answer(BaseModel):
    answer: int


def started(model):
    client = Client(model)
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


class TestGranite3:
    """Its thought is in tags of plain text, and its template writes no calls."""

    @pytest.fixture(scope="class")
    def client(self):
        yield from started(GRANITE_3)

    @pytest.mark.parametrize("schema", [None, Total])
    async def test_it_calls_a_tool_and_answers(self, client, schema):
        result = await client.run("What does a desk cost?", tools=[price, multiply], schema=schema)
        assert result.messages[2]["content"] == "80.0"
        assert result.value == Total(total=80) if schema else "80" in result.value

    async def test_it_thinks_only_when_asked_to(self, client):
        unasked, text, typed = await asyncio.gather(
            client.generate(SUM, schema=Answer),
            client.generate(SUM, thinking=True),
            client.generate(SUM, schema=Answer, thinking=True),
        )
        assert (unasked.reasoning, unasked.value) == (None, Answer(answer=42))
        assert ("17" in text.reasoning, "42" in text.text) == (True, True)
        assert not any(tag in text.reasoning + text.text for tag in ("think>", "response>"))
        assert (bool(typed.reasoning), typed.value) == (True, Answer(answer=42))


class TestThinking:
    @pytest.fixture(scope="class")
    def client(self):
        yield from started(THINKER)

    async def test_with_no_arguments_it_thinks_and_then_gives_a_typed_value(self, client):
        result = await client.generate(SUM, schema=Answer)
        assert ("17" in result.reasoning, result.value) == (True, Answer(answer=42))

    async def test_an_answer_after_a_short_budget_starts_as_an_answer_does(self, client):
        result = await client.generate(SUM, thinking_budget=12, max_tokens=40, temperature=0)
        assert result.text[:20].isascii()
        assert result.text[0].isalnum()

    async def test_labels_are_scored_with_no_thought(self, client):
        result = await client.classify("Is the sea salty?", ["Yes", "No"])
        assert (result.value, result.reasoning) == ("Yes", None)

    async def test_the_thinking_is_in_reasoning_with_or_without_a_schema(self, client):
        options = {"thinking": True, "thinking_budget": 16, "max_tokens": 40, "temperature": 0}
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
            SUM, schema=Answer, thinking=True, max_tokens=24, on_limit="close", temperature=0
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
