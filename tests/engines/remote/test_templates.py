"""What a remote client does about turn markers and system messages, on each kind of server."""

import pytest

from asyncsdk import Client, ConfigError, EngineStartError
from asyncsdk.protocol.server import KEEP_TOKENS
from tests.engines.remote.fake_server import OURS, FakeServer, refusal, says

VLLM = (200, {"data": [{"id": "base", "owned_by": "vllm"}]}, {})


@pytest.fixture
async def server():
    async with FakeServer() as running:
        yield running


def tokens(*ids):
    return 200, {"tokens": ids}, {}


async def test_our_server_is_told_which_messages_are_plain_text(server):
    server.lookups["/v1/asyncsdk"] = (200, OURS, {})
    server.lookups["/v1/models"] = VLLM
    server.replies += [says("a")] * 2
    async with Client.remote(server.url) as client:
        await client.generate("Hi", system="Be kind.", extra={"chat_template_kwargs": {"a": 1}})
        await client.generate("Hi", special_tokens="keep")
    sent = [body["chat_template_kwargs"] for body in server.bodies]
    assert sent == [{"a": 1}, {KEEP_TOKENS: True}]


async def test_a_server_of_another_release_is_refused(server):
    server.lookups["/v1/asyncsdk"] = (200, OURS | {"version": 1}, {})
    with pytest.raises(EngineStartError, match="same release at both ends"):
        await Client.remote(server.url).start()


async def test_a_stock_server_cannot_promise_plain_text(server):
    server.replies += [says("a")] * 3
    async with Client.remote(server.url, defaults={"special_tokens": "text"}) as client:
        with pytest.raises(ConfigError, match="needs `asyncsdk serve`"):
            await client.generate("Hi")
        for options in ({"special_tokens": "keep"}, {"special_tokens": None}, {"raw": True}):
            await client.generate("Hi", **options)
    assert ["chat_template_kwargs" in body for body in server.bodies] == [False] * 3


@pytest.mark.parametrize(
    ("answers", "roles"),
    [
        ([tokens(1), tokens(1)], ["user", "user"]),
        ([tokens(1), tokens(2), tokens(3), tokens(3)], ["system", "user", "user"]),
        ([*map(tokens, (1, 2, 3, 4, 5, 5))], ["system", "user", "user"]),
        ([*map(tokens, (1, 2, 3, 4, 5, 6))], ["system", "user", "system"]),
        ([refusal(404)], ["system", "user", "system"]),
    ],
    ids=["skips all", "skips later ones", "keeps the last", "skips none", "unknown"],
)
async def test_system_messages_that_a_stock_server_would_skip_are_folded(server, answers, roles):
    server.lookups["/v1/models"] = VLLM
    server.replies += [*answers, says("a")]
    messages = [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Now."}]
    async with Client.remote(server.url) as client:
        await client.generate(messages, system="Be kind.")
    assert server.paths == [*["/tokenize"] * len(answers), "/v1/chat/completions"]
    sent = server.bodies[-1]["messages"]
    assert [message["role"] for message in sent] == roles
    assert "\n\n".join(message["content"] for message in sent) == "Be kind.\n\nHi\n\nNow."
