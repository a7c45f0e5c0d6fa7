"""One request's output, as deltas and then as a validated result."""

import time
from collections.abc import AsyncIterator
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import anyio

from asyncsdk._threads import offload
from asyncsdk._tracing import RequestSpan, start_span
from asyncsdk.engines.base import Request, Summary, new_request_id
from asyncsdk.engines.host import EngineHost, timed_out
from asyncsdk.engines.mailbox import Mailbox
from asyncsdk.errors import ClosedError, ConfigError, OutputError, TruncatedOutputError
from asyncsdk.options import Options
from asyncsdk.prompts import Prompt
from asyncsdk.result import Delta, Result, Usage
from asyncsdk.schemas.constraint import Constraint, resolve
from asyncsdk.schemas.partial import Partial
from asyncsdk.views import ItemReader, Reader, View

if TYPE_CHECKING:
    from asyncsdk.schemas.elements import Structure

T = TypeVar("T")
Item = TypeVar("Item")


class Stream(Generic[T]):
    """Made by `Client.stream`. The request is sent on entry, or when it is first read.

    A bare `async for` owns the request, so `break` aborts it. Inside `async with`, the block
    owns it instead. All views share one cursor.
    """

    def __init__(
        self,
        host: EngineHost,
        prompt: Prompt,
        schema: object,
        options: Options,
        waited: float = 0.0,
    ) -> None:
        self._host = host
        self._prompt = prompt
        self._schema = schema
        self._options = options
        self._waited = waited
        self._id = new_request_id()
        self._sent_at = 0.0
        self._constraint: Constraint | None = None
        self._mailbox: Mailbox | None = None
        self._outcome: Result[T] | Exception | None = None
        self._in_block = False
        self._span: RequestSpan | None = None
        self._partials: Reader | None = None
        self._items: dict[str | None, ItemReader] = {}

    async def __aenter__(self) -> Self:
        try:
            await self._send()
        except BaseException:  # No `__aexit__` will follow.
            self._abort()
            raise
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
        return View(self._next_delta, self._release)

    def partials(self, *, skip_stale: bool = False) -> AsyncIterator[Partial]:
        """Yield a snapshot of the JSON whenever it shows more. No validator sees these.

        With `skip_stale`, a reader that has fallen behind gets only the newest.
        """
        return View(partial(self._next_partial, skip_stale), self._release)

    @overload
    def items(self: "Stream[list[Item]]", field: None = None) -> AsyncIterator[Item]: ...
    @overload
    def items(self, field: str | None = None) -> AsyncIterator[Any]: ...
    def items(self, field: str | None = None) -> AsyncIterator[Any]:
        """Yield each element of a list, validated, as soon as it is finished.

        The list is the whole value, or its `field`, named as in Python or as in the JSON.
        """
        if not isinstance(field, str | None):
            raise ConfigError(f"items() takes the name of a field, not {field!r:.60}.")
        return View(partial(self._next_item, field), self._release)

    async def result(self) -> Result[T]:
        """Wait for the end, and return the validated result. It may be called again."""
        if self._outcome is None:
            try:
                mailbox = await self._send()
                self._settle(await self._conclude(mailbox, await mailbox.summary()))
            except Exception as error:
                self._settle(error)
            finally:
                self._release()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    async def aclose(self) -> None:
        """Abort the request, unless its result has been read."""
        self._abort()

    async def _send(self) -> Mailbox:
        if self._mailbox is None:
            await self._resolve()
        # Another task may have sent or aborted it in the meantime.
        if self._mailbox is None and self._outcome is None:
            timeout = self._options.get("timeout")
            deadline = None if timeout is None else self._sent_at + timeout
            request = self._request()
            if self._span:
                self._span.describe(request)
            try:
                self._mailbox = self._host.submit(request, deadline)
            except Exception as error:
                self._settle(error)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._mailbox is not None
        return self._mailbox

    async def _resolve(self) -> None:
        """Start the clock and build the constraint, so that a view can check it before sending."""
        if not self._sent_at and self._outcome is None:
            self._sent_at = time.monotonic()
            self._span = start_span(self._host.model, self._prompt, self._options, self._waited)
        if self._schema is not None and self._constraint is None and self._outcome is None:
            timeout = self._options.get("timeout")
            try:
                with anyio.move_on_after(timeout) as limit:
                    self._constraint = await resolve(self._schema)
                if limit.cancelled_caught:
                    raise timed_out(timeout)
            except Exception as error:
                self._settle(error)
        if isinstance(self._outcome, Exception):
            raise self._outcome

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

    async def _next_partial(self, skip_stale: bool) -> Partial:
        if self._partials is None:
            root = (await self._structure("partials")).root
            self._partials = self._partials or Reader(root)
        reader = self._partials
        await self._read_until_ready(reader, skip_stale)
        return reader.parser.snapshot()

    async def _next_item(self, field: str | None) -> Any:
        if field not in self._items:
            structure = await self._structure("items")
            elements = await offload(partial(structure.elements, field))
            self._items.setdefault(field, ItemReader(structure.root, elements))
        reader = self._items[field]
        await self._read_until_ready(reader, skip_stale=False)
        assert self._constraint is not None
        try:
            return await reader.take(slow=self._constraint.slow)
        except OutputError as error:
            error.text, error.usage = reader.text, self._usage_so_far()
            self._abort(error)
            raise

    async def _structure(self, view: str) -> "Structure":
        await self._resolve()
        if self._constraint is None or self._constraint.structure is None:
            raise ConfigError(
                f"{view}() needs a type or a JSON Schema as `schema`. For text, iterate the stream."
            )
        return self._constraint.structure

    async def _read_until_ready(self, reader: Reader, skip_stale: bool) -> None:
        mailbox = await self._send()
        reader.catch_up(mailbox)
        while not reader.ready:
            if await mailbox.receive() is None:
                await self.result()  # Raises, so that a cut-off number is never shown.
                reader.catch_up(mailbox)
                reader.parser.finish()
                if not reader.ready:
                    raise StopAsyncIteration
            if skip_stale:
                mailbox.skip_backlog()
            reader.catch_up(mailbox)

    def _usage_so_far(self) -> Usage:
        deltas = self._mailbox.deltas if self._mailbox else []
        return Usage(completion_tokens=sum(len(delta.token_ids) for delta in deltas))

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

    def _abort(self, reason: Exception | None = None) -> None:
        self._settle(reason)
        if self._mailbox is not None:
            self._mailbox.abort()

    def _settle(self, outcome: Result[T] | Exception | None) -> None:
        """The first outcome stands. `None` means that the caller gave up."""
        if self._outcome is None:
            aborted = ClosedError("The stream was aborted before its end.")
            self._outcome = aborted if outcome is None else outcome
            if self._span:
                self._span.end(outcome, self._usage_so_far())
