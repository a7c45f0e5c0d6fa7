import asyncio
import json
import logging
import socket
import subprocess
import sys
import traceback

import pytest

from asyncsdk import (
    Choice,
    Client,
    ConfigError,
    EngineDeadError,
    EngineError,
    EngineStartError,
    InvalidOutputError,
    LoRA,
    OverloadedError,
    RequestError,
    SchemaError,
)
from asyncsdk.engines.remote import connection, failures
from asyncsdk.protocol.hook import Enforcement
from tests.engines.remote.fake_server import (
    HANG_UP,
    OURS,
    STALL,
    USAGE,
    FakeServer,
    error,
    refusal,
    says,
    token,
)

KEY = "sk-very-secret"


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE_SECONDS", 0.0001)


@pytest.fixture
async def server():
    async with FakeServer() as running:
        yield running


@pytest.fixture
async def client(server):
    async with Client.remote(server.url, api_key=KEY) as started:
        yield started


@pytest.fixture
async def ours(server):
    server.lookups["/v1/asyncsdk"] = (200, OURS, {})
    async with Client.remote(server.url) as started:
        yield started


def test_loads_no_engine_and_only_the_remote_client_loads_http():
    code = (
        "import sys, asyncsdk; assert 'httpx2' not in sys.modules;"
        "asyncsdk.Client.remote('http://127.0.0.1/v1'); import asyncsdk.schemas.programs;"
        "assert not {'torch', 'vllm', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_requests_share_a_connection(server, client):
    server.replies += [says("a"), says("b")]
    assert [(await client.generate("Hi")).text for _ in range(2)] == ["a", "b"]
    assert (server.connections, repr(client)) == (1, "Client('base')")


@pytest.mark.parametrize(
    "setback",
    [refusal(429), refusal(503), refusal(502), HANG_UP, [error(503)], [{"choices": []}, HANG_UP]],
)
async def test_retries_before_the_first_token(server, client, setback):
    server.replies += [setback, setback, says("ok")]
    assert (await client.generate("Hi")).text == "ok"


@pytest.mark.parametrize(
    ("reply", "kind", "attempts"),
    [
        (refusal(503), OverloadedError, 8),
        (refusal(429, Retry_After=3600), OverloadedError, 1),
        (HANG_UP, EngineDeadError, 5),
        (refusal(500), EngineError, 1),
        (refusal(400), RequestError, 1),
        (refusal(400, "1 validation error: {'input': 'Fix my grammar'}"), RequestError, 1),
        (refusal(401), ConfigError, 1),
        ([error(400, "Invalid grammar specification."), "[DONE]"], SchemaError, 1),
        ((200, {"choices": []}, {}), EngineError, 1),
        (["not JSON"], EngineError, 1),
        ([token("a"), error(503), "[DONE]"], OverloadedError, 1),
        ([token("a"), error(500, "EngineCore encountered an issue")], EngineDeadError, 1),
        ([token("a"), HANG_UP], EngineDeadError, 1),
        ([token("a", "stop"), USAGE], EngineDeadError, 1),
        ([token("a", "abort"), USAGE, "[DONE]"], EngineDeadError, 1),
        ([token("a"), "[DONE]"], EngineError, 1),
    ],
)
async def test_failures_are_typed(server, client, reply, kind, attempts):
    server.replies += [reply] * 9
    with pytest.raises(kind) as caught:
        await client.generate("Hi")
    assert (type(caught.value), len(server.bodies)) == (kind, attempts)


async def test_retry_after_is_heeded_within_the_timeout(server, client):
    server.replies += [refusal(429, Retry_After=25), says("too soon")]
    with pytest.raises(TimeoutError):
        await client.generate("Hi", timeout=0.3)


async def test_leaving_a_stream_hangs_up(server, client):
    server.replies.append([token("a"), STALL])
    async for _ in client.stream("Hi"):
        break
    await asyncio.wait_for(server.left.wait(), 30)


async def test_streams_beyond_the_descriptor_limit_wait_their_turn(server, monkeypatch):
    monkeypatch.setattr(connection, "_MOST_STREAMS", 2)
    server.replies += [says("a")] * 20
    async with Client.remote(server.url) as client:
        assert len(await client.sample("Hi", 20)) == 20
    assert server.connections <= 2


async def test_key_is_sent_and_shown_nowhere(server, client, caplog):
    caplog.set_level(logging.DEBUG)
    echoes = [refusal(400, f"Bad {KEY}"), refusal(401, KEY), [error(500, "x" * 1995 + KEY)]]
    server.replies += echoes
    shown = [repr(client), repr(vars(client._engine)), repr(vars(client._engine._connection))]
    for _ in echoes:
        with pytest.raises(Exception, match="server") as caught:
            await client.generate("Hi")
        shown += traceback.format_exception(caught.value)
    assert all(f"Bearer {KEY}" in head for head in server.heads)
    assert KEY[:5] not in "".join([*shown, caplog.text])


@pytest.mark.parametrize(
    "arguments",
    [
        ("127.0.0.1:8000/v1",),
        (None,),
        ("http://127.0.0.1:99999/v1",),
        (f"http://me:{KEY}@127.0.0.1/v1",),
        (f"http://127.0.0.1/v1?key={KEY}",),
        ("http://127.0.0.1/v1", ""),
        ("http://127.0.0.1/v1", None, f"{KEY}\n"),
    ],
)
def test_bad_arguments_are_refused_and_not_repeated(arguments):
    with pytest.raises(ConfigError) as caught:
        Client.remote(*arguments)
    assert KEY not in str(caught.value)


async def test_start_says_what_is_wrong(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(EngineStartError, match="connection"):
            await Client.remote(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1").start()
    with pytest.raises(EngineStartError, match="lists no models"):
        await Client.remote(f"{server.url}/chat").start()
    with pytest.raises(ConfigError, match=r"no model 'other'.*base"):
        await Client.remote(server.url.removesuffix("/v1"), "other").start()
    server.lookups["/v1/models"] = (200, {"data": [{"id": "a"}, {"id": "b"}]}, {})
    with pytest.raises(ConfigError, match="several models"):
        await Client.remote(server.url).start()
    server.lookups["/v1/models"] = (200, "<html>", {})
    with pytest.raises(EngineStartError, match="not vLLM's"):
        await Client.remote(server.url).start()


async def test_healthy_asks_the_server(server, client):
    assert await client.healthy()
    server.lookups["/v1/models"] = HANG_UP
    assert not await client.healthy()


async def test_stock_server_gets_the_rewritten_schema_and_we_check_the_rest(server, client):
    server.replies.append(says("[1, 1]"))
    with pytest.raises(InvalidOutputError, match="unique"):
        await client.generate("Hi", schema={"items": {"type": "integer"}, "uniqueItems": True})
    (body,) = server.bodies
    assert "integer" in body["structured_outputs"]["json"]
    assert "uniqueItems" not in body["structured_outputs"]["json"]
    assert "vllm_xargs" not in body


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "xgrammar"},
        {"while_compiling": "llguidance"},
        {"on_limit": "close"},
        {"priority": 1},
        {"thinking": True, "raw": True},
        {"extra": {"n": 2}},
    ],
)
async def test_option_that_a_stock_server_would_ignore_is_an_error(server, client, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        await client.generate("Hi", schema=bool, **options)
    assert not server.bodies


async def test_our_server_gets_the_schema_as_it_is_and_reports_back(server, ours):
    report = Enforcement("outlines", closed_early=True).encode()
    server.replies += [says("true", stop_reason=report), says("true")]
    result = await ours.generate("Hi", schema=bool, backend="outlines", on_limit="close")
    assert (result.backend, result.closed_early) == ("outlines", True)
    guidance = json.loads(server.bodies[0]["vllm_xargs"]["asyncsdk"])
    defaults = {"greedy": True, "answer_tokens": 1024}
    options = {"backend": "outlines", "on_limit": "close"}
    assert guidance == {"options": options, "is_from_sdk": True} | defaults
    with pytest.raises(EngineError, match="no longer"):
        await ours.generate("Hi", schema=bool, backend="outlines")
    with pytest.raises(ConfigError, match="temperature 0"):
        await ours.sample("Hi", 2)


async def test_model_without_a_chat_template_gets_plain_text(server, client):
    server.replies += [refusal(400, "you must provide a chat template"), says("a"), says("b")]
    assert [(await client.generate("Hi")).text for _ in range(2)] == ["a", "b"]
    assert server.paths == ["/v1/chat/completions", "/v1/completions", "/v1/completions"]
    with pytest.raises(RequestError, match="no chat template"):
        await client.generate([{"role": "user", "content": "Hi"}])


async def test_system_message_is_folded_for_a_template_that_refuses_it(server, client):
    server.replies += [refusal(400, "System role not supported"), says("a")]
    await client.generate("Hi", system="Be kind.")
    assert server.bodies[1]["messages"] == [{"role": "user", "content": "Be kind.\n\nHi"}]


async def test_adapter_goes_by_name_or_by_its_path_on_the_server(server):
    cards = [{"id": "fix", "root": "adapters/fix", "parent": "base"}, {"id": "base"}]
    server.lookups["/v1/models"] = (200, {"data": cards}, {})
    server.replies += [says("a")] * 4
    async with Client.remote(server.url) as client:
        for lora in (LoRA("fix"), LoRA("elsewhere", "fix"), LoRA("adapters/fix"), None):
            await client.generate("Hi", lora=lora)
    assert [body["model"] for body in server.bodies] == ["fix", "fix", "fix", "base"]


async def test_reasoning_comes_apart_from_the_answer(server, client):
    server.replies.append([token("", delta={"reasoning": "Hm."}), *says("a")])
    result = await client.generate("Hi", thinking=True)
    assert (result.reasoning, result.text) == ("Hm.", "a")
    assert server.bodies[0]["chat_template_kwargs"]["enable_thinking"] is True


async def test_message_that_is_not_json_fails_alone(client):
    with pytest.raises(RequestError, match="JSON"):
        await client.generate([{"role": "user", "content": [object()]}])


async def test_a_typed_call_is_greedy_unless_the_model_turns_out_to_think(server):
    thought = [token(""), {"choices": [{"delta": {"reasoning": "Hm."}, "token_ids": [2]}]}]
    server.replies += [says("1"), thought + says("2"), thought + says("3")]
    async with Client.remote(server.url) as client:
        results = [await client.generate("Count.", schema=int) for _ in range(2)]
    assert [(each.value, each.reasoning) for each in results] == [(1, None), (3, "Hm.")]
    assert [body.get("temperature") for body in server.bodies] == [0, 0, None]
    assert server.bodies[1]["max_tokens"] < server.bodies[2]["max_tokens"]
    salts = [body["cache_salt"] for body in server.bodies]
    assert salts[0] != salts[1] == salts[2]


async def test_a_stock_server_writes_a_choice_that_it_cannot_score(server):
    server.replies += [says("no")] * 2
    async with Client.remote(server.url) as client:
        assert (await client.generate("Is it?", schema=Choice(["yes", "no"]))).value == "no"
        assert (await client.evaluate([("Is it?", "no")], schema=Choice(["yes", "no"]))).f1 == 1
