"""Finds a list in a JSON constraint, and validates its elements one at a time."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

from jsonschema import ValidationError
from pydantic import TypeAdapter
from pydantic_core import core_schema

from asyncsdk.errors import ConfigError, InvalidOutputError
from asyncsdk.schemas import validation
from asyncsdk.schemas.core_schemas import Schema, Validate, validator_of
from asyncsdk.schemas.document import Document
from asyncsdk.schemas.places import Place

_LISTS = ("list", "set", "frozenset", "tuple", "generator", "deque")


class Structure:
    """A JSON constraint as its partial views see it. Nothing is worked out until they ask."""

    def __init__(
        self, document: Document, adapter: TypeAdapter[Any] | None = None, *, guarded: bool = False
    ) -> None:
        self.document = document
        self.adapter = adapter
        self.guarded = guarded
        self._elements: dict[str | None, Elements] = {}

    @cached_property
    def root(self) -> Place:
        return Place.root(self.document)

    def elements(self, field: str | None) -> "Elements":
        if field not in self._elements:
            self._elements[field] = Elements(self, field)
        return self._elements[field]


class Elements:
    """The list at the root, or in a field that goes by its Python name or by its JSON key."""

    def __init__(self, structure: Structure, field: str | None) -> None:
        root = structure.root
        types = structure.adapter and _CoreSchema(structure.adapter.core_schema)
        names = [] if field is None else [field, *(types.names_of(field) if types else ())]
        self.path = tuple([name for name in names if name in root.keys][:1])
        place = root.child(*self.path) if self.path else root
        if not place.may_be_list or (names and not self.path):
            lists = ", ".join(repr(key) for key in root.keys if root.child(key).may_be_list)
            where = "at its root" if field is None else f"in a field {field!r}"
            advice = f" These fields hold one: {lists}." if lists else ""
            raise ConfigError(f"items() needs a list, and the schema has none {where}.{advice}")

        self._validators = types.element_validators(field) if types else []
        self._guards: list[Document] = []
        if structure.guarded or not types:
            positions = range(place.fixed_items + 1)
            self._guards = [_ElementDocument(structure.document, self.path, it) for it in positions]

    def parse(self, index: int, text: str) -> Any:
        guard = self._guards[min(index, len(self._guards) - 1)] if self._guards else None
        try:
            if not self._validators:
                assert guard is not None
                return validation.parse_json(guard, text)
            validate = self._validators[min(index, len(self._validators) - 1)]
            return validation.parse_typed(validate, guard, text)
        except InvalidOutputError as error:
            errors = [{**it, "loc": (*self.path, index, *it["loc"])} for it in error.errors]
            raise InvalidOutputError(f"{error} (item {index})", errors=errors) from error.__cause__


class _ElementDocument(Document):
    """Judges an element by setting it alone in its place, and ignoring what is said of the rest."""

    def __init__(self, whole: Document, path: tuple[str, ...], position: int) -> None:
        vars(self).update(vars(whole))
        self._keys = path
        self._position = position

    def errors(self, instance: Any) -> Iterator[ValidationError]:
        skeleton: Any = [*[None] * self._position, instance]
        for key in self._keys:
            skeleton = {key: skeleton}
        for error in super().errors(skeleton):
            if error.schema_path[0] not in ("then", "else"):  # These hang on the other fields.
                yield from self._faults(error)

    def _faults(self, error: ValidationError) -> list[ValidationError]:
        own, path = [*self._keys, self._position], list(error.absolute_path)
        if path[: len(own)] == own:
            details: dict[str, Any] = {"validator": error.validator, "context": error.context}
            return [ValidationError(error.message, path=path[len(own) :], **details)]
        faults: list[ValidationError] = []
        for _, group in groupby(error.context or (), lambda it: it.relative_schema_path[0]):
            branch = list(group)
            found = [fault for it in branch for fault in self._faults(it)]
            if not found and not any(it.validator == "type" and not it.path for it in branch):
                return []  # One branch of a union takes the element.
            faults += found
        return faults


class _CoreSchema:
    """Pydantic's compiled form of a type, in which generics and forward references are resolved."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._definitions = {it["ref"]: it for it in root.get("definitions", ())}

    def names_of(self, field: str) -> list[str]:
        return [name for names, _, _ in self._fields(field) for name in names]

    def element_validators(self, field: str | None) -> list[Validate]:
        """One for each place of a tuple, and otherwise just one."""
        starts = [(None, self._root, None)] if field is None else self._fields(field)
        found = [
            (schema.get("items_schema", core_schema.any_schema()), config)
            for _, start, outer_config in starts
            for schema, config in self._unwrap(start, outer_config)
            if schema["type"] in _LISTS
        ]
        if not found or any(items != found[0][0] for items, _ in found):
            raise ConfigError("items() needs a list whose type of element is known in advance.")
        items, config = found[0]
        definitions: Any = list(self._definitions.values())
        return [
            validator_of(core_schema.definitions_schema(it, definitions), config)
            for it in (items if isinstance(items, list) and items else [items or {"type": "any"}])
        ]

    def _fields(self, wanted: str) -> list[tuple[Any, Schema, Any]]:
        found = []
        for schema, config in self._unwrap(self._root, None):
            fields = schema.get("fields", {})
            named = fields if isinstance(fields, dict) else {it["name"]: it for it in fields}
            for name, field in named.items():
                names = [*_aliases(field.get("validation_alias")), name]
                if wanted in names:
                    found.append((names, field["schema"], config))
        return found

    def _unwrap(
        self, schema: Schema, config: Any, seen: tuple[str, ...] = ()
    ) -> Iterator[tuple[Schema, Any]]:
        """Look through defaults, validators, unions and the like, to what holds the data."""
        config = schema.get("config", config)
        inner: list[Any]
        match schema["type"]:
            case "definition-ref":
                name = schema["schema_ref"]
                inner, seen = [] if name in seen else [self._definitions[name]], (*seen, name)
            case "union":
                inner = [it[0] if isinstance(it, tuple) else it for it in schema["choices"]]
            case "tagged-union":
                inner = list(schema["choices"].values())
            case "json-or-python":
                inner = [schema["json_schema"]]
            case "lax-or-strict":
                inner = [schema["lax_schema"]]
            case _ if "schema" in schema:
                inner = [schema["schema"]]
            case _:
                yield schema, config
                return
        for it in inner:
            yield from self._unwrap(it, config, seen)


def _aliases(alias: Any) -> list[str]:
    """An alias is a key, a path, or a list of paths."""
    if isinstance(alias, str):
        return [alias]
    paths: list[Any] = alias if alias and isinstance(alias[0], list) else [alias or ()]
    return [path[0] for path in paths if len(path) == 1]
