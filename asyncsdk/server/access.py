"""Demands the API key on every route but a few. vLLM itself guards only `/v1` and the like."""

import secrets
from collections.abc import Sequence

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_OPEN_ROUTES = ("/health", "/version", "/metrics")


class KeyGuard:
    """Refuses a request that lacks one of the keys.

    It must run behind the CORS middleware, which answers a browser's preflight without a key.
    """

    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_open(scope) or self._has_key(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)  # Before the handshake, this is a 403.
        else:
            await JSONResponse({"error": "Unauthorized"}, 401)(scope, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, given = Headers(scope=scope).get("Authorization", "").partition(" ")
        matches = [secrets.compare_digest(given.encode(), key) for key in self._keys]
        return scheme.lower() == "bearer" and any(matches)


def _is_open(scope: Scope) -> bool:
    # The router's own function removes `root_path`, so that the two cannot disagree on the route.
    return scope["type"] == "http" and get_route_path(scope).removesuffix("/") in _OPEN_ROUTES
