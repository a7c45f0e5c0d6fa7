"""The web integration, under uvicorn, on the scripted engine."""

import json
import math
import threading
from contextlib import contextmanager

import anyio
import httpx
import pytest
from pydantic import BaseModel, Field
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.routing import Route

from asyncsdk import Client, ConfigError, EngineDeadError, EngineError, RequestError, ToolCall
from asyncsdk.integrations.web import ResultResponse, SSEResponse, health, lifespan
from asyncsdk.testing import ScriptedEngine
from tests.integrations.generating_app import create_app
from tests.serving import events, served, wait_until

NEVER = threading.Event()
DEEP = "[" * 300 + "]" * 300


class Line(BaseModel):
    item_count: int = Field(alias="itemCount")


@contextmanager
def visiting(app):
    with served(app) as url, httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        yield http


def generating(*replies, **arguments):
    return visiting(create_app(Client(ScriptedEngine(*replies), **arguments)))


def starlette_app(engine, schema=None, **arguments):
    async def route(request):
        return SSEResponse(request.state.client.stream("Go", schema=schema), **arguments)

    routes = [Route("/", route), Route("/health", health)]
    return visiting(Starlette(routes=routes, lifespan=lifespan(Client(engine))))


def all_events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    return list(events(response.text.splitlines()))


def in_flight(http):
    return http.get("/health").json()["in_flight"]


def test_each_constraint_with_and_without_streaming():
    cases = [
        ({}, "a\r\n\nevent: x\u2028", "a\r\n\nevent: x\u2028"),
        ({"schema": {"type": "array"}, "backend": "xgrammar"}, '[1, "\\ud83d"]', [1, "\ud83d"]),
        ({"schema": {"type": "array"}, "backend": "xgrammar"}, DEEP, json.loads(DEEP)),
        ({"regex": "a+"}, "aaaaa", "aaaaa"),
        ({"choice": ["yes", "no"]}, "no", "no"),
        ({"grammar": 'start: "x"+'}, "xx", "xx"),
    ]
    with generating(*(reply for _, reply, _ in cases for _ in range(2))) as http:
        for constraint, reply, value in cases:
            body = {"prompt": "Go", **constraint}
            assert http.post("/generate", json=body).json()["value"] == value
            *sent, (name, result) = all_events(http.post("/generate", json=body | {"stream": True}))
            assert (name, result["value"]) == ("result", value)
            if "schema" in constraint:
                assert (sent[-1], result["backend"]) == (("partial", value), "xgrammar")
            else:
                assert "".join(data["text"] for _, data in sent) == reply


@pytest.mark.parametrize("stream", [False, True])
def test_errors_before_the_first_byte_get_a_status(stream, caplog):
    cases = [
        ({"prompt": " "}, 400, "empty"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"regex": "("}, 400, "pattern"),
        ({"schema": {"type": "nonsense"}}, 400, "#/type"),
        ({"regex": "a", "choice": ["a"]}, 400, "only one of"),
        ({"regex": "a", "backend": "nonsense"}, 400, "backend"),
        ({"max_token": 1}, 400, "max_token"),
        ({}, 400, "too long"),
        ({}, 504, "slow"),
        ({}, 502, "log has the cause"),
        ({"schema": {"type": "integer"}, "max_tokens": 1}, 422, "cut off"),
        ({"schema": {"type": "integer"}}, 502, "not valid"),
        ({}, 503, "log has the cause"),
    ]
    replies = RequestError("too long"), TimeoutError("slow"), EngineError("/secret"), "123456", "x"
    with generating(*replies, EngineDeadError("gone")) as http:
        for body, status, message in cases:
            response = http.post("/generate", json={"prompt": "Go", "stream": stream, **body})
            assert response.status_code == status, response.text
            assert message in response.json()["error"]["message"]
        wait_until(lambda: http.get("/health").status_code == 503)
    assert "/secret" in caplog.text


def test_a_later_error_is_the_last_event():
    with starlette_app(ScriptedEngine(("word", EngineError("/secret")))) as http:
        first, (name, error) = all_events(http.get("/"))
    assert first == ("delta", {"text": "word"})
    assert (name, error["type"], error["status"]) == ("error", "EngineError", 502)
    assert "/secret" not in error["message"]


def test_items_keep_their_aliases():
    lines = [{"itemCount": 1}, {"itemCount": 2}]
    with starlette_app(ScriptedEngine(lines), list[Line], view="items") as http:
        assert http.head("/").status_code == 200
        *items, (_, result) = all_events(http.get("/"))
    assert items == [("item", line) for line in lines]
    assert result["value"] == lines


def test_a_number_that_json_lacks_is_sent_as_null():
    class Rated(BaseModel):
        score: float = math.nan

    with starlette_app(ScriptedEngine({}), Rated) as http:
        assert all_events(http.get("/"))[-1][1]["value"] == {"score": None}


def test_a_full_client_answers_503_until_a_visitor_leaves():
    body = {"prompt": "Go", "stream": True}
    with generating(("word", NEVER), "done", max_in_flight=1) as http:
        with http.stream("POST", "/generate", json=body):
            refused = http.post("/generate", json=body)
            wait_until(lambda: in_flight(http) == 1)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        wait_until(lambda: in_flight(http) == 0)
        assert http.post("/generate", json=body).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_before_the_first_byte_aborts(stream):
    client = Client(engine := ScriptedEngine(NEVER))
    with visiting(create_app(client)) as http:
        with pytest.raises(httpx.ReadTimeout):
            http.post(
                "/generate",
                json={"prompt": "Go", "stream": stream},
                timeout=httpx.Timeout(60, read=0.5),
            )
        wait_until(lambda: engine.requests and anyio.run(client.stats).in_flight == 0)


@pytest.mark.parametrize("view", ["deltas", "partials"])
def test_leaving_cancels_a_running_tool(view):
    started, stopped = threading.Event(), threading.Event()

    async def wait():
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            stopped.set()

    async def route(request):
        return SSEResponse(client.stream("Go", tools=[wait], schema=int), view=view)

    client = Client(ScriptedEngine(ToolCall("", "wait", {})))
    with visiting(Starlette(routes=[Route("/", route)], lifespan=lifespan(client))) as http:
        with http.stream("GET", "/") as response:
            sent = events(response.iter_lines())
            assert next(sent) == ("tool_call", {"name": "wait"})
            assert (started.wait(60), stopped.is_set()) == (True, False)
            sent.close()
        assert stopped.wait(60)


@pytest.mark.parametrize("view", ["partials", "items"])
def test_a_view_that_the_schema_cannot_give_fails_before_the_model_runs(view):
    with starlette_app(engine := ScriptedEngine(), view=view) as http:
        assert (http.get("/").status_code, engine.requests) == (400, [])


def test_a_long_wait_sends_the_headers_with_a_ping():
    gate = threading.Event()
    app = starlette_app(ScriptedEngine((gate, RequestError("late"))), ping=0.01)
    with app as http, http.stream("GET", "/") as response:
        gate.set()
        assert response.status_code == 200
        assert [data["message"] for _, data in events(response.iter_lines())] == ["late"]


def test_shutdown_ends_with_an_error_event(monkeypatch):
    app = starlette_app(ScriptedEngine(("word", NEVER)))
    with app as http, http.stream("GET", "/") as response:
        monkeypatch.setattr(AppStatus, "should_exit", True)
        assert list(events(response.iter_lines()))[-1][1]["type"] == "ClosedError"


async def test_a_stuck_reader_holds_up_nobody_and_is_dropped():
    sent = []

    async def send(message):
        sent.append(message)
        if len(sent) == 2:
            assert (await client.generate("Go")).text == "other"
            await anyio.sleep_forever()

    async with Client(ScriptedEngine(("word" * 100, NEVER), "other")) as client:
        response = SSEResponse(client.stream("Go"), send_timeout=1)
        await response({"type": "http", "method": "GET"}, anyio.sleep_forever, send)
        assert (len(sent), (await client.stats()).in_flight) == (2, 0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("reply", ["fine", RequestError("early"), NEVER], ids=type)
async def test_the_background_task_runs_once_however_the_request_ends(stream, reply):
    async def receive():
        if reply is not NEVER:
            await anyio.sleep_forever()
        return {"type": "http.disconnect"}

    async def send(message): ...

    calls = []
    async with Client(ScriptedEngine(reply)) as client:
        kind, call = (SSEResponse, client.stream) if stream else (ResultResponse, client.generate)
        response = kind(call("Go"), background=BackgroundTask(calls.append, "ran"))
        await response({"type": "http", "method": "GET"}, receive, send)
    assert calls == ["ran"]


@pytest.mark.parametrize("arguments", [{"view": "tokens"}, {"field": "rows"}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        SSEResponse(Client(ScriptedEngine()).stream("Go"), **arguments)
