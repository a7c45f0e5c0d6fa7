"""`Stream`: a view of a call, for reading its output while it is written."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar, overload

from asyncsdk.calls.readers import ItemReader, JsonReader, PartialReader
from asyncsdk.engines.host import Mailbox
from asyncsdk.errors import ConfigError, OutputError, TruncatedOutputError
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.support.background import View
from asyncsdk.support.threads import offload
from asyncsdk.types import Delta, Message, Partial, Result, Usage

if TYPE_CHECKING:
    from asyncsdk.schemas.partial import JsonStructure

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Item = TypeVar("Item")


class Streamed(Protocol[T_co]):
    """What a stream reads: a `Call`, or a run of several."""

    async def resolve(self) -> Constraint | None: ...
    async def send(self) -> Mailbox: ...
    async def result(self) -> Result[T_co]: ...
    async def quoted_text(self) -> str | None: ...
    async def validate_in_time(self, validation: Awaitable[Item]) -> Item: ...
    def messages_so_far(self) -> list[Message]: ...
    def usage_so_far(self) -> Usage: ...
    def abort(self, reason: Exception | None = None) -> None: ...
    async def stopped(self) -> None:
        """If it has been aborted, wait for what it was running on the caller's loop to end."""


class Stream(Generic[T]):
    """An answer that is being written. `Client.stream` makes one; do not construct it yourself.

    Iterate it for each `Delta`, or use `partials`, `items` or `result`. These views share one
    cursor, and each raises the errors of `Client.generate`. The request is sent when the stream is
    entered or first read.

    Leaving a bare `async for` aborts the request. Inside `async with`, it runs until the block
    ends, so you can leave one view and go on with another. An abort cancels any tools too.

    Example:
        async with client.stream("Why is the sea salty?") as stream:
            async for delta in stream:
                print(delta.text, end="")
            result = await stream.result()
    """

    def __init__(self, call: Streamed[T]) -> None:
        self._call = call
        self._in_block = False
        self._partial_reader: PartialReader | None = None
        self._item_readers: dict[str | None, ItemReader] = {}

    async def __aenter__(self) -> Self:
        try:
            await self._call.send()
        except BaseException:  # No `__aexit__` will follow.
            self._call.abort()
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
        return self._view(self._next_delta)

    @property
    def messages(self) -> list[Message]:
        """The prompt, and each whole turn so far. It stays after an error or an abort."""
        return self._call.messages_so_far()

    def partials(self, *, skip_stale: bool = False) -> AsyncIterator[Partial]:
        """Yield a snapshot of the JSON each time it grows. Snapshots are not validated.

        Args:
            skip_stale: Give a reader that has fallen behind only the newest snapshot.

        Raises:
            ConfigError: The schema is not a type or a JSON Schema.
            OutputError: The finished output is cut off or not valid.

        Example:
            async for partial in client.stream(text, schema=Invoice).partials():
                print(partial.data)
        """
        return self._view(partial(self._next_partial, skip_stale))

    @overload
    def items(self: "Stream[list[Item]]", field: None = None) -> AsyncIterator[Item]: ...
    @overload
    def items(self, field: str | None = None) -> AsyncIterator[Any]: ...
    def items(self, field: str | None = None) -> AsyncIterator[Any]:
        """Yield each element of a list, validated, as soon as it is finished.

        Args:
            field: The field that holds the list, named as in Python or as in the JSON. Leave it
                out if the whole value is the list.

        Raises:
            ConfigError: The schema has no such list.
            OutputError: An element or the finished output is not valid. This aborts the request.

        Example:
            async for stop in client.stream("Plan a tour.", schema=Tour).items("stops"):
                print(stop.city)
        """
        if not isinstance(field, str | None):
            raise ConfigError(f"items() takes the name of a field, not {field!r:.60}.")
        return self._view(partial(self._next_item, field))

    async def result(self) -> Result[T]:
        """Wait for the end of the output, and return it validated. It may be awaited again.

        Raises:
            ClosedError: The stream was aborted before its end.
            AsyncSDKError, TimeoutError: As for `Client.generate`.

        Example:
            invoice = (await client.stream(text, schema=Invoice).result()).value
        """
        try:
            return await self._call.result()
        finally:
            self._release()
            await self._call.stopped()

    async def aclose(self) -> None:
        """Abort the request. A result that has been read stays available. It raises nothing.

        Example:
            await stream.aclose()
        """
        self._call.abort()
        await self._call.stopped()

    def _view(self, advance: Callable[[], Awaitable[Item]]) -> View[Item]:
        return View(advance, self._release, self._call.stopped)

    def _release(self) -> None:
        """A view has ended. Outside `async with`, nothing else keeps the request alive."""
        if not self._in_block:
            self._call.abort()

    async def _next_delta(self) -> Delta:
        mailbox = await self._call.send()
        delta = await mailbox.receive()
        if delta is None:
            await self._check_end(mailbox, shows_all_text=True)
            raise StopAsyncIteration
        return delta

    async def _next_partial(self, skip_stale: bool) -> Partial:
        reader = await self._reader_of_partials()
        await self._read_until_ready(reader, skip_stale)
        return reader.take()

    async def _reader_of_partials(self) -> PartialReader:
        if self._partial_reader is None:
            structure = await self._json_structure("partials")
            self._partial_reader = self._partial_reader or PartialReader(structure)
        return self._partial_reader

    async def _reader_of_items(self, field: str | None) -> ItemReader:
        if field not in self._item_readers:
            structure = await self._json_structure("items")
            elements = await offload(partial(structure.elements, field))
            self._item_readers.setdefault(field, ItemReader(elements))
        return self._item_readers[field]

    async def _next_item(self, field: str | None) -> Any:
        reader = await self._reader_of_items(field)
        await self._read_until_ready(reader, skip_stale=False)
        constraint = await self._call.resolve()
        assert constraint is not None
        source = await self._call.quoted_text()
        try:
            return await self._call.validate_in_time(reader.take(constraint, source))
        except (OutputError, TimeoutError) as error:
            if isinstance(error, OutputError):
                error.text, error.usage = reader.text, self._call.usage_so_far()
            self._call.abort(error)
            raise

    async def _json_structure(self, view: str) -> "JsonStructure":
        constraint = await self._call.resolve()
        if constraint is None or constraint.structure is None:
            raise ConfigError(
                f"{view}() needs a type or a JSON Schema as `schema`. For text, iterate the stream."
            )
        return constraint.structure

    async def _read_until_ready(self, reader: JsonReader, skip_stale: bool) -> None:
        mailbox = await self._call.send()
        reader.catch_up(mailbox)
        while not reader.ready:
            if await mailbox.receive() is None:
                # This raises first, so that a cut-off number is never shown.
                if not await self._check_end(
                    mailbox, shows_all_text=reader is self._partial_reader
                ):
                    raise StopAsyncIteration
                reader.catch_up(mailbox)
                reader.finish()
                if not reader.ready:
                    raise StopAsyncIteration
            if skip_stale:
                mailbox.skip_backlog()
            reader.catch_up(mailbox)

    async def _check_end(self, mailbox: Mailbox, *, shows_all_text: bool) -> bool:
        """Raise if the request failed. Return whether the result holds all that was written."""
        result = await self.result()
        written = "".join(delta.text for delta in mailbox.deltas[mailbox.turn_start :])
        if written != result.text and shows_all_text:
            message = (
                "The output was cut off inside a value that this view has begun to show. Raise "
                "max_tokens, or read `items()` or `result()`, which leave that part out."
            )
            raise TruncatedOutputError(message, text=written, usage=result.usage)
        return written == result.text
