"""Reads the members of an `Enum` or `Literal` that Pydantic writes as JSON but cannot read back.

`Literal[Pet.CAT]` is shown to the model as `"cat"`, which Pydantic then finds unequal to `Pet.CAT`.
So are members whose values are dates, tuples and the like, and numbers that are a dict's keys.
"""

import json
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from pydantic_core import (
    PydanticSerializationError,
    SchemaValidator,
    ValidationError,
    core_schema,
    to_jsonable_python,
)

from asyncsdk.schemas import budget
from asyncsdk.schemas.json.validators import comparable
from asyncsdk.schemas.validate.core_schemas import CoreSchema

_JSON_SCALARS = (str, int, float, bool, type(None))


def with_readable_members(part: CoreSchema, definitions: Mapping[str, CoreSchema]) -> CoreSchema:
    """Replace a schema that refuses one of its own members. Return any other part as it is."""
    try:
        return _readable(part, definitions)
    except PydanticSerializationError:  # With no JSON form, they need a validator of the user's.
        return part


def _readable(part: CoreSchema, definitions: Mapping[str, CoreSchema]) -> CoreSchema:
    match part.get("type"):
        case "literal" | "enum" if _refuses_a_member(part):
            return _looking_up(_members(part), _as_value, part)
        case str() if "keys_schema" in part:
            keys = _innermost(part["keys_schema"], definitions)
            if _refuses_a_key(keys):
                readable = _looking_up(_members(keys), _as_key, part["keys_schema"])
                return {**part, "keys_schema": readable}
        case "tagged-union":
            tags = {_as_value(tag): choice for tag, choice in part["choices"].items()}
            if tags.keys() - part["choices"].keys():
                return {**part, "choices": tags | part["choices"]}
    return part


def _members(schema: CoreSchema) -> list[Any]:
    return list(schema.get("expected") or schema.get("members", ()))


def _as_value(member: object) -> Any:
    """Return what the model writes for a member, in a form that can be a key of a dict."""
    return comparable(to_jsonable_python(member))


def _as_key(member: object) -> str:
    """Return what the model writes for a member that is the key of an object."""
    value = to_jsonable_python(member)
    return value if isinstance(value, str) else json.dumps(value)


def _refuses_a_member(schema: CoreSchema) -> bool:
    is_enum = schema["type"] == "enum"
    doubtful = [
        to_jsonable_python(member)
        for member in _members(schema)
        if type(member.value if is_enum else member) not in _JSON_SCALARS
    ]
    return bool(doubtful) and _refuses({"type": "list", "items_schema": schema}, doubtful)


def _refuses_a_key(schema: CoreSchema) -> bool:
    keys = dict.fromkeys(map(_as_key, _members(schema)))
    return bool(keys) and _refuses({"type": "dict", "keys_schema": schema}, keys)


def _refuses(schema: CoreSchema, data: object) -> bool:
    budget.spend()
    try:
        SchemaValidator(schema).validate_json(json.dumps(data))
    except ValidationError:
        return True
    return False


def _innermost(schema: CoreSchema, definitions: Mapping[str, CoreSchema]) -> CoreSchema:
    """Look through a reference and validators."""
    schema = definitions.get(schema.get("schema_ref", ""), schema)
    while schema["type"].startswith("function") and "schema" in schema:
        schema = schema["schema"]
    return schema


def _looking_up(members: list[Any], spell: Callable[[Any], Any], schema: CoreSchema) -> CoreSchema:
    """Wrap a schema, so that it is given the member that its input spells."""
    # Where two are spelled alike, as in `Literal[Pet.CAT, "cat"]`, the plain one is meant.
    plain_last = sorted(members, key=lambda member: not isinstance(member, Enum))
    by_spelling = {spell(member): member for member in plain_last}

    def look_up(value: Any) -> Any:
        try:
            return by_spelling.get(comparable(value), value)
        except TypeError:  # The user's own validator has made something that has no hash.
            return value

    inner: Any = {key: value for key, value in schema.items() if key != "ref"}
    return core_schema.no_info_before_validator_function(look_up, inner, ref=schema.get("ref"))
