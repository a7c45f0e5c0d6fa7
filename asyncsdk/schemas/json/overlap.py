"""Decides whether the branches of a `oneOf` exclude each other, which makes it a plain union."""

from asyncsdk.schemas import limits
from asyncsdk.schemas.json.shapes import Shape
from asyncsdk.schemas.json.validators import comparable

_MAX_COMPARED_OPTIONS = 128


def all_disjoint(options: list[Shape]) -> bool:
    """Whether it is certain that no value fits two of the options."""
    if len(options) > _MAX_COMPARED_OPTIONS:
        return False
    return all(_disjoint(a, b) for index, a in enumerate(options) for b in options[:index])


def _disjoint(a: Shape, b: Shape, depth: int = 3) -> bool:
    """Whether types, enum members or required keys show that no value fits both shapes."""
    limits.count_steps()
    if not depth or "any" in (a.kind, b.kind):
        return False
    if "union" in (a.kind, b.kind):
        union, other = (a, b) if a.kind == "union" else (b, a)
        return all(_disjoint(option, other, depth - 1) for option in union.options)
    if a.kind == b.kind == "enum":
        return set(map(comparable, a.values)).isdisjoint(map(comparable, b.values))
    if a.kind == b.kind == "object":
        shared = a.required & b.required
        return any(_disjoint(a.properties[key], b.properties[key], depth - 1) for key in shared)
    return not (a.type_inferred or b.type_inferred) and not _json_types(a) & _json_types(b)


def _json_types(shape: Shape) -> set[str]:
    """Return the JSON types of the shape's values. Integers count as numbers."""
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    if shape.kind == "enum":
        return {names.get(type(value), "number") for value in shape.values}
    return {"number" if shape.kind == "integer" else shape.kind}
