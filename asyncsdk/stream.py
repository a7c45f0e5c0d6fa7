"""One request's output, as deltas and then as a validated result."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from types import TracebackType
from typing import Generic, Self, TypeVar

import anyio

from asyncsdk.engines.base import Request, Summary, new_request_id
from asyncsdk.engines.host import EngineHost
from asyncsdk.engines.mailbox import Mailbox
from asyncsdk.errors import ClosedError, OutputError, TruncatedOutputError
from asyncsdk.options import Options
from asyncsdk.prompts import Prompt
from asyncsdk.result import Delta, Result
from asyncsdk.schemas.constraint import Constraint, resolve

T = TypeVar("T")
Item = TypeVar("Item")


class Stream(Generic[T]):
    """Made by `Client.stream`. The request is sent on entry, or when it is first read.

    A bare `async for` owns the request, so `break` aborts it. Inside `async with`, the block
    owns it instead. All views share one cursor.
    """

    def __init__(self, host: EngineHost, prompt: Prompt, schema: object, options: Options) -> None:
        self._host = host
        self._prompt = prompt
        self._schema = schema
        self._options = options
        self._id = new_request_id()
        self._sent_at = 0.0
        self._constraint: Constraint | None = None
        self._mailbox: Mailbox | None = None
        self._outcome: Result[T] | Exception | None = None
        self._in_block = False

    async def __aenter__(self) -> Self:
        await self._send()
        self._in_block = True
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[Delta]:
        return _View(self._next_delta, self._release)

    async def result(self) -> Result[T]:
        """Wait for the end, and return the validated result. It may be called again."""
        if self._outcome is None:
            try:
                mailbox = await self._send()
                self._outcome = await self._conclude(mailbox, await mailbox.summary())
            except Exception as error:
                self._outcome = error
            finally:
                self._release()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def aclose(self) -> None:
        """Abort the request, unless its result has been read."""
        self._abort()

    async def _send(self) -> Mailbox:
        timeout = self._options.get("timeout")
        if self._mailbox is None and self._outcome is None:
            self._sent_at = time.monotonic()
            try:
                if self._schema is not None:
                    with anyio.fail_after(timeout):
                        self._constraint = await resolve(self._schema)
                # Another task may have sent or aborted it in the meantime.
                if self._mailbox is None and self._outcome is None:
                    deadline = None if timeout is None else self._sent_at + timeout
                    self._mailbox = self._host.submit(self._request(), deadline)
            except Exception as error:
                self._outcome = error
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._mailbox is not None
        return self._mailbox

    def _request(self) -> Request:
        prompt, constraint = self._prompt, self._constraint
        if constraint and constraint.brief and self._options.get("show_schema", True):
            prompt = prompt.with_instruction(constraint.brief)
        return Request(self._id, prompt, constraint.spec if constraint else None, self._options)

    async def _next_delta(self) -> Delta:
        delta = await (await self._send()).receive()
        if delta is None:
            await self.result()  # Raises if the request failed, or its output is not valid.
            raise StopAsyncIteration
        return delta

    async def _conclude(self, mailbox: Mailbox, summary: Summary) -> Result[T]:
        deltas = mailbox.deltas
        text = "".join(delta.text for delta in deltas)
        logprobs = tuple(entry for delta in deltas for entry in delta.logprobs or ())
        return Result(
            value=await self._validate(text, summary),
            text=text,
            reasoning="".join(delta.reasoning for delta in deltas) or None,
            finish_reason=summary.finish_reason,
            usage=summary.usage,
            backend=summary.backend,
            closed_early=summary.closed_early,
            logprobs=logprobs if "logprobs" in self._options else None,
            request_id=self._id,
            first_token_seconds=mailbox.first_token_at - self._sent_at,
            total_seconds=time.monotonic() - self._sent_at,
        )

    async def _validate(self, text: str, summary: Summary) -> T:
        if self._constraint is None:
            return text  # type: ignore[return-value]
        try:
            if summary.finish_reason == "length":
                closing = self._options.get("on_limit") == "close"
                advice = "no valid ending fits" if closing else 'or pass on_limit="close"'
                raise TruncatedOutputError(
                    f"The output was cut off after {summary.usage.completion_tokens} tokens. "
                    f"Raise max_tokens or shorten the prompt ({advice})."
                )
            value: T = await self._constraint.validate(text)
        except OutputError as error:
            error.text, error.usage = text, summary.usage
            raise
        return value

    def _release(self) -> None:
        if not self._in_block:
            self._abort()

    def _abort(self) -> None:
        if self._outcome is None:
            self._outcome = ClosedError("The stream was aborted before its end.")
        if self._mailbox is not None:
            self._mailbox.abort()


class _View(AsyncIterator[Item]):
    """An iterator that releases its stream the moment a loop lets go of it.

    An async generator would only be finalised some time after `break`.
    """

    def __init__(self, advance: Callable[[], Awaitable[Item]], release: Callable[[], None]) -> None:
        self._advance = advance
        self._release = release

    async def __anext__(self) -> Item:
        try:
            return await self._advance()
        except BaseException:
            self._release()
            raise

    async def aclose(self) -> None:
        self._release()

    def __del__(self) -> None:
        self._release()
