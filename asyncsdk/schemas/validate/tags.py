"""Gives a discriminator to a union whose choices each have a `Literal` tag of their own.

Only one such choice can accept an object, so trying just that one gives the same value.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from asyncsdk.schemas.validate.core_schemas import CoreSchema, named_fields, union_choices

_SCALARS = ("none", "bool", "int", "float", "str", "literal")
_UNKNOWN_TAG = 0  # Tags are strings, so this is none of them.


@dataclass(frozen=True)
class TagReader:
    """A discriminator. It sends a value with no known tag to the whole union."""

    key: str
    tags: frozenset[str | int]

    def read(self, value: Any) -> str | int:
        tag = value.get(self.key) if isinstance(value, dict) else None
        return tag if isinstance(tag, str) and tag in self.tags else _UNKNOWN_TAG


def with_discriminator(part: CoreSchema, definitions: Mapping[str, CoreSchema]) -> CoreSchema:
    """Replace a union of tagged objects and scalars. Return any other part as it is."""
    if part.get("type") != "union":
        return part
    objects = [choice for choice in union_choices(part) if choice["type"] not in _SCALARS]
    tag_fields = [_tag_fields(choice, definitions) for choice in objects]
    for key in tag_fields[0] if objects else ():
        tags = [fields.get(key, []) for fields in tag_fields]
        choices: dict[str | int, CoreSchema] = {
            tag: choice for own, choice in zip(tags, objects, strict=True) for tag in own
        }
        if all(tags) and len(choices) == sum(map(len, tags)):
            whole = {name: value for name, value in part.items() if name != "ref"}
            return {
                "type": "tagged-union",
                "discriminator": TagReader(key, frozenset(choices)).read,
                "choices": {**choices, _UNKNOWN_TAG: whole},
            } | ({"ref": part["ref"]} if "ref" in part else {})
    return part


def _tag_fields(choice: CoreSchema, definitions: Mapping[str, CoreSchema]) -> dict[str, list[str]]:
    """Return the strings that each `Literal` field of an object takes, by the field's key."""
    choice = definitions.get(choice.get("schema_ref", ""), choice)
    while choice["type"] in ("model", "dataclass", "function-after"):
        choice = choice["schema"]
    found = {}
    for name, field in named_fields(choice).items():
        schema = field["schema"]
        if schema["type"] == "default" and "on_error" not in schema:
            schema = schema["schema"]
        members = schema["expected"] if schema["type"] == "literal" else []
        if "validation_alias" not in field and all(type(member) is str for member in members):
            found[name] = members
    return found
