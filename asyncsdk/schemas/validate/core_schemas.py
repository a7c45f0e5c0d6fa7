"""Searches and rewrites a core schema, which is Pydantic's compiled form of a type."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

CoreSchema = Mapping[str, Any]
Replacer = Callable[[CoreSchema, Any], CoreSchema]
"""Takes one part of a schema and its config. Returns the part itself, or what replaces it."""

_DATA_KEYS = ("default", "metadata", "serialization", "expected", "members", "custom_error_context")


def root_config(schema: CoreSchema) -> Any:
    """Return the outermost model's config, which also applies to the type aliases that it uses."""
    definitions = {definition["ref"]: definition for definition in schema.get("definitions", ())}
    while "config" not in schema and ("schema" in schema or "schema_ref" in schema):
        if not schema["type"].startswith(("definition", "function")):
            break
        schema = schema.get("schema") or definitions.pop(schema["schema_ref"], {})
    return schema.get("config")


def definitions_in(schema: CoreSchema) -> dict[str, CoreSchema]:
    """Return the parts that a `definition-ref` can name."""
    return {part["ref"]: part for part in walk(schema) if isinstance(part.get("ref"), str)}


def union_choices(union: CoreSchema) -> list[CoreSchema]:
    """Return the choices of a union, without their labels or tags."""
    if union["type"] == "tagged-union":
        return list(union["choices"].values())
    return [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]


def named_fields(schema: CoreSchema) -> Mapping[str, CoreSchema]:
    """Return the fields of a model, a `TypedDict` or a dataclass, by their Python names."""
    fields = schema.get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def alias_keys(alias: Any) -> list[str]:
    """Return the plain keys in an alias, which is a key, a path, or a list of paths."""
    if isinstance(alias, str):
        return [alias]
    paths: list[Any] = alias if alias and isinstance(alias[0], list) else [alias or ()]
    return [path[0] for path in paths if len(path) == 1]


def walk(schema: object) -> Iterator[CoreSchema]:
    """Yield each dict in a core schema once, except those in the user's data."""
    seen: set[int] = set()
    pending = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, list | tuple):
            pending += part
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            pending += [value for key, value in part.items() if not _is_data(part, key)]


def rewritten(schema: CoreSchema, config: Any, replace: Replacer) -> CoreSchema:
    """Copy a core schema, passing each dict through `replace`, the innermost first."""
    copies: dict[int, CoreSchema] = {}

    def copy(part: Any, config: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(copy(item, config) for item in part)
        if not isinstance(part, dict):
            return part
        if id(part) not in copies:
            config = part.get("config", config) if isinstance(part.get("type"), str) else config
            copied = {
                key: value if _is_data(part, key) else copy(value, config)
                for key, value in part.items()
            }
            copies[id(part)] = replace(copied, config)
        return copies[id(part)]

    root: CoreSchema = copy(schema, config)
    return root


def _is_data(part: CoreSchema, key: object) -> bool:
    """Whether a key holds the user's data, such as a default, and not further schemas."""
    # A table of fields may have a field called `default`, but its `type` is never a string.
    return key in _DATA_KEYS and isinstance(part.get("type"), str)
