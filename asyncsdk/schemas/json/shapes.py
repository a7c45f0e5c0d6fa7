"""A JSON Schema reduced to what a grammar can follow: one type per part, and plain unions."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

QUOTED, QUOTED_KEYS = "x-quote", "x-quote-keys"
"""Mark a string, and an object's further keys, in a lowered schema. The backends skip them."""


class StringPattern(NamedTuple):
    """A pattern that must match somewhere in a string."""

    keyword: str
    """Where it comes from: `pattern` or `format`."""
    source: str


@dataclass(eq=False)
class Shape:
    """The values allowed at one position. Shapes compare by identity, and may form cycles."""

    path: str
    """The JSON pointer of the subschema that it comes from."""
    kind: str = "any"
    """A JSON type, or `any`, `enum` or `union`."""
    type_inferred: bool = False
    """Whether the keywords only suggest the type, so that values of other types are valid too."""
    description: str | None = None
    title: str | None = None
    given_examples: list[Any] = field(default_factory=list)
    """The schema's own `examples`."""
    options: list["Shape"] = field(default_factory=list)
    """The branches of a union."""
    values: list[Any] = field(default_factory=list)
    """The members of an enum."""
    bounds: dict[str, Any] = field(default_factory=dict)
    """Keywords that hold a number, such as `minimum` or `maxItems`."""
    patterns: list[StringPattern] = field(default_factory=list)
    format: str | None = None
    quoted: bool = False
    """Whether this string must be copied from the source."""
    prefix: list["Shape"] = field(default_factory=list)
    """The first items of an array, where each has a shape of its own."""
    rest: "Shape | None" = None
    """Further items of an array, or further values of an object. `None` allows none."""
    unique: bool = False
    properties: dict[str, "Shape"] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    pattern_properties: dict[str, "Shape"] = field(default_factory=dict)
    quoted_keys: bool = False
    forbidden_keys: list[str] = field(default_factory=list)
    """Declared keys that must be absent, even if the object takes further keys."""
    example: str | None = None
    """A short JSON text that roughly fits the shape, or `None` if no value can fit it."""

    @property
    def is_nested(self) -> bool:
        """Whether it is of a kind that holds other shapes."""
        return self.kind in ("object", "array", "union")

    def children(self) -> Iterator["Shape"]:
        yield from self.options
        yield from self.prefix
        yield from self.properties.values()
        yield from self.pattern_properties.values()
        if self.rest is not None:
            yield self.rest

    def required_member_examples(self) -> list[str]:
        """Return the text `"key": example` for each required property, in order."""
        names = [name for name in self.properties if name in self.required]
        return [f"{dumps(name)}: {self.properties[name].example}" for name in names]

    def integers(self) -> range | None:
        """Return every allowed value, if this is an integer with both a lower and upper bound."""
        low, high = integer_limits(self.bounds)
        step = self.bounds.get("multipleOf", 1)
        if self.kind != "integer" or low is None or high is None or step != int(step):
            return None
        return range(low + -low % int(step), high + 1, int(step))


def dumps(value: object) -> str:
    """Write a value as JSON, in the layout that the model's output has."""
    return json.dumps(value, ensure_ascii=False)


def reachable(root: Shape) -> list[Shape]:
    """Return the root and every shape below it, once each, breadth first."""
    found = [root]
    seen = {root}
    for shape in found:
        for child in shape.children():
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def integer_limits(bounds: dict[str, Any]) -> tuple[int | None, int | None]:
    """Return the least and the greatest integer within the bounds. `None` means no limit."""
    lows, highs = [], []
    if "minimum" in bounds:
        lows.append(math.ceil(bounds["minimum"]))
    if "exclusiveMinimum" in bounds:
        lows.append(math.floor(bounds["exclusiveMinimum"]) + 1)
    if "maximum" in bounds:
        highs.append(math.floor(bounds["maximum"]))
    if "exclusiveMaximum" in bounds:
        highs.append(math.ceil(bounds["exclusiveMaximum"]) - 1)
    return max(lows, default=None), min(highs, default=None)
