"""What the partial views need from a JSON constraint: parsers, and validators for elements."""

from typing import Any

from pydantic import TypeAdapter

from asyncsdk.errors import ConfigError, InvalidOutputError
from asyncsdk.schemas.json import Document, Shape, branches_of, child_of
from asyncsdk.schemas.partial.element_document import ElementDocument
from asyncsdk.schemas.partial.element_types import ElementTypes
from asyncsdk.schemas.partial.parser import PartialParser
from asyncsdk.schemas.partial.positions import SchemaPosition
from asyncsdk.schemas.validate import check_quotes, parse_json, parse_typed


class JsonStructure:
    """The structure of a JSON constraint. Each part is worked out on first use."""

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
        self.uses_python_re = uses_python_re
        """Whether the type's patterns must be checked first, under a time limit."""
        self._root: SchemaPosition | None = None
        self._elements: dict[str | None, Elements] = {}

    @property
    def root(self) -> SchemaPosition:
        # On Python 3.11, `cached_property` would make the loop wait for any thread that is here.
        self._root = self._root or SchemaPosition.root(self.document)
        return self._root

    def new_parser(self, watch: tuple[str, ...] | None = None) -> PartialParser:
        """Return a parser for one output. `watch` is the `path` of an `Elements`."""
        return PartialParser(self.root, watch)

    def elements(self, field: str | None) -> "Elements":
        """Find the list in a field, or at the root. Raises `ConfigError` if there is none."""
        if field not in self._elements:
            self._elements[field] = Elements(self, field)
        return self._elements[field]


class Elements:
    """Validates the elements of one list: the root, or a field given by Python name or JSON key."""

    def __init__(self, structure: JsonStructure, field: str | None) -> None:
        root = structure.root
        types = structure.adapter and ElementTypes(structure.adapter.core_schema)
        names = [] if field is None else [field, *(types.names_of(field) if types else ())]
        self.path = tuple([name for name in names if name in root.keys][:1])
        """The JSON key that holds the list, or no key if the list is the root."""
        position = root.child(*self.path) if self.path else root
        if not position.may_be_list or (names and not self.path):
            lists = ", ".join(repr(key) for key in root.keys if root.child(key).may_be_list)
            where = "at its root" if field is None else f"in a field {field!r}"
            advice = f" These fields hold one: {lists}." if lists else ""
            raise ConfigError(f"items() needs a list, and the schema has none {where}.{advice}")

        # Both lists have an entry for each position of a tuple. The last serves all later elements.
        self._validators = types.element_validators(field) if types else []
        self._documents: list[Document] = []
        if structure.uses_python_re or not types:
            indexes = range(position.fixed_items + 1)
            self._documents = [
                ElementDocument(structure.document, self.path, index) for index in indexes
            ]

    def parse(self, index: int, text: str) -> Any:
        """Validate the JSON text of one element. Raises `InvalidOutputError`."""
        document = (
            self._documents[min(index, len(self._documents) - 1)] if self._documents else None
        )
        try:
            if not self._validators:
                assert document is not None
                return parse_json(document, text)
            validator = self._validators[min(index, len(self._validators) - 1)]
            return parse_typed(validator, document, text)
        except InvalidOutputError as error:
            errors = [
                {**detail, "loc": (*self.path, index, *detail["loc"])} for detail in error.errors
            ]
            raise InvalidOutputError(f"{error} (item {index})", errors=errors) from error.__cause__

    def check_quotes(self, root: Shape, index: int, text: str, source: str) -> None:
        """Check one element's quotes. Until the output ends, any branch of a union may apply."""
        shape, path = root, (*self.path, index)
        for step in path:
            kind = "array" if isinstance(step, int) else "object"
            parents = [branch for branch in branches_of(shape) if branch.kind == kind]
            children = [child_of(parent, step) for parent in parents]
            shape = Shape(root.path, "union", options=[child for child in children if child])
        check_quotes(shape, text, source, path)
