"""Reads JSON while it is being written. Both views start from a constraint's `JsonStructure`.

- `parser` builds the snapshots of `Stream.partials`.
- `elements` validates the finished elements of one list, for `Stream.items`.
- `positions` tells both what the schema says about each position in the value.

The text itself is read by `support/json_text.py`.
"""

from typing import Any

from pydantic import TypeAdapter

from asyncsdk.schemas.json import Document
from asyncsdk.schemas.partial.elements import Elements
from asyncsdk.schemas.partial.parser import PartialParser
from asyncsdk.schemas.partial.positions import SchemaPosition

__all__ = ["Elements", "JsonStructure"]


class JsonStructure:
    """The structure of a JSON constraint. Each piece is worked out on first use."""

    def __init__(
        self,
        document: Document,
        adapter: TypeAdapter[Any] | None = None,
        *,
        uses_python_re: bool = False,
    ) -> None:
        self.document = document
        self.adapter = adapter
        """The Python type, or `None` for a plain JSON Schema."""
        self._uses_python_re = uses_python_re
        self._root: SchemaPosition | None = None
        self._elements: dict[str | None, Elements] = {}

    @property
    def root(self) -> SchemaPosition:
        # On Python 3.11, `cached_property` would make the loop wait for any thread that is here.
        if self._root is None:
            self._root = SchemaPosition.root(self.document.root)
        return self._root

    def new_parser(self) -> PartialParser:
        """Return a parser for one output."""
        return PartialParser(self.root)

    def elements(self, field: str | None) -> Elements:
        """Find the list in a field, or at the root. Raises `ConfigError` if there is none."""
        if field not in self._elements:
            self._elements[field] = Elements(
                field, self.root, self.document, self.adapter, uses_python_re=self._uses_python_re
            )
        return self._elements[field]
