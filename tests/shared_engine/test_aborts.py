"""Each way of leaving a request. The fixture then checks that the core itself has none left."""

import asyncio

import anyio
import pytest

from asyncsdk import ClosedError

ENDLESS = {"max_tokens": 1500, "extra": {"ignore_eos": True}}


async def test_break_aborts_while_the_stream_is_still_referenced(client):
    stream = client.stream("Go on.", **ENDLESS)
    async for _ in stream:
        assert (await client.stats()).in_flight == 1
        break
    with pytest.raises(ClosedError):
        await stream.result()


async def test_error_in_the_loop_body_aborts(client):
    stream = client.stream("Go on.", **ENDLESS)

    async def read_slowly():
        async with asyncio.timeout(None) as limit:
            async for _ in stream:
                limit.reschedule(0)
                await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        await read_slowly()


async def test_cancel_aborts(client):
    task = asyncio.create_task(client.generate("Go on.", **ENDLESS))
    await asyncio.sleep(0.2)
    assert (await client.stats()).in_flight == 1
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_cancel_scope_aborts(client):
    with anyio.move_on_after(0.2) as scope:
        await client.sample("Go on.", 3, **ENDLESS)
    assert scope.cancelled_caught


async def test_timeout_aborts(client):
    with pytest.raises(TimeoutError, match=r"0\.2 s"):
        await client.generate("Go on.", timeout=0.2, **ENDLESS)


async def test_timeout_aborts_a_stream_that_nobody_reads(client):
    async with client.stream("Go on.", timeout=0.1, **ENDLESS) as stream:
        await asyncio.sleep(0.3)
        assert (await client.stats()).in_flight == 0
        with pytest.raises(TimeoutError):
            await stream.result()


async def test_leaving_the_block_aborts(client):
    async with client.stream("Go on.", **ENDLESS) as stream:
        async for _ in stream:
            break
        assert (await client.stats()).in_flight == 1
    with pytest.raises(ClosedError):
        await stream.result()


async def test_any_thread_and_loop_may_call(client):
    def in_its_own_loop():
        return [asyncio.run(client.generate("Go.", schema=bool)).value for _ in range(2)]

    answers = await asyncio.gather(*(asyncio.to_thread(in_its_own_loop) for _ in range(3)))
    assert [type(value) for pair in answers for value in pair] == [bool] * 6
