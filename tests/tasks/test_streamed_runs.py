"""`stream` with tools, and `approve`."""

import asyncio
import threading
from dataclasses import dataclass

import anyio
import pytest
from pydantic_ai import Agent

from asyncsdk import (
    BlockingClient,
    Client,
    ClosedError,
    ConfigError,
    Delta,
    Image,
    InvalidOutputError,
    Logprob,
    Quote,
    RequestError,
)
from asyncsdk.errors import UnquotableError
from asyncsdk.integrations.pydantic_ai import LocalModel
from asyncsdk.testing import ScriptedEngine
from asyncsdk.types.tools import REFUSAL
from tests.calls.test_images import flag
from tests.tasks.test_tools import LAMP, Waiting, call
from tests.toolkit import Total, multiply, price


def told(delta):
    if delta.tool_call:
        return "call", delta.tool_call.name
    if result := delta.tool_result:
        return "refused" if result.refused else "result", result.call.name, result.value
    return delta.text


def test_text_calls_and_results_come_in_order_and_the_result_is_that_of_run():
    replies = ("Let me see. ", LAMP), call("multiply", a=7, b=12), "It is 84."
    with BlockingClient(ScriptedEngine(*replies, *replies, token_size=6)) as client:
        with client.stream("7 lamps?", tools=[price, multiply]) as stream:
            deltas, result = list(stream), stream.result()
        whole = client.run("7 lamps?", tools=[price, multiply])
    assert list(map(told, deltas)) == [
        *("Let me", " see. ", ("call", "price"), ("result", "price", 12.0)),
        *(("call", "multiply"), ("result", "multiply", 84.0), "It is ", "84."),
    ]
    assert {type(delta) for delta in deltas} == {Delta}
    assert deltas[2].tool_call.id == result.messages[2]["tool_call_id"]
    assert (result.value, result.usage, len(result.messages)) == ("It is 84.", whole.usage, 6)


async def test_text_and_a_quick_result_wait_for_nothing_later():
    gate, slow_may_end = threading.Event(), asyncio.Event()

    async def slow():
        await slow_may_end.wait()

    seen = []
    async with Client(ScriptedEngine(("Hm. ", gate, call("slow"), LAMP), "Done")) as client:
        async for delta in (stream := client.stream("Go", tools=[slow, price])):
            seen.append(told(delta))
            gate.set()
            if delta.tool_result:
                slow_may_end.set()
        messages = (await stream.result()).messages
    assert seen[3:5] == [("result", "price", 12.0), ("result", "slow", None)]
    assert [each["content"] for each in messages[2:4]] == ["null", "12.0"]


async def test_the_tokens_of_a_call_are_in_no_delta():
    opening = Delta(logprobs=(Logprob(1, "<tool_call>", 0.0),))
    half_a_character = Delta(logprobs=(Logprob(2, "\ufffd", 0.0),))
    async with Client(ScriptedEngine((opening, LAMP), (half_a_character, "é"))) as client:
        deltas = [delta async for delta in client.stream("Go", tools=[price])]
    assert [entry.token_id for delta in deltas for entry in delta.logprobs or ()] == [2]


@pytest.mark.parametrize("earlier", [[LAMP], [("[9, ", LAMP)], [LAMP, (" ", LAMP), "In prose."]])
async def test_partials_and_items_are_of_the_final_answer(earlier):
    async with Client(ScriptedEngine(*earlier, [12, 80], *earlier, [12, 80])) as client:
        streams = [client.stream("Go", tools=[price], schema=list[int]) for _ in range(2)]
        assert [each.data async for each in streams[0].partials()][-1] == [12, 80]
        assert [item async for item in streams[1].items()][-2:] == [12, 80]
        assert (await streams[1].result()).value == [12, 80]


@pytest.mark.parametrize("way", ["break", "block", "aclose", "cancel", "timeout"])
async def test_every_way_out_cancels_the_tools_and_keeps_what_has_happened(way):
    waiting = Waiting()
    async with Client(engine := ScriptedEngine(LAMP, call("wait"))) as client:
        timeout = 1.5 if way == "timeout" else None
        stream = client.stream("Go", tools=[price, waiting.wait], timeout=timeout)
        if way == "break":
            async for _ in stream:
                await waiting.started.wait()
                break
        elif way == "block":
            async with stream:
                await waiting.started.wait()
            assert waiting.stopped
        elif way != "timeout":
            reading = asyncio.create_task(stream.result())
            await waiting.started.wait()
            await stream.aclose() if way == "aclose" else reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            assert waiting.stopped
        with pytest.raises(TimeoutError if way == "timeout" else ClosedError):
            await stream.result()
    assert (waiting.stopped, len(engine.requests)) == (True, 2)
    assert stream.messages[2]["content"] == "12.0"


async def test_inside_a_block_a_cancelled_read_leaves_the_tools_running():
    waiting = Waiting()
    async with (
        Client(ScriptedEngine(call("wait"))) as client,
        client.stream("Go", tools=[waiting.wait]) as stream,
    ):
        assert (await anext(aiter(stream))).tool_call
        await waiting.started.wait()
        with anyio.move_on_after(0.01):
            await stream.result()
        assert not waiting.stopped


@pytest.mark.parametrize("during", [0, 1, 2])
async def test_closing_aborts_whichever_request_is_running(during):
    never = threading.Event()
    replies = [*[LAMP] * during, never]  # The third request checks a repeated call.
    async with Client(engine := ScriptedEngine(*replies)) as client:
        async with client.stream("Go", tools=[price], schema=Total):
            while len(engine.requests) <= during:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        assert (await client.stats()).in_flight == 0


async def test_a_stream_that_is_closed_first_runs_nothing_and_approve_may_close_it():
    async def close(_):
        await stream.aclose()
        return True

    waiting = Waiting()
    async with Client(engine := ScriptedEngine(call("wait"))) as client:
        await (unread := client.stream("Go", tools=[price])).aclose()
        stream = client.stream("Go", tools=[waiting.wait], approve=close)
        for each in (unread, stream):
            with pytest.raises(ClosedError):
                await each.result()
    assert (len(engine.requests), waiting.started.is_set()) == (1, False)


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_closing_the_client_ends_a_run_that_waits_for_approval(is_streamed):
    waiting, task = Waiting(), {"tools": [price], "approve": lambda _: waiting.wait()}
    async with Client(ScriptedEngine(LAMP)) as client:
        run = client.stream("Go", **task).result() if is_streamed else client.run("Go", **task)
        running = asyncio.create_task(run)
        await waiting.started.wait()
    with pytest.raises(ClosedError, match="closed during the call"):
        await running
    assert waiting.stopped


async def test_an_error_from_a_tools_own_run_has_the_outer_conversation():
    async def delegate():
        await client.run("Internal", tools=[price])

    async with Client(ScriptedEngine(call("delegate"), RequestError)) as client:
        with pytest.raises(RequestError) as caught:
            await client.run("Go", tools=[delegate])
    assert caught.value.messages[0]["content"] == "Go"


async def test_a_tool_cannot_end_the_readers_loop_as_if_all_were_well():
    async def price(item: str):
        raise StopAsyncIteration

    async with Client(ScriptedEngine(LAMP)) as client:
        with pytest.raises(RuntimeError, match="StopAsyncIteration"):
            assert [delta async for delta in client.stream("Go", tools=[price])]


def test_a_stream_with_no_tools_has_its_messages_too():
    with BlockingClient(ScriptedEngine("Hello")) as client:
        stream = client.stream("Hi")
        assert stream.messages == [{"role": "user", "content": "Hi"}]
        list(stream)
    assert stream.messages[1:] == [{"role": "assistant", "content": "Hello"}]


@dataclass(frozen=True)
class OutOfStock(Exception):
    item: str


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_frozen_exception_reaches_the_caller_as_it_is(is_streamed):
    def price(item: str):
        raise OutOfStock(item)

    with BlockingClient(ScriptedEngine(LAMP)) as client:
        run = (lambda *a, **k: list(client.stream(*a, **k))) if is_streamed else client.run
        with pytest.raises(OutOfStock, match="called the tool 'price'") as caught:
            run("Go", tools=[price])
    assert (caught.value.item, len(caught.value.messages)) == ("lamp", 2)


def test_each_call_is_approved_before_any_runs_and_the_model_is_told_of_a_refusal():
    events = []

    def approve(call):
        events.append(f"asked {call.arguments['item']}")
        assert threading.current_thread().name != "asyncsdk-blocking"  # So it may use `input`.
        return call.arguments["item"] == "lamp"

    def price(item: str):
        events.append(f"ran {item}")

    engine = ScriptedEngine([LAMP, call("price", item="desk")], "Done")
    with BlockingClient(engine) as client:
        deltas = list(client.stream("Go", tools=[price], approve=approve))
    assert events == ["asked lamp", "asked desk", "ran lamp"]
    assert list(map(told, deltas))[2:4] == [("refused", "price", None), ("result", "price", None)]
    assert [each["content"] for each in engine.requests[1].prompt.messages[2:]] == ["null", REFUSAL]


async def fails(_):
    raise KeyError("approver")


@pytest.mark.parametrize(
    ("approve", "kind", "message"),
    [
        (lambda _: "no", ConfigError, "must return a bool"),
        (lambda _: None, ConfigError, "must return a bool"),
        (True, ConfigError, "must be a function"),
        (fails, KeyError, "approver"),
        (lambda _: asyncio.Event().wait(), TimeoutError, "timeout"),
    ],
)
async def test_with_no_clear_yes_nothing_runs(approve, kind, message):
    waiting = Waiting()
    async with Client(ScriptedEngine(call("wait"))) as client:
        with pytest.raises(kind, match=message):
            await client.run("Go", tools=[waiting.wait], approve=approve, timeout=2)
    assert not waiting.started.is_set()


@pytest.mark.parametrize("given", [{"approve": bool}, {"max_steps": 2}, {"tool_choice": "none"}])
def test_arguments_for_tools_need_tools(given):
    with pytest.raises(ConfigError, match="need `tools`"):
        Client(ScriptedEngine()).stream("Go", **given)


def refund(order: Quote):
    """Refund an order, such as D-4."""


def exchange(id_, result):
    calls = [{"id": id_, "function": {"name": "refund", "arguments": "{}"}}]
    return [
        {"role": "assistant", "content": "Maybe M-5?", "tool_calls": calls},
        {"role": "tool", "tool_call_id": id_, "content": result},
    ]


HISTORY = [
    {"role": "system", "content": "Try S-3."},
    {"role": "user", "content": "My order is U-1"},
    *exchange("a", '{"replaced_by":"T-2"}'),
    *exchange("b", REFUSAL),
    {"role": "user", "content": "Yes please."},
]


@pytest.mark.parametrize("order", ["U-1", "T-2", "Yes"])
async def test_an_argument_may_quote_any_user_message_or_result(order):
    async with Client(ScriptedEngine(call("refund", order=order))) as client:
        step = await client.step(HISTORY, tools=[refund])
    assert step.tool_calls[0].arguments == {"order": order}


@pytest.mark.parametrize(
    "order", ["S-3", "D-4", "M-5", "O-6", "E-7", REFUSAL.split()[1], "U-1 {", "U-1 \uffff {"]
)
async def test_it_may_quote_nothing_else_and_no_two_messages_at_once(order):
    task = {"tools": [refund], "system": "Or O-6.", "examples": [("E-7", "Fine.")]}
    async with Client(ScriptedEngine(call("refund", order=order))) as client:
        with pytest.raises(InvalidOutputError, match="not a stretch"):
            await client.step(HISTORY, **task)


async def test_a_model_that_has_nothing_to_quote_answers_with_no_tools():
    async with Client(engine := ScriptedEngine(*[UnquotableError, "Which order?"] * 2)) as client:
        assert (await client.run("A refund!", tools=[refund])).value == "Which order?"
        agent = Agent(LocalModel(client), tools=[refund])
        assert (await agent.run("A refund!")).output == "Which order?"
    assert [len(request.tools.definitions) for request in engine.requests] == [1, 0, 1, 0]
    assert "asks for the order." in engine.requests[1].prompt.messages[-1]["content"]


@pytest.mark.parametrize("task", [{"schema": int}, {"tool_choice": "required"}])
async def test_a_model_that_could_not_ask_for_it_fails_the_run(task):
    async with Client(ScriptedEngine(UnquotableError)) as client:
        with pytest.raises(RequestError):
            await client.run("A refund!", tools=[refund], **task)


async def test_an_answer_still_quotes_the_last_user_message():
    async with Client(ScriptedEngine('"Yes"', '"U-1"')) as client:
        task = {"tools": [refund], "schema": Quote, "evidence": True}
        assert (await client.run(HISTORY, **task)).evidence[""].span == (0, 3)
        with pytest.raises(InvalidOutputError, match="not a stretch"):
            await client.run(HISTORY, **task)


async def test_a_prompt_with_no_text_to_quote_can_still_be_answered():
    async with Client(ScriptedEngine("A flag.", call("refund", order="flag"))) as client:
        assert (await client.run([Image(flag())], tools=[refund])).value == "A flag."
        with pytest.raises(InvalidOutputError, match="not a stretch"):
            await client.run([Image(flag())], tools=[refund])
