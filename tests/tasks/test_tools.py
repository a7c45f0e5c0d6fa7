import asyncio
import json
import pickle
import threading
from datetime import date

import pytest
from pydantic import BaseModel

from asyncsdk import (
    BlockingClient,
    Choice,
    Client,
    ConfigError,
    Delta,
    InvalidOutputError,
    Quote,
    SchemaError,
    ToolCall,
    TruncatedOutputError,
)
from asyncsdk.testing import ScriptedEngine
from tests.toolkit import Total, multiply, price

LAMP = ToolCall("", "price", {"item": "lamp"})
WEATHER = {"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}}}


def call(name, /, **arguments):
    return ToolCall("", name, arguments)


async def test_a_step_gives_calls_or_an_answer_and_can_be_continued():
    engine = ScriptedEngine(("Let me see. ", LAMP, call("weather", city="Oslo")), Total(total=84))
    task = {"tools": [price, WEATHER], "schema": Total, "system": "Be exact."}
    async with Client(engine) as client:
        first = await client.step("7 lamps?", **task)
        assert first.answer is None
        assert [(each.name, each.arguments) for each in first.tool_calls] == [
            ("price", {"item": "lamp"}),
            ("weather", {"city": "Oslo"}),
        ]
        assert len({each.id for each in first.tool_calls}) == 2
        assert json.loads(json.dumps(first.messages))[1]["content"] == "Let me see."
        result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "12"}
        second = await client.step([*first.messages, result], **task)
    assert (second.tool_calls, second.answer.value) == ((), Total(total=84))
    assert [each["role"] for each in second.messages] == ["user", "assistant", "tool", "assistant"]
    assert second.answer.messages == second.messages
    assert engine.requests[1].prompt.messages[0]["content"].count("Be exact.") == 1


async def test_run_gives_functions_typed_arguments_and_their_results_as_text():
    class Guest(BaseModel):
        name: str

    class Hotel:
        def book(self, guest: Guest, /, day: date, *, nights: int = 2):
            return {"who": guest.name, "year": day.year, "nights": nights, "key": Hotel}

    replies = (
        [LAMP, call("book", guest={"name": "Zoë"}, day="2027-01-02")],
        call("multiply", a=7, b=12),
    )
    async with Client(ScriptedEngine(*replies, Total(total=84))) as client:
        result = await client.run("Go", tools=[price, multiply, Hotel().book], schema=Total)
    texts = [message["content"] for message in result.messages if message["role"] == "tool"]
    assert texts == ["12.0", f'{{"who":"Zoë","year":2027,"nights":2,"key":"{Hotel}"}}', "84.0"]
    assert result.value == Total(total=84)
    assert result.messages[-1] == {"role": "assistant", "content": '{"total": 84.0}'}
    assert result.usage.completion_tokens == 2 + 1 + 4


async def test_the_calls_of_a_step_run_together_and_plain_ones_off_the_loop():
    both = threading.Barrier(2, timeout=30)

    def meet() -> str:
        both.wait()
        return threading.current_thread().name

    async with Client(ScriptedEngine([call("meet"), call("meet")], "Met")) as client:
        result = await client.run("Go", tools=[meet])
    assert threading.current_thread().name not in str(result.messages)


class Waiting:
    def __init__(self):
        self.started, self.stopped = asyncio.Event(), False

    async def wait(self) -> str:
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.stopped = True


async def test_a_tools_exception_propagates_with_the_conversation_and_stops_the_others():
    waiting = Waiting()

    async def fail(code: int):
        await waiting.started.wait()
        raise KeyError(code)

    engine = ScriptedEngine(LAMP, [call("wait"), call("fail", code=7)])
    async with Client(engine) as client:
        with pytest.raises(KeyError, match="called the tool 'fail'") as caught:
            await client.run("Go", tools=[price, waiting.wait, fail])
    roles = [message["role"] for message in caught.value.messages]
    assert (roles, waiting.stopped) == (["user", "assistant", "tool", "assistant"], True)


async def test_one_timeout_covers_the_tools_and_cancelling_stops_them():
    async with Client(ScriptedEngine(respond=lambda _: call("wait"))) as client:
        waiting = Waiting()
        running = asyncio.create_task(client.run("Go", tools=[waiting.wait]))
        await waiting.started.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert waiting.stopped
        with pytest.raises(TimeoutError, match=r"timeout of 1\.5 s") as caught:
            await client.run("Go", tools=[Waiting().wait], timeout=1.5)
        assert caught.value.messages[0]["content"] == "Go"


async def test_the_last_step_must_answer_and_a_choice_holds_for_the_first():
    engine = ScriptedEngine(respond=lambda request: LAMP if request.tools.definitions else "12")
    async with Client(engine) as client:
        result = await client.run("Go", tools=[price], schema=int, max_steps=3, tool_choice="price")
    assert result.value == 12
    uses = [
        (each.tools.only, len(each.tools.definitions), bool(each.spec)) for each in engine.requests
    ]
    repeat_check = (None, 1, False)
    assert uses == [(("price",), 1, False), (None, 1, True), repeat_check, (None, 0, True)]


async def test_arguments_that_fail_validation_are_retried_or_reported():
    def greet(name: Quote): ...

    wrong, right = call("greet", name="Bob"), call("greet", name="Ana")
    async with Client(engine := ScriptedEngine(wrong, right, wrong, LAMP, "No")) as client:
        step = await client.step("Greet Ana.", tools=[greet], retries=1)
        assert step.tool_calls[0].arguments == {"name": "Ana"}
        assert engine.requests[1].tools.required
        assert '"Bob"' in engine.requests[1].prompt.messages[-2]["content"]
        for message in ("'greet' does not fit", "called 'price'", "called no tool"):
            with pytest.raises(InvalidOutputError, match=message):
                await client.step("Greet Ana.", tools=[greet], tool_choice="required")


async def test_calls_that_are_cut_off_are_an_error_but_text_is_not():
    async with Client(ScriptedEngine([LAMP, LAMP], "A long answer")) as client:
        with pytest.raises(TruncatedOutputError):
            await client.step("Go", tools=[price], max_tokens=1)
        step = await client.step("Go", tools=[price], max_tokens=1)
    assert step.answer.finish_reason == "length"


async def test_a_step_keeps_its_reasoning():
    async with Client(ScriptedEngine((Delta(reasoning="Hm."), LAMP))) as client:
        assert (await client.step("Go", tools=[price])).reasoning == "Hm."


def variadic(*words: str): ...
def unknown_type(thing: "Missing"): ...  # noqa: F821
def no_json(lock: threading.Event): ...


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"tools": price}, ConfigError, "must be a list"),
        ({"tools": ["price"]}, ConfigError, "a function or an OpenAI-shaped dict"),
        ({"tools": [lambda x: x]}, ConfigError, "not '<lambda>'"),
        ({"tools": [price, price]}, ConfigError, "Two tools have the name 'price'"),
        ({"tools": [variadic]}, ConfigError, r"takes \*words"),
        ({"tools": [unknown_type]}, ConfigError, "'unknown_type' cannot be read.*Missing"),
        ({"tools": [no_json]}, SchemaError, "In the tool 'no_json'"),
        ({"tools": [{"type": "web_search"}]}, ConfigError, "must be 'function'"),
        ({"tools": [{"name": "a", "input_schema": {}}]}, ConfigError, "Call it 'parameters'"),
        ({"tools": [{"name": "a", "parameters": {"type": "dict"}}]}, ConfigError, "type 'object'"),
        (
            {"tools": [{"name": "a", "parameters": {"x": {"type": "string"}}}]},
            ConfigError,
            "no JSON Schema",
        ),
        ({"tools": [WEATHER]}, ConfigError, "each must be a function"),
        ({"tools": [WEATHER] * 257}, ConfigError, "the limit is 256"),
        ({"tool_choice": "cost"}, ConfigError, r"names: \['price'\]"),
        ({"tool_choice": "required", "max_steps": 1}, ConfigError, "at least 2"),
        ({"max_steps": 0}, ConfigError, "max_steps"),
        ({"raw": True}, ConfigError, "raw=True cannot go with tools"),
        ({"stop": "."}, ConfigError, "`stop` cannot go with tools"),
        ({"schema": Choice(["a"]), "evidence": True}, ConfigError, "cannot go with tools"),
        ({"schema": "int", "tool_choice": "required"}, SchemaError, "not a schema"),
    ],
)
async def test_bad_input_is_refused_before_the_model_runs(arguments, kind, message):
    async with Client(engine := ScriptedEngine()) as client:
        with pytest.raises(kind, match=message):
            await client.run("Go", **{"tools": [price], **arguments})
    assert not engine.requests


async def test_generate_says_which_calls_take_tools():
    async with Client(ScriptedEngine()) as client:
        with pytest.raises(ConfigError, match="`run`, `stream` or `step`"):
            await client.generate("Go", tools=[price])


def test_the_blocking_client_runs_tools():
    with BlockingClient(ScriptedEngine(call("multiply", a=2, b=3), "6")) as client:
        assert client.run("Go", tools=[multiply], schema=int).messages[2]["content"] == "6.0"


async def test_typed_examples_go_with_a_forced_call():
    task = {"schema": Total, "examples": [("Two?", Total(total=2))], "tool_choice": "price"}
    async with Client(ScriptedEngine(LAMP, Total(total=12))) as client:
        assert (await client.run("Go", tools=[price], **task)).value == Total(total=12)


@pytest.mark.parametrize(("with_no_schema", "calls"), [("It is 12.", 1), (LAMP, 2)])
async def test_a_call_is_repeated_only_if_the_schema_did_not_force_it(with_no_schema, calls):
    async with Client(engine := ScriptedEngine(LAMP, LAMP, with_no_schema, "12")) as client:
        result = await client.run("A lamp?", tools=[price], schema=int)
    assert result.value == 12
    assert [message["role"] for message in result.messages].count("tool") == calls
    assert [bool(request.spec) for request in engine.requests] == [True, True, False, True]


async def test_a_recorded_request_with_tools_is_plain_data():
    def double(number: int):
        return 2 * number

    engine = ScriptedEngine(ToolCall("", "double", {"number": 2}), "4")
    async with Client(engine) as client:
        await client.run("Double 2.", tools=[double])
    assert pickle.loads(pickle.dumps(engine.requests)) == engine.requests


async def test_editing_a_streams_messages_does_not_change_the_stream():
    async with Client(ScriptedEngine("Hello")) as client, client.stream("Hi") as stream:
        await stream.result()
        stream.messages[-1]["content"] = "edited"
        assert stream.messages[-1]["content"] == "Hello"
