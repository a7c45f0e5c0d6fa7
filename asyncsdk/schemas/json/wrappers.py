"""Finds the JSON Schema in a dict that wraps one, and refuses a dict that only looks like one.

JSON Schema ignores unknown keywords, so either dict would otherwise allow any value.
"""

import json
from itertools import chain
from typing import Any

from asyncsdk.errors import SchemaError
from asyncsdk.schemas.json.subschemas import (
    BY_NAME,
    FOR_CONTENTS,
    FOR_SAME_VALUE,
    REFERENCES,
    TYPE_KEYWORDS,
    TYPES,
)

_PYTHON_TYPES = ("dict", "list", "str", "float", "int", "bool")
_SCHEMA_KEYS = (
    "schema",
    "json_schema",
    "response_format",
    "format",
    "parameters",
    "input_schema",
    "function",
)
_LABELS = {"name": str, "description": str, "strict": bool}
_WRAPPER_TYPES = ("json_schema", "json_object", "function")

_ANNOTATIONS = {
    *("title", "description", "default", "example", "examples", "definitions"),
    *("deprecated", "readOnly", "writeOnly"),
}
_RULES = {
    *chain(REFERENCES, BY_NAME, FOR_SAME_VALUE, FOR_CONTENTS, *TYPE_KEYWORDS.values()),
    *("type", "enum", "const", "format", "disallow"),
    *("dependentRequired", "minContains", "maxContains"),
}
_USUAL_PROPERTY_NAMES = {"type", "items", "format", "pattern", "minimum", "maximum", "contains"}


def unwrap(text: str) -> str:
    """Return the JSON text of the schema in one of OpenAI's wrappers. Other text is unchanged.

    Raises `SchemaError` for a wrapper with no schema, and for properties outside an object.
    """
    try:
        schema = given = json.loads(text)
    except (ValueError, RecursionError):  # `Document` reports it.
        return text
    if not isinstance(schema, dict):
        return text
    while (inner := _wrapped(schema)) is not None:
        schema = inner
    if (name := _bare_property(schema)) is not None:
        raise SchemaError(
            f"This is not a JSON Schema: {name!r:.60} is no keyword, and would be ignored. To ask "
            'for these properties, pass {"type": "object", "properties": {...}, "required": [...]}.'
        )
    return text if schema is given else json.dumps(schema, separators=(",", ":"))


def _wrapped(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return what one layer of wrapping holds, or `None` if the dict is no wrapper."""
    kind = schema.get("type")
    if kind == "text":
        raise SchemaError('{"type": "text"} asks for no schema. For plain text, pass schema=None.')
    if kind is not None and kind not in _WRAPPER_TYPES:
        return None
    contents = {
        key: value
        for key, value in schema.items()
        if key != "type" and value is not None and not isinstance(value, _LABELS.get(key, ()))
    }
    match list(contents.items()):
        case [("format" | "function", dict() as inner)] if not kind and _wrapped(inner) is None:
            return None  # These hold a further wrapper. Otherwise they are names of properties.
        case [(key, dict() as inner)] if key in _SCHEMA_KEYS:
            return inner
        case [] if kind == "json_object":
            return {"type": "object"}
        case [(key, _)] if key in _SCHEMA_KEYS and key not in _RULES:
            raise SchemaError(f"The wrapper's {key!r} must be a JSON Schema, as a dict.")
    has_strict = isinstance(schema.get("strict"), bool) and not schema.keys() & _RULES
    if kind is not None or has_strict or (not contents and "name" in schema):
        raise SchemaError(
            "This wrapper holds no JSON Schema, or has unknown keys. Pass the schema itself."
        )
    return None


def _bare_property(schema: dict[str, Any]) -> str | None:
    """Return a key that was meant as a property's name, if the dict is a table of properties."""
    if "$schema" in schema:
        return None
    described = [key for key, value in schema.items() if _describes_a_value(value)]
    # A property may be named like a keyword. Any other rule but `required` shows a real schema.
    rules = schema.keys() & _RULES - {"required"}
    if rules - _USUAL_PROPERTY_NAMES.intersection(described) or isinstance(schema.get("type"), str):
        return None
    unknown = (key for key in described if key not in _RULES | _ANNOTATIONS)
    return next((key for key in unknown if not key.startswith(("$", "x-"))), None)


def _describes_a_value(value: object) -> bool:
    match value:
        case str(name) | {"type": str(name) | [str(name), *_]}:
            return name in TYPES + _PYTHON_TYPES
        case [item]:
            return _describes_a_value(item)
        case {"enum": list()} | {"const": _} | {"$ref": str()} | {"pattern": str()}:
            return True
        case {"anyOf": list()} | {"oneOf": list()} | {"allOf": list()} | {"properties": dict()}:
            return True
        case dict() if value:
            return all(map(_describes_a_value, value.values()))
    return False
