"""Finds the type of a list's elements within a Python type."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import core_schema

from asyncsdk.errors import ConfigError
from asyncsdk.schemas.validate import (
    CoreSchema,
    TypeValidator,
    alias_keys,
    named_fields,
    union_choices,
)

_LIST_TYPES = ("list", "set", "frozenset", "tuple", "generator", "deque")


class ElementTypes:
    """Searches a type's core schema, in which generics and forward references are resolved."""

    def __init__(self, root: CoreSchema) -> None:
        self._root = root
        self._definitions = {
            definition["ref"]: definition for definition in root.get("definitions", ())
        }

    def names_of(self, field: str) -> list[str]:
        """Return the aliases and the Python name of a field, given any one of them."""
        return [name for names, _, _ in self._fields(field) for name in names]

    def element_validators(self, field: str | None) -> list[TypeValidator]:
        """Return a validator for each position of a tuple, or a single one for other lists."""
        starts = [(None, self._root, None)] if field is None else self._fields(field)
        found = [
            (schema.get("items_schema", core_schema.any_schema()), config)
            for _, start, outer_config in starts
            for schema, config in self._unwrap(start, outer_config)
            if schema["type"] in _LIST_TYPES
        ]
        if not found or any(items != found[0][0] for items, _ in found):
            raise ConfigError("items() needs a list whose type of element is known in advance.")
        items, config = found[0]
        definitions: Any = list(self._definitions.values())
        schemas = items if isinstance(items, list) and items else [items or {"type": "any"}]
        return [
            TypeValidator(core_schema.definitions_schema(schema, definitions), config)
            for schema in schemas
        ]

    def _fields(self, wanted: str) -> list[tuple[Any, CoreSchema, Any]]:
        """Return the names, schema and config of the field, in each model that has it."""
        found = []
        for schema, config in self._unwrap(self._root, None):
            for name, field in named_fields(schema).items():
                names = [*alias_keys(field.get("validation_alias")), name]
                if wanted in names:
                    found.append((names, field["schema"], config))
        return found

    def _unwrap(
        self, schema: CoreSchema, config: Any, seen: tuple[str, ...] = ()
    ) -> Iterator[tuple[CoreSchema, Any]]:
        """Look through defaults, validators, unions and the like, to the schemas inside."""
        config = schema.get("config", config)
        inner: list[Any]
        match schema["type"]:
            case "definition-ref":
                name = schema["schema_ref"]
                inner, seen = [] if name in seen else [self._definitions[name]], (*seen, name)
            case "union" | "tagged-union":
                inner = union_choices(schema)
            case "json-or-python":
                inner = [schema["json_schema"]]
            case "lax-or-strict":
                inner = [schema["lax_schema"]]
            case _ if "schema" in schema:
                inner = [schema["schema"]]
            case _:
                yield schema, config
                return
        for child in inner:
            yield from self._unwrap(child, config, seen)
