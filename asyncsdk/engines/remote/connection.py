"""HTTP to one server: its URL and key, pooled connections, and event streams."""

import asyncio
import json
import os
import re
import socket
import sys
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast

import httpx2
from pydantic import SecretStr

from asyncsdk.engines.remote.failures import RetryAfter, error_from_response
from asyncsdk.errors import AsyncSDKError, ConfigError, EngineDeadError, EngineError, RequestError

_CONNECT_SECONDS = 5.0
_LOOKUP_SECONDS = 30.0
_IDLE_SECONDS = 4.0  # vLLM closes an idle connection after 5 seconds.
_MOST_STREAMS = 4096
# A stream may be silent for as long as it queues, so only TCP can tell that its host is gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def checked_url(base_url: object) -> str:
    """Validate a URL, and add `/v1` if it has no path. Errors omit it, as it may hold a secret."""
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
    """An HTTP client for one server. Each method makes one attempt, and raises the SDK's errors."""

    def __init__(self, url: str, key: SecretStr) -> None:
        self._url = url
        self._key = key
        self._streams = asyncio.Semaphore(_stream_limit())
        self._http = _http_client(key)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def get(self, route: str) -> Any:
        timeout = httpx2.Timeout(_LOOKUP_SECONDS, connect=_CONNECT_SECONDS)
        with self._translating_errors():
            return self._json_or_raise(
                await self._http.get(f"{self._url}/{route}", timeout=timeout)
            )

    async def post(self, route: str, body: object) -> Any:
        with self._translating_errors():
            return self._json_or_raise(
                await self._http.post(f"{self._url}/{route}", **_as_json(body))
            )

    async def events(self, route: str, body: object) -> AsyncGenerator[Any, None]:
        """Yield a stream's events. Closing the generator disconnects, which aborts the request."""
        ended = False
        with self._translating_errors():
            request = self._http.stream("POST", f"{self._url}/{route}", **_as_json(body))
            async with self._streams, request as response:
                if not response.is_success:
                    await response.aread()
                    raise self._error(response)
                _enable_tcp_keepalive(response)
                source = aiter(httpx2.EventSource(response, max_event_size=None))
                async with aclosing(cast(AsyncGenerator[Any, None], source)) as events:
                    # Read on past `[DONE]`, so that the connection can be reused.
                    async for event in events:
                        if event.data == "[DONE]":
                            ended = True
                        elif event.data:
                            yield self._event_or_raise(event.data)
        if not ended:
            raise EngineDeadError(f"The stream from {self._url} stopped without its end mark.")

    def _json_or_raise(self, response: httpx2.Response) -> Any:
        if not response.is_success:
            raise self._error(response)
        return _json_or_text(response.text)

    def _event_or_raise(self, data: str) -> Any:
        payload = _json_or_text(data)
        if isinstance(payload, dict) and payload.get("error"):
            raise error_from_response(200, payload, self._redact)
        return payload

    def _error(self, response: httpx2.Response) -> AsyncSDKError:
        error = error_from_response(
            response.status_code, _json_or_text(response.text), self._redact
        )
        if (seconds := response.headers.get("Retry-After", "")).isdecimal():
            error.__cause__ = RetryAfter(float(seconds))
        return error

    def _redact(self, text: str) -> str:
        return text.replace(self._key.get_secret_value(), "***") if self._key else text

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn HTTP errors into the SDK's. The cause is dropped, as it may quote the API key."""
        try:
            yield
        except httpx2.HTTPError as error:
            why = self._redact(str(error)) or type(error).__name__
            if isinstance(error, httpx2.SSEError | httpx2.DecodingError):
                raise EngineError(f"{self._url} did not send an event stream: {why}") from None
            raise EngineDeadError(f"The connection to {self._url} failed: {why}") from None


def _http_client(key: SecretStr) -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else None,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(
                max_connections=None, max_keepalive_connections=256, keepalive_expiry=_IDLE_SECONDS
            ),
        )
    except OSError as error:
        raise ConfigError(_tls_problem(error)) from None
    except (ImportError, ValueError, httpx2.InvalidURL):
        raise ConfigError(_proxy_problem()) from None


def _tls_problem(error: OSError) -> str:
    """Name the variable whose file could not be opened."""
    if error.filename is not None and error.filename == os.environ.get("SSLKEYLOGFILE"):
        name, wanted = "SSLKEYLOGFILE", "a file that can be written"
    elif os.environ.get("SSL_CERT_FILE"):
        name, wanted = "SSL_CERT_FILE", "a file of PEM certificates"
    else:
        return f"The system's certificates cannot be loaded ({error}). Set SSL_CERT_FILE."
    return f"{name}={os.environ[name]} cannot be used ({error}). Set it to {wanted}, or unset it."


def _proxy_problem() -> str:
    """Name the variable whose proxy cannot be used. Its value is omitted: it may hold a secret."""
    for name, url in os.environ.items():
        if url and name.lower() in ("all_proxy", "http_proxy", "https_proxy"):
            try:
                httpx2.AsyncHTTPTransport(proxy=url if "://" in url else f"http://{url}")
            except ImportError:
                return f"{name} is a SOCKS proxy. Run `pip install 'httpx2[socks]'`, or unset it."
            except (ValueError, httpx2.InvalidURL):
                return f"{name} is not an http, https or socks5 URL. Correct it, or unset it."
    return "The system's proxy settings cannot be used. Correct them, or set NO_PROXY=*."


def _as_json(body: object) -> dict[str, Any]:
    try:
        content = json.dumps(body, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise RequestError(f"The request cannot be sent as JSON: {error}") from None
    return {"content": content, "headers": {"Content-Type": "application/json"}}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _enable_tcp_keepalive(response: httpx2.Response) -> None:
    # A transport could set these options, but passing one turns off the environment's proxies.
    stream = response.extensions.get("network_stream")
    with suppress(OSError, AttributeError):
        tcp_socket = cast(Any, stream).get_extra_info("socket")
        tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            tcp_socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _stream_limit() -> int:
    """Limit open streams to half of the process's file descriptors, as each takes one."""
    if sys.platform == "win32":
        return 256  # Its selector holds 512 sockets.
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(allowed // 2, _MOST_STREAMS) if allowed > 0 else _MOST_STREAMS
