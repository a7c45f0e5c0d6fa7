"""The readers that parse a stream's JSON, for its `partials` and its `items`."""

import io
from abc import ABC, abstractmethod
from collections import deque
from typing import TYPE_CHECKING, Any

import anyio

from asyncsdk.engines.host import Mailbox
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.support.json_text import JsonScanner, Mark
from asyncsdk.support.threads import offload
from asyncsdk.types import Partial

if TYPE_CHECKING:
    from asyncsdk.schemas.partial import Elements, JsonStructure


class JsonReader(ABC):
    """Reads the latest turn up to the stream's cursor, whichever view has moved that."""

    def __init__(self) -> None:
        self._turn_start = self._deltas_read = 0
        self._start_turn()

    @property
    @abstractmethod
    def ready(self) -> bool:
        """Whether its view has something new to give."""

    def catch_up(self, mailbox: Mailbox) -> None:
        if self._turn_start < mailbox.turn_start:
            self._turn_start = self._deltas_read = mailbox.turn_start
            self._start_turn()
        while self._deltas_read < mailbox.cursor:
            self._feed(mailbox.deltas[self._deltas_read].text)
            self._deltas_read += 1

    @abstractmethod
    def finish(self) -> None:
        """Mark the end of the text."""

    @abstractmethod
    def _start_turn(self) -> None: ...

    @abstractmethod
    def _feed(self, text: str) -> None: ...


class PartialReader(JsonReader):
    """Keeps a snapshot of the value so far."""

    def __init__(self, structure: "JsonStructure") -> None:
        self._structure = structure
        super().__init__()

    @property
    def ready(self) -> bool:
        return self._parser.changed

    def take(self) -> Partial:
        return self._parser.snapshot()

    def finish(self) -> None:
        self._parser.finish()

    def _start_turn(self) -> None:
        self._parser = self._structure.new_parser()

    def _feed(self, text: str) -> None:
        self._parser.feed(text)


class ItemReader(JsonReader):
    """Returns each element of one list once, validated from the exact text that was written."""

    def __init__(self, elements: "Elements") -> None:
        super().__init__()
        self._elements = elements

    @property
    def ready(self) -> bool:
        return bool(self._finished)

    @property
    def text(self) -> str:
        return self._text.getvalue()

    async def take(self, constraint: Constraint, source: str | None) -> Any:
        element = self._finished.popleft()
        self._text.seek(element.start)
        index, text = int(element.step), self._text.read(element.end - element.start)
        self._text.seek(0, io.SEEK_END)

        def parse() -> Any:
            value = self._elements.parse(index, text)
            if constraint.shape and source is not None:
                self._elements.check_quotes(constraint.shape, index, text, source)
            return value

        if not constraint.slow and source is None:
            return parse()
        try:
            return await offload(parse)
        except anyio.get_cancelled_exc_class():  # The element is kept for the next read.
            self._finished.appendleft(element)
            raise

    def finish(self) -> None:
        """The end of a list has already ended its last element."""

    def _start_turn(self) -> None:
        self._scanner = JsonScanner()
        self._text = io.StringIO(newline="")
        self._finished: deque[Mark] = deque()

    def _feed(self, text: str) -> None:
        self._text.write(text)
        for mark in self._scanner.feed(text):
            if self._elements.is_element(mark):
                self._finished.append(mark)
