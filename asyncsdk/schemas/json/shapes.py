"""A JSON Schema reduced to what a grammar can follow: one type per part, and plain unions."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asyncsdk.schemas import limits
from asyncsdk.schemas.json import numbers
from asyncsdk.schemas.json.subschemas import JsonSchema
from asyncsdk.schemas.regex import Dialect, restate_pattern

QUOTED, QUOTED_KEYS = "x-quote", "x-quote-keys"
"""Mark a string, and an object's further keys, in a lowered schema. The backends skip them."""
VALUE_KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
"""The kind of shape that each type of value has, except the numbers."""

_MAX_EXAMPLE_LENGTH = 20_000


class StringPattern(NamedTuple):
    """A pattern that must match somewhere in a string."""

    keyword: str
    """Where it comes from: `pattern` or `format`."""
    text: str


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

    @property
    def is_open(self) -> bool:
        """Whether it takes keys or items beyond its declared ones."""
        return self.rest is not None or bool(self.pattern_properties)

    def children(self) -> Iterator["Shape"]:
        yield from self.options
        yield from self.prefix
        yield from self.properties.values()
        yield from self.further_children()

    def further_children(self) -> Iterator["Shape"]:
        """Yield the shapes of an object's undeclared keys, or that of an array's further items."""
        yield from self.pattern_properties.values()
        if self.rest is not None:
            yield self.rest

    def required_member_examples(self) -> list[str]:
        """Return the text `"key": example` for each required property, in order."""
        names = [name for name in self.properties if name in self.required]
        return [f"{dumps(name)}: {self.properties[name].example}" for name in names]

    def number_schema(self) -> JsonSchema:
        """Return the JSON Schema of an integer or a number."""
        return {"type": self.kind, **self.bounds}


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


def add_examples_and_prune(root: Shape) -> None:
    """Give each shape its example, and remove the parts that no value can fit."""
    shapes = reachable(root)[::-1]
    changed = True  # Shapes may form cycles, so repeat until no example gets shorter.
    while changed:
        changed = False
        for shape in shapes:
            limits.check_time()
            if (example := _example(shape)) is None:
                continue
            example = example[:_MAX_EXAMPLE_LENGTH]
            if shape.example is None:
                limits.count_text(len(example))
            if shape.example is None or len(example) < len(shape.example):
                shape.example, changed = example, True
    for shape in shapes:
        if shape.example is not None:
            _prune(shape)


def _prune(shape: Shape) -> None:
    """Remove the children that have no example."""
    shape.options = [option for option in shape.options if option.example]
    shape.forbidden_keys = [name for name, child in shape.properties.items() if not child.example]
    shape.properties = {name: child for name, child in shape.properties.items() if child.example}
    if not all(child.example for child in shape.pattern_properties.values()):
        shape.pattern_properties = {
            key: child for key, child in shape.pattern_properties.items() if child.example
        }
        shape.rest = None
    for index, item in enumerate(shape.prefix):
        if item.example is None:
            shape.prefix, shape.rest = shape.prefix[:index], None
            break
    if shape.rest is not None and shape.rest.example is None:
        shape.rest = None


def _example(shape: Shape) -> str | None:
    """Build an example from those that the children have so far, if that is possible."""
    bounds = shape.bounds
    for size in ("Length", "Items", "Properties"):
        if bounds.get(f"min{size}", 0) > bounds.get(f"max{size}", math.inf):
            return None
    match shape.kind:
        case "union":
            found = [option.example for option in shape.options if option.example]
            return min(found, key=len, default=None)
        case "enum":
            return min(map(dumps, shape.values), key=len, default=None)
        case "string":
            return shape.example or dumps(_string_example(shape))
        case "array":
            return _array_example(shape)
        case "object":
            return _object_example(shape)
        case "integer" | "number":
            return numbers.example(shape.number_schema())
    return {"null": "null", "boolean": "true"}.get(shape.kind, "0")


def _array_example(shape: Shape) -> str | None:
    count = min(shape.bounds.get("minItems", 0), _MAX_EXAMPLE_LENGTH)
    items = [*shape.prefix, *[shape.rest] * (count - len(shape.prefix))][:count]
    examples = [item.example for item in items if item and item.example]
    return f"[{_joined(examples)}]" if len(examples) == count else None


def _object_example(shape: Shape) -> str | None:
    is_open = any(child.example for child in shape.further_children())
    declared = sum(bool(child.example) for child in shape.properties.values())
    possible = (
        all(shape.properties[name].example for name in shape.required)
        and (is_open or shape.bounds.get("minProperties", 0) <= declared)
        and len(shape.required) <= shape.bounds.get("maxProperties", math.inf)
    )
    return f"{{{_joined(shape.required_member_examples())}}}" if possible else None


def _joined(examples: Iterable[str]) -> str:
    """Join examples with commas, stopping once the text is longer than will be kept."""
    text = ""
    for example in examples:
        text += f", {example}" if text else example
        if len(text) > _MAX_EXAMPLE_LENGTH:
            break
    return text


def _string_example(shape: Shape) -> str:
    examples = [
        restate_pattern(text, Dialect(), searching=True).example for _, text in shape.patterns
    ]
    length = min(shape.bounds.get("minLength", 0), _MAX_EXAMPLE_LENGTH)
    return max(examples, key=len, default="").ljust(length, "a")
