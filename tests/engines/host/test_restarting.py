"""The policy of `auto_restart`, on the scripted engine."""

import asyncio
import re
import threading

import pytest

from asyncsdk import Client, ClosedError, ConfigError, EngineDeadError, EngineStartError
from asyncsdk.engines.host import restarting
from asyncsdk.testing import ScriptedEngine


class Fickle(ScriptedEngine):
    """Its starts wait for `may_start`, and the next `failures` of them fail."""

    failure = EngineStartError

    def __init__(self, *replies):
        super().__init__(*replies)
        self.may_start = threading.Event()
        self.may_start.set()
        self.failures = self.starts = 0

    async def start(self):
        while not self.may_start.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        self.starts += 1
        if self.failures:
            self.failures -= 1
            raise self.failure("No memory.")
        await super().start()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(restarting, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(restarting, "LONGEST_PAUSE_SECONDS", 0.04)
    monkeypatch.setattr(restarting, "_POLL_SECONDS", 0.001)


def pauses(caplog):
    return [float(it) for it in re.findall(r"restarts in (\S+) s", caplog.text)]


async def die(client):
    with pytest.raises(EngineDeadError):
        await client.generate("Fatal")


async def test_the_fatal_call_is_not_repeated_and_later_calls_wait():
    engine = Fickle(EngineDeadError, "back")
    async with Client(engine, auto_restart=True) as client:
        engine.may_start.clear()
        await die(client)
        assert not await client.healthy()
        with pytest.raises(TimeoutError):
            await client.generate("Impatient", timeout=0.05)
        waiting = asyncio.gather(client.generate("Hi"), client.prepare(bool), client.start())
        engine.may_start.set()
        result, plan, _ = await waiting
        assert (result.text, plan.backend) == ("back", "llguidance")
        assert await client.healthy()
    assert [request.prompt.text for request in engine.requests] == ["Fatal", "Hi"]
    assert engine.starts == 2


async def test_failed_restarts_tell_the_waiting_calls_why_and_back_off(caplog):
    engine = Fickle(EngineDeadError, "back")
    async with Client(engine, auto_restart=True) as client:
        engine.may_start.clear()
        await die(client)
        engine.failures = 4
        async with client.stream("Hi") as waiting:
            await client.healthy()  # The request has reached the engine's loop before this.
            engine.may_start.set()
            with pytest.raises(EngineDeadError, match="No memory"):
                await waiting.result()
        while not await client.healthy():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert (await client.generate("Hi")).text == "back"
    assert pauses(caplog) == [0.01, 0.02, 0.04, 0.04, 0.04]


@pytest.mark.parametrize(("steady", "expected"), [(300, [0.01, 0.02]), (0, [0.01, 0.01])])
async def test_pauses_grow_until_the_engine_has_been_steady(monkeypatch, caplog, steady, expected):
    monkeypatch.setattr(restarting, "STEADY_SECONDS", steady)
    async with Client(Fickle(EngineDeadError, EngineDeadError), auto_restart=True) as client:
        await die(client)
        await die(client)
        await client.start()
    assert pauses(caplog) == expected


async def test_closing_ends_a_restart_and_the_client_can_start_again():
    engine = Fickle(EngineDeadError, "back")
    client = await Client(engine, auto_restart=True).start()
    engine.may_start.clear()
    await die(client)
    async with client.stream("Hi") as waiting:
        await client.aclose()
        with pytest.raises(ClosedError):
            await waiting.result()
    assert engine.starts == 1
    engine.may_start.set()
    async with client:
        assert (await client.generate("Hi")).text == "back"


@pytest.mark.parametrize("stray", [BaseException, asyncio.CancelledError])
async def test_no_failure_ends_the_attempts(stray):
    engine = Fickle(EngineDeadError, "back")
    async with Client(engine, auto_restart=True) as client:
        engine.failures, engine.failure = 1, stray
        await die(client)
        while not await client.healthy():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert engine.starts == 3


async def test_a_first_start_that_fails_is_not_repeated():
    engine = Fickle()
    engine.failures = 1
    with pytest.raises(EngineStartError):
        await Client(engine, auto_restart=True).start()
    assert engine.starts == 1


def test_it_is_a_switch():
    with pytest.raises(ConfigError, match="True or False"):
        Client("m", auto_restart=3)
