"""Finds one list in a schema, and validates each of its elements alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

from jsonschema import ValidationError
from pydantic import TypeAdapter

from asyncsdk.errors import ConfigError, InvalidOutputError
from asyncsdk.schemas.json import Document, Shape, branches_of, child_of
from asyncsdk.schemas.partial.positions import SchemaPosition
from asyncsdk.schemas.validate import (
    TypeValidator,
    check_quotes,
    core_schemas,
    parse_json,
    parse_typed,
)
from asyncsdk.support.json_text import Mark

T = TypeVar("T")


class Elements:
    """Validates the elements of one list: the root, or a field given by Python name or JSON key.

    If a type `uses_python_re`, its patterns are checked first in the `document`, with a time limit.
    """

    def __init__(
        self,
        field: str | None,
        root: SchemaPosition,
        document: Document,
        adapter: TypeAdapter[Any] | None,
        *,
        uses_python_re: bool,
    ) -> None:
        self.path = () if field is None else (_json_key(field, root, adapter),)
        """The JSON key that holds the list, or no key if the list is the root."""
        position = root.child(*self.path) if self.path else root
        if not position.may_be_list:
            raise _no_list(field, root)

        # Both lists have an entry for each position of a tuple. The last serves all later elements.
        self._validators: list[TypeValidator] = []
        self._documents: list[Document] = []
        if adapter is not None:
            self._validators = _element_validators(adapter.core_schema, field)
        if adapter is None or uses_python_re:
            indexes = range(position.fixed_items + 1)
            self._documents = [_ElementDocument(document, self.path, index) for index in indexes]

    def is_element(self, mark: Mark) -> bool:
        """Whether a mark of the output's text is a finished element of this list."""
        if mark.kind == "open" or mark.parent is None:
            return False
        return isinstance(mark.step, int) and mark.parent.is_at(self.path)

    def parse(self, index: int, text: str) -> Any:
        """Validate the JSON text of one element. Raises `InvalidOutputError`."""
        validator = _entry_for(index, self._validators)
        document = _entry_for(index, self._documents)
        try:
            if validator is not None:
                return parse_typed(validator, document, text)
            assert document is not None
            return parse_json(document, text)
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


def _entry_for(index: int, entries: Sequence[T]) -> T | None:
    return entries[min(index, len(entries) - 1)] if entries else None


def _json_key(field: str, root: SchemaPosition, adapter: TypeAdapter[Any] | None) -> str:
    """Return the key that the model writes for a field."""
    names = [field]
    if adapter is not None:
        for found in core_schemas.fields_named(field, adapter.core_schema):
            names += found.names
    for name in names:
        if name in root.keys:
            return name
    raise _no_list(field, root)


def _no_list(field: str | None, root: SchemaPosition) -> ConfigError:
    where = "at its root" if field is None else f"in a field {field!r}"
    message = f"items() needs a list, and the schema has none {where}."
    if lists := [repr(key) for key in root.keys if root.child(key).may_be_list]:
        message += f" These fields hold one: {', '.join(lists)}."
    return ConfigError(message)


def _element_validators(root: core_schemas.CoreSchema, field: str | None) -> list[TypeValidator]:
    """Return a validator for each position of a tuple, or a single one for other lists."""
    holders = [(root, None)]
    if field is not None:
        holders = [(found.schema, found.config) for found in core_schemas.fields_named(field, root)]
    lists = [
        (core_schemas.item_schemas(schema), config)
        for holder, outer_config in holders
        for schema, config in core_schemas.alternatives(holder, outer_config, root)
        if schema["type"] in core_schemas.LISTS
    ]
    if not lists or any(items != lists[0][0] for items, _ in lists):
        raise ConfigError("items() needs a list whose type of element is known in advance.")
    items, config = lists[0]
    return [TypeValidator(core_schemas.standalone(item, root), config) for item in items]


class _ElementDocument(Document):
    """A view of a document that validates the element at one index of the list at `path`.

    It puts the element in an otherwise empty value, and keeps only the errors about the element.
    """

    def __init__(self, whole: Document, path: tuple[str, ...], index: int) -> None:
        vars(self).update(vars(whole))
        self._path = path
        self._index = index

    def errors(self, instance: Any) -> Iterator[ValidationError]:
        skeleton: Any = [*[None] * self._index, instance]
        for key in self._path:
            skeleton = {key: skeleton}
        for error in super().errors(skeleton):
            if error.schema_path[0] not in ("then", "else"):  # These depend on other fields.
                yield from self._element_errors(error)

    def _element_errors(self, error: ValidationError) -> list[ValidationError]:
        """Return what an error says about the element, with paths relative to the element."""
        element_path, path = [*self._path, self._index], list(error.absolute_path)
        if path[: len(element_path)] == element_path:
            details: dict[str, Any] = {"validator": error.validator, "context": error.context}
            return [ValidationError(error.message, path=path[len(element_path) :], **details)]
        errors: list[ValidationError] = []
        for _, group in groupby(error.context or (), lambda cause: cause.relative_schema_path[0]):
            branch = list(group)
            found = [inner for cause in branch for inner in self._element_errors(cause)]
            wrong_type = any(cause.validator == "type" and not cause.path for cause in branch)
            if not found and not wrong_type:
                return []  # One branch of a union accepts the element.
            errors += found
        return errors
