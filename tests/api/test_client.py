"""The front's own logic, on the scripted engine."""

import asyncio
import gc
import pickle

import pytest
from pydantic import BaseModel, Field, Json

from asyncsdk import (
    Client,
    ClosedError,
    ConfigError,
    EngineDeadError,
    InvalidOutputError,
    Options,
    OverloadedError,
    RequestError,
    TruncatedOutputError,
    Usage,
)
from asyncsdk.engines.prompt_rules import fold_system_messages
from asyncsdk.testing import ScriptedEngine


class Pet(BaseModel):
    name: str = Field(description="What it answers to")
    legs: int = Field(ge=0)


REX = Pet(name="Rex", legs=4)


def slow_engine():
    return ScriptedEngine(respond=lambda _: "word" * 1000, delay=0.01)


async def test_start_and_close_are_idempotent_and_a_closed_client_comes_back():
    client = Client(ScriptedEngine("one", "two"))
    for expected in ("one", "two"):
        with pytest.raises(ClosedError, match="not started"):
            await client.generate("Hi")
        assert not await client.healthy()
        await asyncio.gather(client.start(), client.start())
        assert (await client.generate("Hi")).value == expected
        await asyncio.gather(client.aclose(), client.aclose())
    assert (await client.stats()).completion_tokens == 2


async def test_start_revives_a_dead_engine():
    async with Client(ScriptedEngine(EngineDeadError("gone"), "back")) as client:
        with pytest.raises(EngineDeadError):
            await client.generate("Hi")
        assert not await client.healthy()
        await client.start()
        assert (await client.generate("Hi")).text == "back"


async def test_a_dropped_client_warns_and_stops():
    client = await Client(ScriptedEngine()).start()
    stopped = client._host._thread.stopped
    with pytest.warns(ResourceWarning, match="Unclosed client"):  # noqa: PT031
        del client
        gc.collect()
    assert await asyncio.wrap_future(stopped) is None


async def test_shown_schema_joins_the_system_message():
    engine = ScriptedEngine(REX, REX, REX)
    async with Client(engine) as client:
        await client.generate("A dog", schema=Pet, system="Be brief.")
        await client.generate("A dog", schema=Pet, show_schema=False)
        await client.generate("A dog", schema=Pet, raw=True)
    shown, hidden, raw = (request.prompt for request in engine.requests)
    system = shown.messages[0]["content"]
    assert system.startswith("Be brief.\n\n")
    assert all(part in system for part in ('"name"', '"legs"', "What it answers to"))
    assert hidden.messages == shown.messages[1:] == ({"role": "user", "content": "A dog"},)
    assert (raw.messages, raw.text) == (None, "A dog")
    assert fold_system_messages(shown.messages, "nowhere") == [
        {"role": "user", "content": f"{system}\n\nA dog"}
    ]


async def test_options_override_defaults_and_inapplicable_defaults_lapse():
    engine = ScriptedEngine("text", REX)
    defaults = {"temperature": 0.5, "seed": 1, "stop": "x", "retries": 2, "on_limit": "close"}
    async with Client(engine, defaults=defaults) as client:
        await client.generate("Hi", temperature=0, seed=None)
        await client.generate("Hi", schema=Pet)
    plain, typed = (request.options for request in engine.requests)
    assert plain == {"temperature": 0, "stop": "x"}
    assert typed == {"temperature": 0.5, "seed": 1, "retries": 2, "on_limit": "close"}


@pytest.mark.parametrize(
    ("kind", "message", "prompt", "options"),
    [
        (ConfigError, "'max_tokens'.*greater than or equal to 1", "Hi", {"max_tokens": 0}),
        (ConfigError, "'max_tokens'.*integer", "Hi", {"max_tokens": "5"}),
        (ConfigError, "'temperature'", "Hi", {"temperature": float("nan")}),
        (ConfigError, "`stop` cannot go with a schema", "Hi", {"schema": Pet, "stop": "x"}),
        (ConfigError, "`system` cannot go with raw", "Hi", {"raw": True, "system": "x"}),
        (ConfigError, "needs a string", [{"role": "user", "content": "Hi"}], {"raw": True}),
        (RequestError, "empty", " \n", {}),
        (RequestError, "empty", [], {}),
        (RequestError, "not NoneType", None, {}),
        (RequestError, "'role'", ["Hi"], {}),
        (RequestError, "'content'", [{"role": "user"}], {}),
        (RequestError, "Unicode", "\ud800", {}),
    ],
)
async def test_bad_calls_are_named(kind, message, prompt, options):
    async with Client(ScriptedEngine()) as client:
        with pytest.raises(kind, match=message):
            await client.generate(prompt, **options)


async def test_schema_options_without_a_schema_warn():
    async with Client(ScriptedEngine("text")) as client:
        with pytest.warns(UserWarning, match="`on_limit` has no effect") as caught:
            await client.generate("Hi", on_limit="close")
    assert caught[0].filename == __file__


async def test_retries_send_the_error_back_and_usage_adds_up():
    wrong = '{"name": "Rex", "legs": -1}'
    engine = ScriptedEngine(wrong, REX, token_size=100)
    async with Client(engine) as client:
        result = await client.generate("A dog", schema=Pet, retries=3)
        assert result.usage.prompt_tokens == (await client.stats()).prompt_tokens
    assert (result.value, result.attempts, result.usage.completion_tokens) == (REX, 2, 2)
    *_, answer, feedback = engine.requests[1].prompt.messages
    assert answer == {"role": "assistant", "content": wrong}
    assert "legs: Input should be greater than or equal to 0" in feedback["content"]


async def test_retries_run_out():
    engine = ScriptedEngine(respond=lambda _: "{}")
    async with Client(engine) as client:
        with pytest.raises(InvalidOutputError) as caught:
            await client.generate("A dog", schema=Pet, retries=2)
    assert len(engine.requests) == caught.value.usage.completion_tokens == 3
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.text, [error["loc"] for error in copy.errors]) == ("{}", [("name",), ("legs",)])


async def test_timeout_covers_all_retries():
    async with Client(ScriptedEngine(respond=lambda _: "{}", delay=0.02)) as client:
        with pytest.raises(TimeoutError):
            await client.generate("A dog", schema=Pet, retries=10**6, timeout=0.1)


async def test_stream_refuses_retries_but_not_a_default_of_them():
    engine = ScriptedEngine("{}", REX)
    async with Client(engine, defaults={"retries": 1}) as client:
        with pytest.raises(ConfigError, match="retries"):
            client.stream("A dog", schema=Pet, retries=1)
        with pytest.raises(InvalidOutputError):
            await client.stream("A dog", schema=Pet).result()
    assert len(engine.requests) == 1


async def test_break_inside_a_block_keeps_the_request_and_the_cursor():
    async with Client(ScriptedEngine("aaaabbbbcccc")) as client, client.stream("Hi") as stream:
        async for _ in stream:
            break
        assert [delta.text async for delta in stream] == ["bbbb", "cccc"]
        result = await stream.result()
    assert await stream.result() is result
    assert (result.text, result.usage) == ("aaaabbbbcccc", Usage(1, 3))


async def test_a_cut_off_stream_raises_after_its_deltas():
    seen = []

    async def read(stream):
        async for delta in stream:
            seen.append(delta.text)

    async with Client(ScriptedEngine(REX)) as client:
        with pytest.raises(TruncatedOutputError):
            await read(client.stream("A dog", schema=Pet, max_tokens=2))
    assert seen == ['{"na', 'me":']


async def test_one_failed_sample_aborts_its_siblings():
    engine = ScriptedEngine(RequestError("no"), respond=lambda _: "word" * 1000, delay=0.01)
    async with Client(engine) as client:
        with pytest.raises(RequestError, match="no"):
            await client.sample("Hi", n=4)
        assert (await client.stats()).in_flight == 0
        with pytest.raises(ConfigError, match="temperature 0"):
            await client.sample("Hi", n=2, temperature=0)
        with pytest.raises(ConfigError, match="limit"):
            await client.sample("Hi", n=10**6)


async def test_a_full_client_refuses_until_there_is_room():
    async with Client(slow_engine(), max_in_flight=1) as client:
        async with client.stream("Hi"):
            with pytest.raises(OverloadedError, match="max_in_flight"):
                await client.generate("Hi")
        assert (await client.stats()).in_flight == 0
        assert (await client.generate("Hi", max_tokens=1)).finish_reason == "length"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("schema", [None, int])
async def test_none_unsets_any_default(schema):
    defaults = {"raw": True, "backend": "xgrammar", "show_schema": False, "retries": 2}
    async with Client(engine := ScriptedEngine("1"), defaults=defaults) as client:
        await client.generate("Count.", schema=schema, **dict.fromkeys(Options.__annotations__))
    assert engine.requests[0].options == {}


async def test_json_inside_a_string_is_named_in_the_plan():
    async with Client(ScriptedEngine()) as client:
        plan = await client.prepare(dict[str, Json[list[int]]])
    assert plan.unenforced == (("#/additionalProperties", "contentSchema"),)
