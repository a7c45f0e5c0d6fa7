"""The key's guard around a small application. `routes.py` walks those of real servers."""

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from asyncsdk.server.access import KeyGuard


async def greet(websocket):
    await websocket.accept()
    await websocket.send_text("hello")


def guarded(root_path=""):
    routes = [Route("/{path:path}", PlainTextResponse("ok")), WebSocketRoute("/{path:path}", greet)]
    return TestClient(KeyGuard(Starlette(routes=routes), ["one", "two"]), root_path=root_path)


@pytest.mark.parametrize(
    ("root_path", "path", "status"),
    [
        ("", "/health", 200),
        ("", "/metrics/", 200),
        ("", "/", 401),
        ("", "/healthy", 401),
        ("", "/health/more", 401),
        ("", "/v1/responses/health", 401),
        ("/llm", "/llm/version", 200),
        ("/llm", "/version", 200),
        ("/llm", "/llm/tokenize", 401),
        ("/", "/health", 200),
        ("/", "/v1/models", 401),
        ("/v", "/v1/models", 401),
        ("/health", "/health/tokenize", 401),
    ],
)
def test_only_whole_routes_below_the_root_path_are_open(root_path, path, status):
    with guarded(root_path) as http:
        assert http.get(path).status_code == status


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (b"Bearer one", 200),
        (b"bearer two", 200),
        (b"Basic one", 401),
        (b"one", 401),
        (b"Bearer", 401),
        (b"Bearer on", 401),
        (b"Bearer \xff", 401),
    ],
)
def test_any_of_the_keys_is_taken_as_a_bearer_token(header, status):
    assert guarded().get("/tokenize", headers={"Authorization": header}).status_code == status


@pytest.mark.parametrize("path", ["/realtime", "/health"])
def test_a_websocket_needs_the_key(path):
    with pytest.raises(WebSocketDisconnect), guarded().websocket_connect(path):
        pass
    with guarded().websocket_connect(path, headers={"Authorization": "Bearer one"}) as websocket:
        assert websocket.receive_text() == "hello"
