"""HTTP to one server: its address and key, the kept connections, and event streams."""

import asyncio
import json
import re
import socket
import sys
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast

import httpx2
from pydantic import SecretStr

from asyncsdk.engines.remote.failures import failure
from asyncsdk.errors import AsyncSDKError, ConfigError, EngineDeadError, EngineError, RequestError

_CONNECT_SECONDS = 5.0
_LOOKUP_SECONDS = 30.0
_IDLE_SECONDS = 4.0  # vLLM hangs up on an idle connection after 5.
_MOST_STREAMS = 4096
# A stream may be silent for as long as it queues, so only TCP can tell that its host is gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def checked_url(base_url: object) -> str:
    """No error repeats the URL, which may hold a secret."""
    try:
        url = httpx2.URL(cast(str, base_url))
    except (httpx2.InvalidURL, TypeError):
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ConfigError("`base_url` must be a URL such as 'http://127.0.0.1:8000/v1'.")
    if url.userinfo or url.query or url.fragment:
        raise ConfigError("`base_url` cannot hold a password or a query. Keys go in `api_key`.")
    return str(url).rstrip("/") + ("" if url.path.strip("/") else "/v1")


def checked_key(api_key: object) -> SecretStr:
    if api_key is not None and not (isinstance(api_key, str) and re.fullmatch("[!-~]*", api_key)):
        raise ConfigError("`api_key` must be a string of printable ASCII, without spaces.")
    return SecretStr(api_key or "")


class Connection:
    """Its methods make one attempt, and raise the SDK's errors."""

    def __init__(self, url: str, key: SecretStr) -> None:
        self._url = url
        self._key = key
        self._streams = asyncio.Semaphore(_stream_limit())
        self._http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else None,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(
                max_connections=None, max_keepalive_connections=256, keepalive_expiry=_IDLE_SECONDS
            ),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def get(self, route: str) -> Any:
        timeout = httpx2.Timeout(_LOOKUP_SECONDS, connect=_CONNECT_SECONDS)
        with self._translated():
            return self._answer(await self._http.get(f"{self._url}/{route}", timeout=timeout))

    async def post(self, route: str, body: object) -> Any:
        with self._translated():
            return self._answer(await self._http.post(f"{self._url}/{route}", **_as_json(body)))

    async def events(self, route: str, body: object) -> AsyncGenerator[Any, None]:
        """Yield a stream's events. Closing this hangs up, which aborts the request."""
        ended = False
        with self._translated():
            request = self._http.stream("POST", f"{self._url}/{route}", **_as_json(body))
            async with self._streams, request as response:
                if not response.is_success:
                    await response.aread()
                    raise self._refusal(response)
                _keep_alive(response)
                source = aiter(httpx2.EventSource(response, max_event_size=None))
                async with aclosing(cast(AsyncGenerator[Any, None], source)) as events:
                    # Reading on past the end mark leaves the connection fit for reuse.
                    async for event in events:
                        if event.data == "[DONE]":
                            ended = True
                        elif event.data:
                            yield self._payload(event.data)
        if not ended:
            raise EngineDeadError(f"The stream from {self._url} stopped without its end mark.")

    def _answer(self, response: httpx2.Response) -> Any:
        if not response.is_success:
            raise self._refusal(response)
        return _parsed(response.text)

    def _payload(self, data: str) -> Any:
        payload = _parsed(data)
        if isinstance(payload, dict) and payload.get("error"):
            raise failure(200, payload, self._redact)
        return payload

    def _refusal(self, response: httpx2.Response) -> AsyncSDKError:
        error = failure(response.status_code, _parsed(response.text), self._redact)
        if (seconds := response.headers.get("Retry-After", "")).isdecimal():
            error.__cause__ = RetryAfter(float(seconds))
        return error

    def _redact(self, text: str) -> str:
        return text.replace(self._key.get_secret_value(), "***") if self._key else text

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """The cause is left off, since a protocol error quotes what the other end sent."""
        try:
            yield
        except httpx2.HTTPError as error:
            why = self._redact(str(error)) or type(error).__name__
            if isinstance(error, httpx2.SSEError | httpx2.DecodingError):
                raise EngineError(f"{self._url} did not send an event stream: {why}") from None
            raise EngineDeadError(f"The connection to {self._url} failed: {why}") from None


class RetryAfter(Exception):
    """The cause of a refusal, when the server says how long to wait."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The server asks for a pause of {seconds:g} s.")
        self.seconds = seconds


def _as_json(body: object) -> dict[str, Any]:
    try:
        content = json.dumps(body, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise RequestError(f"The request cannot be sent as JSON: {error}") from None
    return {"content": content, "headers": {"Content-Type": "application/json"}}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _keep_alive(response: httpx2.Response) -> None:
    # A transport could set these options, but passing one turns off the environment's proxies.
    stream = response.extensions.get("network_stream")
    with suppress(OSError, AttributeError):
        line = cast(Any, stream).get_extra_info("socket")
        line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _stream_limit() -> int:
    """Each stream takes a file descriptor. Half of them are left to the host."""
    if sys.platform == "win32":
        return 256  # Its selector holds 512 sockets.
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(allowed // 2, _MOST_STREAMS) if allowed > 0 else _MOST_STREAMS
