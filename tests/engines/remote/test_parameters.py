"""What the remote engine says of parameters, finish reasons and rules that a server drops."""

import warnings

import pytest

from asyncsdk import Client, ConfigError, EngineError, Regex
from tests.engines.remote.fake_server import OURS, USAGE, FakeServer, says, token

PASSWORD = Regex("(?=.*[0-9])[a-z0-9]{4}")


@pytest.fixture
async def server():
    async with FakeServer() as running:
        yield running


@pytest.fixture
async def client(server):
    async with Client.remote(server.url) as started:
        yield started


@pytest.mark.parametrize(
    ("sent", "read"),
    [("stop", "stop"), ("tool_calls", "stop"), ("length", "length"), ("repetition", "length")],
)
async def test_finish_reasons(server, client, sent, read):
    server.replies.append([token("Hi", sent), USAGE, "[DONE]"])
    assert (await client.generate("Hi")).finish_reason == read


@pytest.mark.parametrize("sent", ["error", "content_filter"])
async def test_any_other_finish_reason_is_an_error_that_names_it(server, client, sent):
    server.replies.append([token("Hi", sent), USAGE, "[DONE]"])
    with pytest.raises(EngineError, match=sent):
        await client.generate("Hi")


@pytest.mark.parametrize("thinking", [None, False])
@pytest.mark.parametrize(
    "extra", [{"chat_template_kwargs": 5}, {"extra_args": 5}, {"bad_words": "zebra"}]
)
async def test_a_wrong_type_is_named_and_not_sent(server, client, extra, thinking):
    with pytest.raises(ConfigError, match=next(iter(extra))):
        await client.generate("Hi", schema=bool, extra=extra, thinking=thinking)
    assert not server.bodies


async def test_a_parameter_with_no_effect_warns_the_caller_and_is_not_sent(server, client):
    server.replies.append(says("Hi"))
    with pytest.warns(UserWarning, match="`prompt_logprobs` in `extra` has no effect") as caught:
        await client.generate("Hi", extra={"prompt_logprobs": 2})
    assert caught[0].filename == __file__
    assert "prompt_logprobs" not in server.bodies[0]


async def test_min_p_goes_to_a_server_that_takes_it_beside_drafts(server):
    features = OURS | {"speculates": True, "speculation_limits_sampling": False}
    server.lookups["/v1/asyncsdk"] = (200, features, {})
    server.replies.append(says("Hi"))
    async with Client.remote(server.url) as client:
        await client.generate("Hi", min_p=0.1)
    assert server.bodies[0]["min_p"] == 0.1


@pytest.mark.parametrize(
    ("schema", "answer", "named"),
    [
        (PASSWORD, "abc1", "look-ahead"),
        ({"type": "string", "pattern": f"^{PASSWORD.pattern}$"}, '"abc1"', "`pattern` at #"),
        ({"type": "integer", "multipleOf": 7}, "14", "`multipleOf` at #"),
    ],
)
async def test_a_rule_that_only_our_server_enforces_is_named(server, client, schema, answer, named):
    server.replies.append(says(answer))
    with pytest.warns(RuntimeWarning, match=f"stock vLLM server .* not enforce .*{named}"):
        assert (await client.generate("Hi", schema=schema)).text == answer


@pytest.mark.parametrize("schema", [list[int], {"type": "array", "uniqueItems": True}])
async def test_no_warning_where_our_server_would_enforce_no_more(server, client, schema):
    server.replies.append(says("[1]"))
    with warnings.catch_warnings(action="error"):
        assert (await client.generate("Hi", schema=schema)).value == [1]
