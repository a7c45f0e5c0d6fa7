"""Responses that own their request, so that a visitor who leaves aborts it."""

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
from asyncsdk.integrations.web.bodies import to_json
from asyncsdk.integrations.web.statuses import describe, response_for

View = Literal["deltas", "partials", "items"]


class SSEResponse(EventSourceResponse):
    """Sends `delta`, `partial` or `item` events, and then one `result` or `error` event.

    The headers wait for the first event or ping, so an error before those gets its status code.

    Args:
        view: Which of the stream's views to send.
        field: The list that `view="items"` follows, where it is not the whole value.
        ping: Seconds between comments that keep a quiet connection open.
        send_timeout: Seconds after which a reader that takes nothing is dropped.
    """

    def __init__(
        self,
        stream: Stream[Any],
        *,
        view: View = "deltas",
        field: str | None = None,
        ping: float = 15,
        send_timeout: float | None = 30,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
    ) -> None:
        if not isinstance(stream, Stream):
            raise ConfigError(f"SSEResponse takes `client.stream(...)`, not {stream!r:.60}.")
        if view not in get_args(View):
            raise ConfigError(f"`view` is one of {get_args(View)}, not {view!r:.60}.")
        if field is not None and view != "items":
            raise ConfigError('`field` needs view="items".')
        self._stream = stream
        self._held_start: Message | None = None
        self._begun = False
        self._concluded = False
        self._in_order = anyio.Lock(fast_acquire=True)
        super().__init__(
            self._events(view, field),
            headers=headers,
            background=background,
            ping=ping,
            send_timeout=send_timeout,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._concluded = scope.get("method") == "HEAD"
        # The base class would skip it after an error.
        background, self.background = self.background, None
        try:
            with suppress(SendTimeoutError):
                await super().__call__(scope, receive, partial(self._send_late, send))
        except (AsyncSDKError, TimeoutError) as error:
            if self._begun:  # A ping slipped in while the error was on its way here.
                await send({"type": "http.response.body", "body": _event("error", describe(error))})
            else:
                await response_for(error)(scope, receive, send)
        finally:
            await self._stream.aclose()
        if background is not None:
            await background()

    async def _events(self, view: View, field: str | None) -> AsyncIterator[bytes]:
        stream = self._stream
        try:
            # Each view is bare, and so aborts the request when this generator is closed.
            if view == "deltas":
                async for delta in stream:
                    yield _event("delta", _delta_data(delta))
            elif view == "partials":
                async for snapshot in stream.partials(skip_stale=True):
                    yield _event("partial", snapshot.data)
            else:
                async for item in stream.items(field):
                    yield _event("item", item)
            last = _event("result", await stream.result())
        except Exception as error:
            if not self._begun:
                raise
            last = _event("error", describe(error))
        self._concluded = True
        yield last

    async def _send_late(self, send: Send, message: Message) -> None:
        if message["type"].endswith(".start"):
            self._held_start = message
            return
        if not message.get("more_body") and not self._concluded:
            shutdown = ClosedError("The server is shutting down.")
            message = {**message, "body": _event("error", describe(shutdown))}
        async with self._in_order:  # Pings come from another task.
            if self._held_start is not None and not self._begun:
                self._begun = True
                await send(self._held_start)
            await send(message)


class ResultResponse(Response):
    """Awaits `client.generate(...)`, and sends its result, or its error, as JSON."""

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
        outcome: Result[Any] | Exception | None = None
        async with anyio.create_task_group() as group:
            group.start_soon(_cancel_on_disconnect, receive, group.cancel_scope)
            try:
                outcome = await self._call
            except Exception as error:
                outcome = error
            group.cancel_scope.cancel()

        if isinstance(outcome, AsyncSDKError | TimeoutError):
            await response_for(outcome, self.background)(scope, receive, send)
        elif isinstance(outcome, Exception):
            raise outcome
        elif outcome is None:  # Nobody will read this, but middleware expects a response.
            await Response(status_code=499, background=self.background)(scope, receive, send)
        else:
            self.body = to_json(outcome).encode()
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
