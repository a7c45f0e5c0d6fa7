"""What a process that stays up for weeks will meet. Each test starts several real engines."""

import asyncio
import gc
import signal
import subprocess
import sys

import psutil
import pytest

from asyncsdk import Client, EngineDeadError
from tests.models import SMALL
from tests.own_engine.watching import (
    ENDLESS,
    core_is_spawned,
    engine_processes,
    engine_threads,
    is_gone,
    semaphores_of,
    until,
)

pytestmark = pytest.mark.faults

INTERRUPTED = f"""
import asyncio, signal
from asyncsdk import Client

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

async def main():
    async with Client({SMALL!r}, max_model_len=2048) as client:
        async for _ in client.stream("Go on.", max_tokens=2000, extra={{"ignore_eos": True}}):
            print("writing", flush=True)

asyncio.run(main())
"""


async def test_starts_and_closes_give_back_threads_descriptors_and_tokenizers():
    host = psutil.Process()
    held = []
    for frozen in (False, True, False):
        async with Client(SMALL, max_model_len=512) as client:
            assert isinstance((await client.generate("Yes?", schema=bool)).value, bool)
            if frozen:
                engine_processes()[0].suspend()
        assert engine_processes() == []
        await until(lambda: not engine_threads())
        gc.collect()
        tokenizers = sum(type(it).__name__ == "Tokenizer" for it in gc.get_objects())
        held.append((host.num_fds(), host.num_threads(), tokenizers))
    assert all(last <= first for first, last in zip(held[0], held[-1], strict=True)), held


async def test_one_of_two_clients_dies_and_restarts_by_itself_while_the_other_serves():
    async with Client(SMALL, max_model_len=512, auto_restart=True) as unlucky:
        (core,) = engine_processes()
        semaphores = semaphores_of(core)
        with pytest.warns(RuntimeWarning, match="hook=False"):
            other = await Client(SMALL, max_model_len=256, hook=False).start()
        async with other:
            async with unlucky.stream("Go on.", **ENDLESS) as doomed:
                await anext(aiter(doomed))
                core.kill()
                with pytest.raises(EngineDeadError):
                    await doomed.result()
            assert not await unlucky.healthy()
            waiting = asyncio.create_task(unlucky.generate("Yes?", schema=bool))
            assert isinstance((await other.generate("Yes?", schema=bool)).value, bool)
            assert isinstance((await waiting).value, bool)
            assert len(engine_processes()) == 2
            # The host would keep them until it exits, and then warn of a leak.
            assert {file.exists() for file in semaphores} == {False}
        assert await unlucky.healthy()
        assert len(engine_processes()) == 1
    assert engine_processes() == []


@pytest.mark.parametrize("during", ["start", "generation"])
async def test_ctrl_c_ends_a_script_and_its_engine(during):
    script = psutil.Popen(
        [sys.executable, "-c", INTERRUPTED],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        if during == "start":
            await until(lambda: core_is_spawned(script))
            await until(lambda: any(map(semaphores_of, engine_processes(script))))
        else:
            assert script.stdout.readline() == "writing\n"
        children = engine_processes(script)
        script.send_signal(signal.SIGINT)
        _, errors = script.communicate(timeout=120)
    finally:
        if script.poll() is None:
            script.kill()
    assert "leaked" not in errors
    assert errors.endswith("KeyboardInterrupt\n")
    assert children
    assert all(map(is_gone, children))
