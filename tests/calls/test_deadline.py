"""One deadline covers a whole call, whichever way its output is read."""

import asyncio
import re
import threading
import time
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from asyncsdk import Client
from asyncsdk.testing import ScriptedEngine

TIMEOUT = 0.3


async def by_result(stream):
    return await stream.result()


async def by_deltas(stream):
    return [delta async for delta in stream]


async def by_partials(stream):
    return [partial async for partial in stream.partials()]


async def by_items(stream):
    return [item async for item in stream.items()]


VIEWS = [by_result, by_deltas, by_partials, by_items]


@pytest.fixture
def held():
    """A schema whose validation runs in a thread, and does not end before the test does."""
    entered, release = threading.Event(), threading.Event()

    def hold(word):
        entered.set()
        assert release.wait(60)
        return word

    backtracking = Field(pattern=re.compile("[a-z]+"))
    yield list[Annotated[str, backtracking, AfterValidator(hold)]], entered
    release.set()


@pytest.mark.parametrize("read", VIEWS)
async def test_a_stream_times_out_during_validation(read, held):
    schema, entered = held
    async with Client(ScriptedEngine(["word"])) as client:
        await client.prepare(schema)
        stream = client.stream("List words.", schema=schema, timeout=1)
        with pytest.raises(TimeoutError, match="timeout of 1"):
            await read(stream)
        assert entered.is_set()
        with pytest.raises(TimeoutError):
            await stream.result()
        assert (await client.stats()).in_flight == 0


async def test_a_value_that_a_validator_on_the_loop_makes_late_is_not_returned():
    schema = Annotated[int, AfterValidator(lambda value: time.sleep(TIMEOUT) or value)]
    async with Client(ScriptedEngine(1, 1, 1)) as client:
        assert (await client.generate("One", schema=schema)).value == 1
        with pytest.raises(TimeoutError):
            await client.generate("One", schema=schema, timeout=TIMEOUT)
        with pytest.raises(TimeoutError):
            await client.stream("One", schema=schema, timeout=TIMEOUT).result()


async def test_a_finished_output_waits_for_a_slow_reader():
    async with Client(ScriptedEngine([1, 2])) as client:
        await client.prepare(list[int])
        async with client.stream("Count.", schema=list[int], timeout=1) as stream:
            await asyncio.sleep(1.1)
            assert await by_items(stream) == [1, 2]
            assert (await stream.result()).value == [1, 2]


async def test_the_clock_starts_when_the_stream_is_first_read():
    async with Client(ScriptedEngine("Hello")) as client:
        stream = client.stream("Hi", timeout=TIMEOUT)
        await asyncio.sleep(TIMEOUT)
        assert (await stream.result()).text == "Hello"


async def test_an_output_that_ends_in_time_survives_a_busy_loop():
    gate = threading.Event()

    def block_the_loop():
        gate.set()
        time.sleep(1.1)

    async with Client(ScriptedEngine((gate, "Hello"))) as client:
        asyncio.get_running_loop().call_soon(block_the_loop)
        assert (await client.generate("Hi", timeout=1)).text == "Hello"


async def test_a_slow_reader_gets_the_items_that_came_before_the_timeout():
    async with Client(ScriptedEngine(("[1, 2, 3, ", threading.Event()))) as client:
        await client.prepare(list[int])
        items = client.stream("Count.", schema=list[int], timeout=1).items()
        assert await anext(items) == 1
        await asyncio.sleep(1.1)
        assert [await anext(items), await anext(items)] == [2, 3]
        with pytest.raises(TimeoutError):
            await anext(items)


async def test_no_retry_is_sent_after_the_deadline():
    def refuse_slowly(value):
        time.sleep(TIMEOUT)
        raise ValueError("No.")

    schema, engine = Annotated[int, AfterValidator(refuse_slowly)], ScriptedEngine(1, 1)
    async with Client(engine) as client:
        await client.prepare(schema)
        with pytest.raises(TimeoutError):
            await client.generate("One", schema=schema, retries=1, timeout=TIMEOUT)
    assert len(engine.requests) == 1
