"""Merges the types and bounds of subschemas that must all hold."""

from typing import Any

from asyncsdk.schemas import formats
from asyncsdk.schemas.document import Node
from asyncsdk.schemas.shapes import Shape

NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_TYPE_KEYWORDS = {
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties"),
        *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
    ),
    "array": (
        *("items", "prefixItems", "unevaluatedItems"),
        *("minItems", "maxItems", "uniqueItems", "contains"),
    ),
    "string": ("pattern", "minLength", "maxLength"),
    "number": (*NUMBER_BOUNDS, "multipleOf", "divisibleBy"),
}
TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


def mapping(node: Node, keyword: str) -> dict[str, Any]:
    value = node.keywords.get(keyword)
    return value if isinstance(value, dict) else {}


def common_types(nodes: list[Node]) -> list[str] | None:
    """The types that all nodes allow; where none is stated, those that the keywords speak of."""
    stated = [names for node in nodes if (names := _type_names(node)) is not None]
    if not stated:
        present = {keyword for node in nodes for keyword in node.keywords}
        implied = [kind for kind, words in _TYPE_KEYWORDS.items() if present.intersection(words)]
        if any(node.keywords.get("format") in formats.PATTERNS for node in nodes):
            implied = implied or ["string"]
        return implied or None
    kinds = list(TYPES)
    for names in stated:
        kinds = [it for it in kinds if it in names or (it == "integer" and "number" in names)]
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds]


def states_type(nodes: list[Node]) -> bool:
    return any(_type_names(node) is not None for node in nodes)


def _type_names(node: Node) -> list[str] | None:
    """Draft 3 also has the type `any`, and lets a schema stand for a name."""
    stated = node.keywords.get("type", "any")
    names = []
    for it in [stated] if isinstance(stated, str) else stated:
        name = it.get("type", "any") if isinstance(it, dict) else it
        if name == "any" or not isinstance(name, str):
            return None
        names.append(name)
    return names


def tighten_size(shape: Shape, size: str, nodes: list[Node]) -> None:
    for node in nodes:
        for keyword in (f"min{size}", f"max{size}"):
            tighten(shape, keyword, node, keyword)
    shape.bounds = {keyword: int(it) for keyword, it in shape.bounds.items()}
    if not shape.bounds.get(f"min{size}", 1):
        del shape.bounds[f"min{size}"]


def tighten(shape: Shape, bound: str, node: Node, keyword: str) -> None:
    value = node.keywords.get(keyword)
    if isinstance(value, int | float) and not isinstance(value, bool):
        stricter = max if "min" in bound.lower() else min
        shape.bounds[bound] = stricter(value, shape.bounds.get(bound, value))
