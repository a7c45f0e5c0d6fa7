"""A small model that was trained for tools, with no arguments."""

import asyncio

import pytest
from pydantic_ai import Agent

from asyncsdk import Client
from asyncsdk.integrations.pydantic_ai import LocalModel
from asyncsdk.tasks.extraction.second_look import SecondLook
from tests.integrations.test_pydantic_ai import forecast
from tests.models import GRANITE
from tests.server.task_conformance import refund
from tests.toolkit import Total, multiply, price

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:This model's chat template")]


@pytest.fixture(scope="module")
def client():
    own = asyncio.run(Client(GRANITE).start())
    yield own
    asyncio.run(own.aclose())


@pytest.mark.parametrize("schema", [None, Total])
async def test_it_calls_a_tool_and_then_answers_of_its_own_accord(client, schema):
    result = await client.run(
        "What is the price of a desk?", tools=[price, multiply], schema=schema
    )
    assert [message["role"] for message in result.messages][1:] == [
        "assistant",
        "tool",
        "assistant",
    ]
    assert result.value == Total(total=80) if schema else "80" in result.value


async def test_it_makes_two_calls_in_one_turn(client):
    step = await client.step("Look up the price of a lamp and the price of a desk.", tools=[price])
    assert [call.arguments for call in step.tool_calls] == [{"item": "lamp"}, {"item": "desk"}]


async def test_an_agent_calls_a_tool_and_gives_its_output_type(client):
    agent = Agent(LocalModel(client), tools=[price], output_type=Total)
    assert (await agent.run("What is the price of a desk?")).output == Total(total=80)


async def test_an_agent_and_a_step_get_the_same_prompt(client):
    question, tools = "What is the price of a desk?", [price, multiply, forecast]
    step = await client.step(question, tools=tools)
    _, response, *_ = (await Agent(LocalModel(client), tools=tools).run(question)).all_messages()
    assert response.usage.input_tokens == step.usage.prompt_tokens
    assert [(call.tool_name, call.args_as_dict()) for call in response.tool_calls] == [
        (call.name, call.arguments) for call in step.tool_calls
    ]


async def test_it_asks_for_an_id_that_nobody_has_given_and_then_uses_it(client):
    asked = []

    def refuse(call):
        asked.append(call.arguments)
        return False

    task = {"tools": [refund], "approve": refuse, "system": "Refund 50 euros at most."}
    first = await client.stream("I want a refund.", **task).result()
    assert (asked, len(first.messages)) == ([], 2)
    assert "order" in first.text.lower()
    history = [
        {"role": "user", "content": "My order A-1002 came broken."},
        {"role": "assistant", "content": "Shall I refund it?"},
        {"role": "user", "content": "Yes please."},
    ]
    deltas = [delta async for delta in client.stream(history, **task)]
    assert asked == [{"order_id": "A-1002"}]
    assert deltas[1].tool_result.refused
    assert len([delta for delta in deltas if delta.text]) > 1


async def test_a_second_look_tells_people_from_places(client):
    async def ask(conversations, schema, options):
        calls = (client.generate(each, schema=schema, **options) for each in conversations)
        return await asyncio.gather(*calls)

    true = ["Pablo Picasso", "Serena Williams", "Winston Churchill", "Jane Austen"]
    false = ["Madrid", "Kenya", "Lake Victoria", "New York"]
    people, places = ["Nelson Mandela", "Frida Kahlo"], ["Tokyo", "Brazil", "Mount Everest"]
    look = SecondLook(ask, {"system": "List the people."}, true, false)
    assert await look.likely(people + places) == {*true, *people}
