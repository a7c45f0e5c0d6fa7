"""A visitor is blamed for a `ConfigError` only if another request could have avoided it."""

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from asyncsdk import AsyncSDKError, Client
from asyncsdk.integrations.web import ResultResponse, SSEResponse, error_response
from tests.engines.remote.fake_server import FakeServer, refusal

RESPONSES = {
    "handler": lambda client, **options: client.generate("Hi", **options),
    "result": lambda client, **options: ResultResponse(client.generate("Hi", **options)),
    "events": lambda client, **options: SSEResponse(client.stream("Hi", **options)),
}


async def visit(way, reply, **options):
    async def route(_request):
        response = RESPONSES[way](client, **options)
        return await response if way == "handler" else response

    app = Starlette(routes=[Route("/", route)], exception_handlers={AsyncSDKError: error_response})
    async with FakeServer() as server, Client.remote(server.url) as client:
        server.replies.append(reply)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            return await http.get("http://app/")


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("way", RESPONSES)
async def test_a_refused_key_is_logged_and_not_shown(way, status, caplog):
    response = await visit(way, refusal(status))
    assert response.status_code == 500
    assert response.json()["error"] == {
        "type": "ConfigError",
        "status": 500,
        "message": "The request failed. The server's log has the cause.",
    }
    assert "Check `api_key`" in caplog.text


@pytest.mark.parametrize("way", RESPONSES)
async def test_a_bad_option_is_still_the_visitors_fault(way):
    response = await visit(way, refusal(401), temperature=-1)
    assert response.status_code == 400
    assert "temperature" in response.json()["error"]["message"]
