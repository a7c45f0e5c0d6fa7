"""The iterators that a stream hands out, and the state behind its views of JSON."""

import io
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from asyncsdk._threads import offload
from asyncsdk.engines.mailbox import Mailbox
from asyncsdk.schemas.partial import PartialParser

if TYPE_CHECKING:
    from asyncsdk.schemas.elements import Elements
    from asyncsdk.schemas.places import Place

Item = TypeVar("Item")


class View(AsyncIterator[Item]):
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


class Reader:
    """Keeps a parser level with a stream's cursor, whichever view has moved it."""

    def __init__(self, root: "Place", watch: tuple[str, ...] | None = None) -> None:
        self.parser = PartialParser(root, watch)
        self._deltas_read = 0

    @property
    def ready(self) -> bool:
        return self.parser.changed

    def catch_up(self, mailbox: Mailbox) -> None:
        while self._deltas_read < mailbox.cursor:
            self._feed(mailbox.deltas[self._deltas_read].text)
            self._deltas_read += 1

    def _feed(self, text: str) -> None:
        self.parser.feed(text)


class ItemReader(Reader):
    """Hands out each element of one list once, validated from the very text that was written."""

    def __init__(self, root: "Place", elements: "Elements") -> None:
        super().__init__(root, elements.path)
        self._elements = elements
        self._text = io.StringIO(newline="")
        self._taken = 0

    @property
    def ready(self) -> bool:
        return bool(self.parser.spans)

    @property
    def text(self) -> str:
        return self._text.getvalue()

    async def take(self, *, slow: bool) -> Any:
        start, end = self.parser.spans.popleft()
        self._text.seek(start)
        index, text = self._taken, self._text.read(end - start)
        self._text.seek(0, io.SEEK_END)
        self._taken += 1
        if not slow:
            return self._elements.parse(index, text)
        try:
            return await offload(lambda: self._elements.parse(index, text))
        except anyio.get_cancelled_exc_class():  # The element is kept for the next read.
            self.parser.spans.appendleft((start, end))
            self._taken -= 1
            raise

    def _feed(self, text: str) -> None:
        self._text.write(text)
        super()._feed(text)
