"""Reads keywords from subschemas, allowing for the differences between drafts."""

from asyncsdk.schemas.forms import QUOTE_FORMAT
from asyncsdk.schemas.json import formats
from asyncsdk.schemas.json.subschemas import Node

ABSENT = "$absent"
"""An internal keyword. Its value is a key that the object must not have."""
NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
TYPE_KEYWORDS = {
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties"),
        *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties", ABSENT),
    ),
    "array": (
        *("items", "prefixItems", "unevaluatedItems"),
        *("minItems", "maxItems", "uniqueItems", "contains"),
    ),
    "string": ("pattern", "minLength", "maxLength"),
    "number": (*NUMBER_BOUNDS, "multipleOf", "divisibleBy"),
}
TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
UNENFORCED = "$unenforced"
"""An internal keyword. It names the rules of a Python type that only validation can check."""


def common_types(nodes: list[Node]) -> list[str] | None:
    """Return the types that all the nodes allow, or `None` for any type.

    If no node states a type, the keywords decide: `minItems` implies an array, for example.
    """
    stated = [names for node in nodes if (names := _type_names(node)) is not None]
    if not stated:
        present = {keyword for node in nodes for keyword in node.keywords}
        implied = [kind for kind, words in TYPE_KEYWORDS.items() if present.intersection(words)]
        if any(node.keywords.get("format") in (*formats.PATTERNS, QUOTE_FORMAT) for node in nodes):
            implied = implied or ["string"]
        return implied or None
    kinds = list(TYPES)
    for names in stated:
        kinds = [
            kind for kind in kinds if kind in names or (kind == "integer" and "number" in names)
        ]
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds]


def states_type(nodes: list[Node]) -> bool:
    """Whether any of the nodes restricts the type with `type`."""
    return any(_type_names(node) is not None for node in nodes)


def _type_names(node: Node) -> list[str] | None:
    """Return the names under `type`, or `None` if every type is allowed."""
    # Draft 3 also has the type `any`, and allows a schema in place of a name.
    stated = node.keywords.get("type", "any")
    names = []
    for entry in [stated] if isinstance(stated, str) else stated:
        name = entry.get("type", "any") if isinstance(entry, dict) else entry
        if name == "any" or not isinstance(name, str):
            return None
        names.append(name)
    return names
