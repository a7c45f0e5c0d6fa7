"""A visitor sees the answer, and nothing else of the app's."""

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from asyncsdk import Client, Image, Quote, RequestError, ToolCall
from asyncsdk.integrations.web import ResultResponse, SSEResponse
from asyncsdk.testing import ScriptedEngine
from tests.engines.remote.fake_server import FakeServer, refusal
from tests.serving import events

FIELDS = """value text reasoning finish_reason usage backend attempts closed_early logprobs
request_id first_token_seconds total_seconds evidence probabilities dropped_messages""".split()


def secret_lookup(key: int):
    if key == 1:
        raise TimeoutError("secret-host did not answer")
    if key == 2:
        raise RequestError("secret row")
    return object() if key == 3 else "a secret result"


def calling(key):
    return ToolCall("", "secret_lookup", {"key": key})


def run(client):
    return client.run("Hi", tools=[secret_lookup], system="A secret rule.")


async def visit(client, respond):
    async def route(_request):
        return respond(client)

    transport = httpx.ASGITransport(Starlette(routes=[Route("/", route)]), False)
    async with client, httpx.AsyncClient(transport=transport) as http:
        response = await http.get("http://app/")
    assert "secret" not in response.text
    return response


def check_fields(body):
    assert sorted(body) == sorted(FIELDS)
    assert list(body["usage"]) == ["prompt_tokens", "completion_tokens"]


async def test_a_run_sends_its_answer_and_not_its_conversation():
    client = Client(ScriptedEngine(calling(0), "Hello"))
    body = (await visit(client, lambda client: ResultResponse(run(client)))).json()
    check_fields(body)
    assert body["value"] == "Hello"


@pytest.mark.parametrize(("view", "name"), [("deltas", "delta"), ("partials", "partial")])
async def test_a_streamed_run_names_its_tools_and_tells_nothing_else_of_them(view, name):
    def look_up(key: str):
        return "a secret result"

    def respond(client):
        return SSEResponse(client.stream("Hi", tools=[look_up], schema=list[int]), view=view)

    engine = ScriptedEngine(ToolCall("", "look_up", {"key": "secret"}), [7])
    called, returned, answer, (_, result) = events(
        (await visit(Client(engine), respond)).text.splitlines()
    )
    assert (called, returned) == (
        ("tool_call", {"name": "look_up"}),
        ("tool_result", {"name": "look_up"}),
    )
    assert (answer[0], result["value"]) == (name, [7])
    check_fields(result)


@pytest.mark.parametrize("key", [1, 2, 3])
async def test_a_streamed_run_hides_why_its_tool_failed(key):
    def look_up():
        return secret_lookup(key)

    engine = ScriptedEngine(ToolCall("", "look_up", {}))
    response = await visit(Client(engine), lambda x: SSEResponse(x.stream("Hi", tools=[look_up])))
    assert [name for name, _ in events(response.text.splitlines())] == ["tool_call", "error"]


async def test_samples_and_streams_send_the_same_fields():
    client = Client(ScriptedEngine(respond=lambda _: '"Acme"'))
    task = {"schema": Quote, "evidence": True}
    sampled = await visit(client, lambda it: ResultResponse(it.sample("Acme secret", 2, **task)))
    streamed = await visit(client, lambda it: SSEResponse(it.stream("Acme secret", **task)))
    for body in [*sampled.json(), list(events(streamed.text.splitlines()))[-1][1]]:
        check_fields(body)
        assert body["evidence"] == {"": {"probability": 1, "span": [0, 4]}}


@pytest.mark.parametrize(
    ("reply", "call", "status"),
    [
        (calling(1), run, 504),
        (calling(2), run, 400),
        (calling(3), run, 500),
        (calling("secret"), run, 502),
        ("", lambda it: it.run("Hi", tools=[secret_lookup], tool_choice="other"), 500),
        ("", lambda it: it.generate("Hi", schema=Quote, examples=[("a", "secret")]), 500),
        ("", lambda it: it.generate([Image("/secret/a.png"), "Hi"]), 400),
    ],
)
async def test_an_error_that_quotes_the_app_is_logged_and_not_sent(reply, call, status, caplog):
    response = await visit(Client(ScriptedEngine(reply)), lambda it: ResultResponse(call(it)))
    assert response.status_code == status
    assert "secret" in caplog.text


async def test_a_step_is_not_sent():
    def step(client):
        return ResultResponse(client.step("Hi", tools=[secret_lookup]))

    assert (await visit(Client(ScriptedEngine(calling(0))), step)).status_code == 500


async def test_a_servers_refusal_may_quote_the_prompt():
    async with FakeServer() as server:
        server.replies.append(refusal(400, "1 validation error: 'A secret rule.'"))
        response = await visit(Client.remote(server.url), lambda it: SSEResponse(it.stream("Hi")))
    assert response.status_code == 400
