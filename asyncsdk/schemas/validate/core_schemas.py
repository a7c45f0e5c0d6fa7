"""Searches and rewrites a core schema, which is Pydantic's compiled form of a type.

`walk` and `rewritten` visit everything in a schema. `wrapped`, `unwrapped` and `alternatives` visit
only the schemas that apply to the same value.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from asyncsdk.schemas import limits

CoreSchema = Mapping[str, Any]
Definitions = Mapping[str, CoreSchema]
"""The schemas that a `definition-ref` can name."""
Replacer = Callable[[CoreSchema, Any], CoreSchema]
"""Takes a schema and its config. Returns the same schema, or what replaces it."""

ANY: CoreSchema = {"type": "any"}
LISTS = ("list", "set", "frozenset", "tuple", "deque", "generator")
VALIDATORS = ("function-before", "function-after", "function-wrap")

_DATA_KEYS = ("default", "metadata", "serialization", "expected", "members", "custom_error_context")
_WRAPPED_KEYS = ("schema", "json_schema", "lax_schema", "arguments_schema")


def walk(start: object, definitions: Definitions | None = None) -> Iterator[CoreSchema]:
    """Yield each dict in a core schema once, except those in the user's data.

    Given `definitions`, it also follows references.
    """
    seen: set[int] = set()
    pending = [start]
    while pending:
        node = pending.pop()
        if isinstance(node, list | tuple):
            pending += node
        elif isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += [value for key, value in node.items() if not _is_data(node, key)]
            if definitions is not None and node.get("type") == "definition-ref":
                limits.check_time()
                pending.append(definitions[node["schema_ref"]])


def rewritten(root: CoreSchema, config: Any, replace: Replacer) -> CoreSchema:
    """Copy a core schema, passing each dict through `replace`, the innermost first."""
    copies: dict[int, CoreSchema] = {}

    def copy(node: Any, config: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(copy(item, config) for item in node)
        if not isinstance(node, dict):
            return node
        if id(node) not in copies:
            if _is_schema(node):
                config = node.get("config", config)
            copied = {
                key: value if _is_data(node, key) else copy(value, config)
                for key, value in node.items()
            }
            copies[id(node)] = replace(copied, config)
        return copies[id(node)]

    copied_root: CoreSchema = copy(root, config)
    return copied_root


def _is_schema(node: CoreSchema) -> bool:
    """Tell a schema from a table of fields, which may have a field called `type` or `default`."""
    return isinstance(node.get("type"), str)


def _is_data(node: CoreSchema, key: object) -> bool:
    """Whether a key holds the user's data, such as a default, and not further schemas."""
    return key in _DATA_KEYS and _is_schema(node)


def definitions_in(root: CoreSchema) -> Definitions:
    return {node["ref"]: node for node in walk(root) if isinstance(node.get("ref"), str)}


def standalone(schema: CoreSchema, root: CoreSchema) -> CoreSchema:
    """Give a schema the definitions of its root, so that a validator can be built from it."""
    return {"type": "definitions", "schema": schema, "definitions": root.get("definitions", [])}


def without_ref(schema: CoreSchema) -> dict[str, Any]:
    """Copy a schema for use inside its replacement, which takes over its `ref`."""
    return {key: value for key, value in schema.items() if key != "ref"}


def wrapped(schema: CoreSchema, definitions: Definitions) -> CoreSchema | None:
    """Return the one schema that this one hands its value to, as a default or a model does."""
    if schema["type"] == "definition-ref":
        return definitions[schema["schema_ref"]]
    for key in _WRAPPED_KEYS:
        if isinstance(inner := schema.get(key), dict):
            return inner
    return None


def unwrapped(schema: CoreSchema, definitions: Definitions, through: Collection[str]) -> CoreSchema:
    """Look through references, and through wrappers whose types are listed in `through`."""
    seen: set[int] = set()  # A type alias can refer to itself.
    while schema["type"] in ("definition-ref", *through) and id(schema) not in seen:
        seen.add(id(schema))
        schema = wrapped(schema, definitions) or schema
    return schema


def alternatives(start: CoreSchema, config: Any, root: CoreSchema) -> list[tuple[CoreSchema, Any]]:
    """Look through all wrappers and unions. Return each schema inside them, with its config."""
    definitions = definitions_in(root)
    found = []
    seen: set[int] = set()
    pending = [(start, config)]
    while pending:
        schema, config = pending.pop()
        if id(schema) in seen:
            continue
        seen.add(id(schema))
        config = schema.get("config", config)
        if schema["type"] in ("union", "tagged-union"):
            pending += [(choice, config) for choice in reversed(union_choices(schema))]
        elif inner := wrapped(schema, definitions):
            pending.append((inner, config))
        else:
            found.append((schema, config))
    return found


def root_config(root: CoreSchema) -> Any:
    """Return the outermost model's config, which also applies to the type aliases that it uses."""
    return unwrapped(root, definitions_in(root), ("definitions", *VALIDATORS)).get("config")


def union_choices(union: CoreSchema) -> list[CoreSchema]:
    """Return the choices of a union, without their labels or tags."""
    if union["type"] == "tagged-union":
        return list(union["choices"].values())
    return [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]


def item_schemas(schema: CoreSchema) -> list[CoreSchema]:
    """Return the schema for each position of a tuple, or the single one of another list."""
    items = schema.get("items_schema") or ANY
    return items if isinstance(items, list) else [items]


def fields_of(schema: CoreSchema) -> Mapping[str, CoreSchema]:
    """Return the fields of a model, a `TypedDict` or a dataclass, by their Python names."""
    fields = schema.get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def alias_keys(field: CoreSchema) -> list[str]:
    """Return the plain keys in a field's alias, which is a key, a path, or a list of paths."""
    alias = field.get("validation_alias", field.get("alias"))
    if not alias:
        return []
    if isinstance(alias, str):
        return [alias]
    paths = alias if isinstance(alias[0], list) else [alias]
    return [path[0] for path in paths if len(path) == 1]


class NamedField(NamedTuple):
    names: list[str]
    """Its aliases, and then its Python name."""
    schema: CoreSchema
    config: Any


def fields_named(wanted: str, root: CoreSchema) -> list[NamedField]:
    """Find a field by its name or an alias, in each model that the root may be."""
    found = []
    for schema, config in alternatives(root, None, root):
        for name, field in fields_of(schema).items():
            names = [*alias_keys(field), name]
            if wanted in names:
                found.append(NamedField(names, field["schema"], config))
    return found
