"""Slow work in threads holds up no other call, and stops when nobody awaits it."""

import asyncio
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import pytest

from asyncsdk import Client, Grammar, Regex
from asyncsdk.schemas import building, limits
from asyncsdk.schemas.validate import Recogniser
from asyncsdk.testing import ScriptedEngine

AMBIGUOUS = Grammar('start: s\ns: s s | "a"')
ENDLESS = "a" * 100_000
SLOW_CALLS = 5


class Watched:
    """Counts the starts and ends of a function that runs in threads."""

    def __init__(self, monkeypatch, owner, name, function=None):
        self.started, self.ended = threading.Semaphore(0), threading.Semaphore(0)
        function = function or getattr(owner, name)

        def watched(*arguments):
            self.started.release()
            try:
                return function(*arguments)
            finally:
                self.ended.release()

        monkeypatch.setattr(owner, name, watched)


async def happens(semaphore, times=1):
    return all([await asyncio.to_thread(semaphore.acquire, timeout=60) for _ in range(times)])


@asynccontextmanager
async def echoing():
    engine = ScriptedEngine(respond=lambda request: request.prompt.text, token_size=10**6)
    async with Client(engine, defaults={"show_schema": False}) as client:
        yield client


@pytest.fixture
def recogniser(monkeypatch):
    monkeypatch.setattr(limits, "VALIDATION_SECONDS", 100)
    return Watched(monkeypatch, Recogniser, "find_error")


async def test_others_go_on_beside_slow_validation_which_stops_when_cancelled(recogniser):
    async with echoing() as client:
        calls = [client.generate(ENDLESS, schema=AMBIGUOUS) for _ in range(SLOW_CALLS)]
        slow = asyncio.gather(*calls, return_exceptions=True)
        assert await happens(recogniser.started, SLOW_CALLS)
        assert (await client.generate("7", schema=Regex("[0-9]"))).value == "7"
        assert (await client.generate("[7]", schema={"maxItems": 71})).value == [7]
        assert not recogniser.ended.acquire(blocking=False)
        slow.cancel()
        await asyncio.wait([slow])
        assert await happens(recogniser.ended, SLOW_CALLS)


async def test_building_a_schema_stops_at_the_timeout(monkeypatch):
    def endless(_schema):
        while True:
            limits.check_time()

    build = Watched(monkeypatch, building, "build", endless)
    async with echoing() as client:
        with pytest.raises(TimeoutError):
            await client.generate("0", schema={"title": "never built"}, timeout=0.3)
    assert await happens(build.ended)


def test_the_process_exits_after_a_timeout():
    program = f"""
import asyncio
from asyncsdk import Client, Grammar
from asyncsdk.schemas import limits
from asyncsdk.testing import ScriptedEngine

async def main():
    limits.VALIDATION_SECONDS = 1000
    async with Client(ScriptedEngine("a" * 100_000, token_size=10**6)) as client:
        await client.prepare({AMBIGUOUS!r})
        await client.generate("Go.", schema={AMBIGUOUS!r}, timeout=0.2)

asyncio.run(main())
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert ended.stderr.splitlines()[-1].startswith(b"TimeoutError")
