"""Responses that run their model request, and abort it if the HTTP client disconnects."""

from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, get_args

import anyio
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from asyncsdk import AsyncSDKError, ClosedError, ConfigError, Delta, Result, Stream
from asyncsdk.integrations.web.bodies import result_data, to_json
from asyncsdk.integrations.web.statuses import error_body, response_for

ViewName = Literal["deltas", "partials", "items"]


class SSEResponse(EventSourceResponse):
    """Sends `delta`, `partial` or `item` events, and then one `result` or `error` event.

    With tools, it also sends `tool_call` and `tool_result` events, which hold only the tool's name.

    The headers are sent with the first event or ping. An error before then is an ordinary
    response, with a status code and the body `{"error": {...}}`.

    Args:
        stream: What `client.stream(...)` returned. A disconnect aborts it, and its tools.
        view: What to send: `"deltas"`, `"partials"` or `"items"`.
        field: The list that `view="items"` follows, where it is not the whole value.
        ping: Seconds between comments that keep a quiet connection open.
        send_timeout: A visitor who reads nothing for this many seconds is disconnected.
        headers: Extra HTTP headers. An error response leaves them out.
        background: A task to run afterwards, also after an error or a disconnect.

    Raises:
        ConfigError: `stream` is not a `Stream`, `view` is unknown, or `field` is given without
            `view="items"`. The request's own errors are sent, not raised.

    Example:
        @app.post("/invoice/live")
        async def live_invoice(text: str):
            return SSEResponse(client.stream(text, schema=Invoice), view="partials")
    """

    def __init__(
        self,
        stream: Stream[Any],
        *,
        view: ViewName = "deltas",
        field: str | None = None,
        ping: float = 15,
        send_timeout: float | None = 30,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
    ) -> None:
        if not isinstance(stream, Stream):
            raise ConfigError(f"SSEResponse takes `client.stream(...)`, not {stream!r:.60}.")
        if view not in get_args(ViewName):
            raise ConfigError(f"`view` is one of {get_args(ViewName)}, not {view!r:.60}.")
        if field is not None and view != "items":
            raise ConfigError('`field` needs view="items".')
        self._stream = stream
        self._held_headers: Message | None = None
        self._headers_sent = False
        self._ended_normally = False
        self._headers_lock = anyio.Lock(fast_acquire=True)
        super().__init__(
            self._events(view, field),
            headers=headers,
            background=background,
            ping=ping,
            send_timeout=send_timeout,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A response to HEAD has no body, so it needs no last event.
        self._ended_normally = scope.get("method") == "HEAD"
        # The base class would skip the task after an error, so it is run here.
        background, self.background = self.background, None
        try:
            with suppress(SendTimeoutError):
                await super().__call__(scope, receive, partial(self._send_with_held_headers, send))
        except (AsyncSDKError, TimeoutError) as error:
            if self._headers_sent:  # A ping sent the headers after the error was raised.
                await send(
                    {"type": "http.response.body", "body": _event("error", error_body(error))}
                )
            else:
                await response_for(error)(scope, receive, send)
        finally:
            await self._stream.aclose()
        if background is not None:
            await background()

    async def _events(self, view: ViewName, field: str | None) -> AsyncIterator[bytes]:
        stream = self._stream
        try:
            if view == "partials":  # A schema that does not suit must fail before any tool runs.
                await stream._reader_of_partials()
            elif view == "items":
                await stream._reader_of_items(field)
            # With no `async with stream`, closing this generator aborts the request.
            deltas = aiter(stream)  # While it has a name, leaving its loop aborts nothing.
            async for delta in deltas:
                if delta.tool_call:
                    yield _event("tool_call", {"name": delta.tool_call.name})
                elif delta.tool_result:
                    yield _event("tool_result", {"name": delta.tool_result.call.name})
                elif view == "deltas":
                    yield _event("delta", _delta_data(delta))
                elif delta.text.strip():  # The value has begun, so no more tools will be called.
                    break
            if view == "partials":
                async for snapshot in stream.partials(skip_stale=True):
                    yield _event("partial", snapshot.data)
            elif view == "items":
                async for item in stream.items(field):
                    yield _event("item", item)
            last = _event("result", result_data(await stream.result()))
        except Exception as error:
            if not self._headers_sent:
                raise
            last = _event("error", error_body(error))
        self._ended_normally = True
        yield last

    async def _send_with_held_headers(self, send: Send, message: Message) -> None:
        """Hold the headers until the first body. If the body ends early, end it with an error."""
        if message["type"].endswith(".start"):
            self._held_headers = message
            return
        if not message.get("more_body") and not self._ended_normally:
            shutdown = ClosedError("The server is shutting down.")
            message = {**message, "body": _event("error", error_body(shutdown))}
        async with self._headers_lock:  # Pings come from another task.
            if self._held_headers is not None and not self._headers_sent:
                self._headers_sent = True
                await send(self._held_headers)
            await send(message)


class ResultResponse(Response):
    """Awaits `client.generate(...)`, and sends its result, or its error, as JSON.

    Args:
        call: A call of `generate`, `run`, `classify`, `extract` or `sample` that has not been
            awaited. A disconnect aborts it.
        headers: Extra HTTP headers. An error response leaves them out.
        background: A task to run afterwards, also after an error response or a disconnect.

    Raises:
        ConfigError: `call` is not awaitable. The request's own errors are sent, not raised.

    Example:
        @app.post("/invoice")
        async def invoice(text: str):
            return ResultResponse(client.generate(text, schema=Invoice))
    """

    media_type = "application/json"

    def __init__(
        self,
        call: Awaitable[Result[Any]],
        *,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
    ) -> None:
        if not isinstance(call, Awaitable):
            raise ConfigError("ResultResponse takes `client.generate(...)`, not yet awaited.")
        super().__init__(headers=headers, background=background)
        self._call = call

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        result_or_error: Result[Any] | Exception | None = None
        async with anyio.create_task_group() as group:
            group.start_soon(_cancel_on_disconnect, receive, group.cancel_scope)
            try:
                result_or_error = await self._call
            except Exception as error:
                result_or_error = error
            group.cancel_scope.cancel()

        if isinstance(result_or_error, AsyncSDKError | TimeoutError):
            await response_for(result_or_error, self.background)(scope, receive, send)
        elif isinstance(result_or_error, Exception):
            raise result_or_error
        elif result_or_error is None:  # The visitor has left, but middleware expects a response.
            await Response(status_code=499, background=self.background)(scope, receive, send)
        else:
            self.body = to_json(result_data(result_or_error)).encode()
            self.headers["Content-Length"] = str(len(self.body))
            await super().__call__(scope, receive, send)


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


def _event(name: str, data: object) -> bytes:
    return ServerSentEvent(to_json(data), event=name).encode()


def _delta_data(delta: Delta) -> dict[str, object]:
    optional = {"reasoning": delta.reasoning, "logprobs": delta.logprobs}
    return {"text": delta.text, **{name: value for name, value in optional.items() if value}}
