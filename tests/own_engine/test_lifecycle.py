"""Tests that need an engine of their own, because they start, break or close it."""

import asyncio
import sys

import pytest

from asyncsdk import Client, ClosedError, ConfigError, EngineDeadError, EngineStartError
from asyncsdk.engines.host import host
from tests.models import SMALL
from tests.own_engine.watching import (
    ENDLESS,
    core_is_spawned,
    engine_processes,
    engine_threads,
    until,
)


@pytest.mark.slow
async def test_frozen_then_killed_then_revived_then_closed(monkeypatch):
    defaults = {"override_generation_config": {"temperature": 0.0}}
    async with Client(SMALL, max_model_len=512, extra=defaults) as client:
        (core,) = engine_processes()
        await client.start()
        assert engine_processes() == [core]

        # The model's own sampling defaults apply.
        texts = {(await client.generate("Invent a name.", max_tokens=5)).text for _ in range(3)}
        assert len(texts) == 1

        core.suspend()
        with monkeypatch.context() as patch:
            patch.setattr(host, "ANSWER_SECONDS", 0.3)
            assert not await client.healthy()
        with pytest.raises(TimeoutError):
            await client.generate("Hi", timeout=0.3)
        core.resume()
        assert await client.healthy()

        core.suspend()
        waiting = [client.generate("Go on.", **ENDLESS), client.prepare(bool)]
        waiting = asyncio.gather(*waiting, return_exceptions=True)
        await asyncio.sleep(0.3)
        core.kill()
        assert [type(error) for error in await waiting] == [EngineDeadError] * 2
        assert not await client.healthy()
        with pytest.raises(EngineDeadError):
            await client.generate("Hi")

        starting = asyncio.create_task(client.start())
        await until(core_is_spawned)
        (spawned_first,) = engine_processes()
        await starting
        assert engine_processes() == [spawned_first]  # vLLM has taken the early core.
        assert isinstance((await client.generate("Yes?", schema=bool)).value, bool)

        async with client.stream("Go on.", **ENDLESS) as stream:
            await anext(aiter(stream))
            closing = asyncio.create_task(client.aclose())
            with pytest.raises(ClosedError):
                await stream.result()
            assert not closing.done()  # Our loop runs while the engine shuts down.
            await closing
    assert engine_processes() == []
    await until(lambda: not engine_threads())


async def test_cancel_during_start_leaves_nothing():
    starting = asyncio.create_task(Client(SMALL).start())
    await until(core_is_spawned)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    await until(lambda: not engine_threads())
    assert engine_processes() == []


async def test_unknown_model_is_named(tmp_path):
    with pytest.raises(EngineStartError, match=r"no-such-model"):
        await Client(str(tmp_path / "no-such-model")).start()


@pytest.mark.slow
async def test_too_little_memory_is_named():
    with pytest.raises(EngineStartError, match="less than requested memory") as caught:
        await Client(SMALL, kv_cache_memory_bytes=2**46).start()
    assert "Traceback" in caught.value.log
    assert engine_processes() == []


async def test_unknown_vllm_argument_suggests_the_nearest():
    with pytest.raises(ConfigError, match="Did you mean 'block_size'"):
        await Client(SMALL, extra={"blok_size": 32}).start()


async def test_missing_vllm_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[gpu\]'"):
        await Client(SMALL).start()
