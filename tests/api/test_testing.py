"""The test kit's own promises."""

import subprocess
import sys

import pytest

from asyncsdk import Client, ConfigError, Delta, EngineError, OverloadedError
from asyncsdk.testing import ScriptedEngine


async def test_replies_come_in_order_and_then_run_out():
    engine = ScriptedEngine((Delta(reasoning="Hm."), "Yes"), OverloadedError, {"a": 1})
    async with Client(engine) as client:
        result = await client.generate("One")
        assert (result.reasoning, result.text) == ("Hm.", "Yes")
        with pytest.raises(OverloadedError):
            await client.generate("Two")
        assert (await client.generate("Three", schema=dict[str, int], seed=3)).value == {"a": 1}
        with pytest.raises(EngineError, match="no reply left for request 4"):
            await client.generate("Four")
    assert (engine.requests[0].prompt.text, engine.requests[2].options) == ("One", {"seed": 3})


async def test_a_stop_string_ends_the_reply_even_across_parts():
    async with Client(ScriptedEngine(("one E", "ND two", EngineError))) as client:
        result = await client.generate("Go", stop=["two", "END"])
    assert (result.text, result.finish_reason) == ("one ", "stop")


def test_a_token_needs_a_size():
    with pytest.raises(ConfigError, match="token_size"):
        ScriptedEngine(token_size=0)


def test_an_async_respond_is_refused():
    async def respond(request): ...

    with pytest.raises(ConfigError, match="cannot be async"):
        ScriptedEngine(respond=respond)


def test_it_loads_nothing_heavy():
    script = """
import sys
from asyncsdk import BlockingClient
from asyncsdk.testing import ScriptedEngine
with BlockingClient(ScriptedEngine([1])) as client:
    assert list(client.stream("Go", schema=list[int]).items()) == [1]
heavy = {"vllm", "torch", "opentelemetry", "starlette", "IPython", "pandas"} & sys.modules.keys()
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
