"""Whether the branches of a `oneOf` exclude each other, so that it is a plain union."""

from asyncsdk.schemas import budget
from asyncsdk.schemas.checkers import frozen
from asyncsdk.schemas.shapes import Shape

_MOST_COMPARED = 128


def all_disjoint(options: list[Shape]) -> bool:
    if len(options) > _MOST_COMPARED:
        return False
    return all(_disjoint(a, b) for index, a in enumerate(options) for b in options[:index])


def _disjoint(a: Shape, b: Shape, depth: int = 3) -> bool:
    """Whether no value is sure to satisfy both, going by types, constants and required keys."""
    budget.spend()
    if not depth or "any" in (a.kind, b.kind):
        return False
    if "union" in (a.kind, b.kind):
        union, other = (a, b) if a.kind == "union" else (b, a)
        return all(_disjoint(option, other, depth - 1) for option in union.options)
    if a.kind == b.kind == "enum":
        return set(map(frozen, a.values)).isdisjoint(map(frozen, b.values))
    if a.kind == b.kind == "object":
        shared = a.required & b.required
        return any(_disjoint(a.properties[it], b.properties[it], depth - 1) for it in shared)
    return not (a.guessed or b.guessed) and not _families(a) & _families(b)


def _families(shape: Shape) -> set[str]:
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    if shape.kind == "enum":
        return {names.get(type(value), "number") for value in shape.values}
    return {"number" if shape.kind == "integer" else shape.kind}
