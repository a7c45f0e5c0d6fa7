"""`Relay`: lets a `Stream` read several turns of a model, and the tools between them, as one."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

import anyio

from asyncsdk.calls.call import Call
from asyncsdk.engines.host import Mailbox
from asyncsdk.errors import ClosedError
from asyncsdk.schemas.constraint import Constraint, resolve
from asyncsdk.support.background import start_in_background
from asyncsdk.support.threads import Wakeup, wait_for
from asyncsdk.types import Delta, Message, Result, Summary, Usage

Value = TypeVar("Value")

_running: ContextVar["Relay | None"] = ContextVar("asyncsdk_relay", default=None)


class Relay:
    """Runs `work` in a task of its own, which like the model does not wait for the reader.

    Args:
        work: Takes the turns. It has `follow` run each call, and shows all else with `put`.
        schema: That of the answer.
        messages: The conversation so far, to which `work` adds.
    """

    def __init__(
        self,
        work: Callable[["Relay"], Awaitable[Result[Any]]],
        schema: object,
        messages: list[Message],
    ) -> None:
        self._work, self._schema, self._messages = work, schema, messages
        self._mailbox = Mailbox(cancel=lambda: None)
        self._stop: Wakeup | None = None
        """Made when the work starts."""
        self._ended: Future[None] = Future()
        self._held: list[Delta] = []
        self._call: Call[Any]
        self._result: Result[Any]

    def put(self, delta: Delta) -> None:
        self._mailbox.put(delta)

    async def follow(self, call: Call[Any]) -> Result[Any]:
        """Run a call, and pass on what it says. The tokens of its tool calls are held back."""
        self._held.clear()
        is_calling = False
        try:
            mailbox = await call.send()
            self._call, self._mailbox.turn_start = call, len(self._mailbox.deltas)
            while (delta := await mailbox.receive()) is not None:
                is_calling |= bool(delta.tool_call_pieces)
                if is_calling and (delta.text or delta.reasoning):
                    self.put(Delta(text=delta.text, reasoning=delta.reasoning))
                    delta = replace(delta, text="", reasoning="")
                self._held.append(delta)  # A token with no text may be the start of a call.
                if delta.text or delta.reasoning:
                    self.release_held()
            result = await call.result()
        finally:
            call.abort()
        if not call.tool_calls:
            self.release_held()
        return result

    def release_held(self) -> None:
        for delta in self._held:
            self.put(delta)
        self._held.clear()

    # The rest is what a `Stream` needs, as from a `Call`.

    async def send(self) -> Mailbox:
        if self._stop is None and self._mailbox.ended_at is None:
            self._stop = Wakeup()
            start_in_background(self._do_work, self._stop, self._mark_ended)
        return self._mailbox

    async def result(self) -> Result[Any]:
        await (await self.send()).summary()
        return self._result

    async def resolve(self) -> Constraint | None:
        return None if self._schema is None else await resolve(self._schema)

    async def quoted_text(self) -> str | None:
        return await self._call.quoted_text()

    async def validate_in_time(self, validation: Awaitable[Value]) -> Value:
        return await self._call.validate_in_time(validation)

    def messages_so_far(self) -> list[Message]:
        return list(self._messages)

    def usage_so_far(self) -> Usage:
        return self._mailbox.usage_so_far()

    def abort(self, reason: Exception | None = None) -> None:
        """Safe in any thread, and in a finaliser."""
        if self._mailbox.ended_at is None:
            self._mailbox.finish(reason or ClosedError("The stream was aborted before its end."))
            if self._stop is not None:
                self._stop.set()

    async def stopped(self) -> None:
        if self._stop is not None and self._mailbox.ended_at is not None:
            # A tool that closes its own stream must not wait for itself.
            with anyio.CancelScope(shield=_running.get() is not self):
                await wait_for(self._ended)

    async def _do_work(self) -> None:
        _running.set(self)
        try:
            self._result = result = await self._work(self)
            self._mailbox.finish(Summary(finish_reason=result.finish_reason, usage=result.usage))
        except StopAsyncIteration as error:  # The reader's loop would take it for the end.
            failure = RuntimeError("A tool raised StopAsyncIteration.")
            failure.__cause__ = error
            self._mailbox.finish(failure)
        except Exception as error:
            self._mailbox.finish(error)

    def _mark_ended(self) -> None:
        self.abort()  # With no outcome by now, the task was cancelled, as when its loop closes.
        self._ended.set_result(None)
