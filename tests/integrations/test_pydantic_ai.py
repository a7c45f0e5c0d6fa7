"""Pydantic AI's real `Agent`, over a scripted engine."""

import threading
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    ImageUrl,
    ModelRetry,
    NativeOutput,
    PromptedOutput,
    ThinkingPart,
    ToolOutput,
    UnexpectedModelBehavior,
    UserError,
)

from asyncsdk import Client, ConfigError, Delta, Quote, ToolCall
from asyncsdk.integrations.pydantic_ai import LocalModel
from asyncsdk.testing import ScriptedEngine
from tests.calls.test_images import flag, pictures_in, saved
from tests.tasks.test_signatures import numpy, sphinx
from tests.toolkit import Total, multiply, price

LAMP = ToolCall("", "price", {"item": "lamp"})


def final(**arguments):
    return ToolCall("", "final_result", arguments)


async def test_text_with_instructions_history_and_settings():
    async with Client(engine := ScriptedEngine("Hello there", "Again")) as client:
        model = LocalModel(client, settings={"temperature": 0.5, "seed": 3})
        agent = Agent(model, system_prompt="Be kind.", instructions="Be brief.")
        first = await agent.run("Hi", model_settings={"max_tokens": 9, "stop_sequences": ["!"]})
        await agent.run("More", message_history=first.all_messages())
    assert (first.output, first.response.finish_reason) == ("Hello there", "stop")
    assert (first.usage.output_tokens, first.response.model_name) == (3, "scripted")
    assert engine.requests[0].options == {
        "temperature": 0.5,
        "seed": 3,
        "max_tokens": 9,
        "stop": ["!"],
        "cache_salt": engine.requests[0].options["cache_salt"],  # It is the conversation's.
    }
    assert [(each["role"], each["content"]) for each in engine.requests[1].prompt.messages] == [
        ("system", "Be kind.\n\nBe brief."),
        ("user", "Hi"),
        ("assistant", "Hello there"),
        ("user", "More"),
    ]


async def test_function_tools_and_an_output_tool():
    replies = [LAMP, ToolCall("", "multiply", {"a": 7, "b": 12})], final(total=84)
    async with Client(engine := ScriptedEngine(*replies)) as client:
        agent = Agent(LocalModel(client), tools=[price, multiply], output_type=ToolOutput(Total))
        assert (await agent.run("7 lamps?")).output == Total(total=84)
    first, second = engine.requests
    assert (list(first.tools.callable_schemas()), first.tools.required) == (
        ["price", "multiply", "final_result"],
        True,
    )
    _, called, *results = second.prompt.messages
    assert [each["content"] for each in results] == ["12.0", "84.0"]
    assert [each["tool_call_id"] for each in results] == [
        each["id"] for each in called["tool_calls"]
    ]


@pytest.mark.parametrize(
    ("output", "is_masked"),
    [(lambda kind: kind, True), (NativeOutput, True), (PromptedOutput, False)],
)
async def test_the_output_is_native_unless_it_is_prompted(output, is_masked):
    async with Client(engine := ScriptedEngine(LAMP, Total(total=12))) as client:
        agent = Agent(LocalModel(client), tools=[price], output_type=output(Total))
        assert (await agent.run("A lamp?")).output == Total(total=12)
    assert bool(engine.requests[1].spec) == is_masked


@pytest.mark.parametrize(("with_no_schema", "calls"), [("It is 12.", 1), (LAMP, 2)])
async def test_a_call_is_repeated_only_if_the_output_type_did_not_force_it(with_no_schema, calls):
    replies = (LAMP, LAMP, with_no_schema, Total(total=12))
    async with Client(ScriptedEngine(*replies)) as client:
        result = await Agent(LocalModel(client), tools=[price], output_type=Total).run("A lamp?")
    async with Client(ScriptedEngine(*replies)) as client:
        same_run = await client.run("A lamp?", tools=[price], schema=Total)
    assert (result.output, result.usage.tool_calls) == (Total(total=12), calls)
    assert result.usage.output_tokens == same_run.usage.completion_tokens


async def test_an_answer_in_place_of_a_forced_call_streams_and_leaving_aborts_it():
    unfinished = ('{"total": 12', threading.Event())
    async with Client(ScriptedEngine(LAMP, LAMP, "It is 12.", unfinished)) as client:
        agent = Agent(LocalModel(client), tools=[price], output_type=Total)
        async with agent.run_stream("A lamp?") as stream:
            async for response in stream.stream_response(debounce_by=None):
                if response.text == unfinished[0]:
                    break
            await stream.cancel()
        assert (response.tool_calls, (await client.stats()).in_flight) == ([], 0)


async def test_an_invalid_call_after_a_result_reaches_the_agents_retries():
    invalid = ToolCall("", "price", {"item": 3})
    async with Client(engine := ScriptedEngine(LAMP, invalid, Total(total=12))) as client:
        agent = Agent(LocalModel(client), tools=[price], output_type=Total)
        assert (await agent.run("A lamp?")).output == Total(total=12)
    *_, called, complaint = engine.requests[2].prompt.messages
    assert called["tool_calls"][0]["function"]["arguments"] == '{"item":3}'
    assert "item" in complaint["content"]


async def test_the_agents_own_retries_get_invalid_calls():
    async with Client(
        engine := ScriptedEngine(final(total="many"), final(total=-1), final(total=1))
    ) as client:
        agent = Agent(LocalModel(client), output_type=Total, retries=2)

        @agent.output_validator
        def positive(value: Total) -> Total:
            if value.total < 0:
                raise ModelRetry("It is positive.")
            return value

        assert (await agent.run("Go")).output == Total(total=1)
    assert "It is positive." in engine.requests[2].prompt.messages[-1]["content"]


async def test_text_streams_before_its_end_and_leaving_aborts_it():
    async with Client(ScriptedEngine(("One, two", threading.Event()))) as client:
        async with Agent(LocalModel(client)).run_stream("Count") as stream:
            async for text in stream.stream_text(debounce_by=None):
                if text == "One, two":
                    break
            await stream.cancel()
        assert (await client.stats()).in_flight == 0


async def test_an_output_type_streams():
    async with Client(ScriptedEngine(final(total=84))) as client:
        agent = Agent(LocalModel(client), output_type=Total)
        async with agent.run_stream("Go") as stream:
            assert await stream.get_output() == Total(total=84)


async def test_thinking_is_a_part_of_its_own():
    thought = (Delta(reasoning="Hm, "), Delta(reasoning="so."), "\n42")
    async with Client(engine := ScriptedEngine(thought, thought)) as client:
        agent = Agent(LocalModel(client), model_settings={"thinking": True})
        result = await agent.run("17+25?")
        with pytest.raises(UnexpectedModelBehavior, match="token limit"):
            await agent.run("17+25?", model_settings={"max_tokens": 2})
    part = result.response.parts[0]
    assert (type(part), part.content, result.output) == (ThinkingPart, "Hm, so.", "42")
    assert engine.requests[0].options["thinking"] is True


async def test_images_are_taken_as_bytes_and_never_fetched():
    picture = BinaryContent(saved(flag()), media_type="image/png")
    async with Client(engine := ScriptedEngine("A flag")) as client:
        agent = Agent(LocalModel(client))
        await agent.run(["What is it?", picture])
        with pytest.raises(UserError, match=r"fetches nothing.*ImageUrl"):
            await agent.run([ImageUrl("https://example.invalid/a.png")])
    assert [each.size for each in pictures_in(engine.requests[0])] == [(40, 20)]


async def test_tool_settings_reach_the_mask():
    async with Client(engine := ScriptedEngine("No", "No")) as client:
        agent = Agent(LocalModel(client), tools=[price])
        await agent.run("Go", model_settings={"parallel_tool_calls": False})
        await agent.run("Go", model_settings={"tool_choice": "none"})
    assert (engine.requests[0].tools.several, engine.requests[1].tools) == (False, None)


class Place(BaseModel):
    """A place."""

    city: Quote
    unit: Literal["C", "F"] = "C"


def forecast(places: list[Place], days: int = 3, since: date | None = None) -> dict[str, float]:
    """Forecast the
    weather.

    Args:
        days: How many,
            from today.

    Only for Europe.

    Note:
        It is <slow>.

    Returns:
        By city: the temperature.
    """
    return {"Porto": 21.5}


def forget(): ...


@pytest.mark.parametrize("schema", [None, Place])
async def test_the_engine_is_given_what_a_run_would_give_it(schema):
    tools = [forecast, price, forget, numpy, sphinx]
    replies = ToolCall("", "forecast", {"places": [{"city": "Porto"}]}), Place(city="Porto")
    async with Client(engine := ScriptedEngine(*replies, *replies)) as client:
        await client.run("In Porto?", tools=tools, schema=schema, system="Be brief.")
        agent = Agent(
            LocalModel(client), tools=tools, output_type=schema or str, instructions="Be brief."
        )
        await agent.run("In Porto?")
        texts = [(await engine.render(request)).text for request in engine.requests]
    assert texts[:2] == texts[2:]
    assert engine.requests[1].tools == engine.requests[3].tools


async def test_a_picture_from_a_tool_is_in_its_result():
    def draw():
        return ["A flag", BinaryContent(saved(flag()), media_type="image/png")]

    async with Client(engine := ScriptedEngine(ToolCall("", "draw", {}), "Done")) as client:
        await Agent(LocalModel(client), tools=[draw]).run("Go")
    text, picture = engine.requests[1].prompt.messages[-1]["content"]
    assert (text, picture["type"]) == ("A flag", "image_url")


def test_it_takes_only_a_client():
    with pytest.raises(ConfigError, match="takes a Client"):
        LocalModel("a/model")
