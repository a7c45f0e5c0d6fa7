"""A JSON Schema reduced to what a grammar can follow: one type per node, and plain unions."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asyncsdk.schemas import budget, patterns

_LONGEST_EXAMPLE = 20_000


class Pattern(NamedTuple):
    keyword: str
    source: str


@dataclass(eq=False)
class Shape:
    """`kind` is a JSON type, or `any`, `enum` or `union`. Shapes may form cycles."""

    path: str
    kind: str = "any"
    guessed: bool = False
    """Whether the type is only suggested by the keywords, so that any other is valid too."""
    description: str | None = None
    options: list["Shape"] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    bounds: dict[str, Any] = field(default_factory=dict)
    """Keywords that hold a number, such as `minimum` or `maxItems`."""
    patterns: list[Pattern] = field(default_factory=list)
    format: str | None = None
    prefix: list["Shape"] = field(default_factory=list)
    rest: "Shape | None" = None
    """Further items of an array, or further values of an object. `None` allows none."""
    unique: bool = False
    properties: dict[str, "Shape"] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    patterned: dict[str, "Shape"] = field(default_factory=dict)
    barred: list[str] = field(default_factory=list)
    """Listed keys that no value can fill, and that must not come back as further keys."""
    example: str | None = None
    """A short text of about this shape, or `None` if there can be no value of it."""

    def children(self) -> Iterator["Shape"]:
        yield from self.options
        yield from self.prefix
        yield from self.properties.values()
        yield from self.patterned.values()
        if self.rest is not None:
            yield self.rest

    def required_members(self) -> list[str]:
        names = [name for name in self.properties if name in self.required]
        return [f"{dumps(name)}: {self.properties[name].example}" for name in names]

    def integers(self) -> range | None:
        """Every value of an integer with two bounds."""
        low, high = _integer_limits(self.bounds)
        step = self.bounds.get("multipleOf", 1)
        if self.kind != "integer" or low is None or high is None or step != int(step):
            return None
        return range(low + -low % int(step), high + 1, int(step))


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def reachable(root: Shape) -> list[Shape]:
    found = [root]
    seen = {root}
    for shape in found:
        for child in shape.children():
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def settle(root: Shape) -> None:
    """Give each shape its example, and remove the parts that no value can fill."""
    shapes = reachable(root)[::-1]
    changed = True
    while changed:
        changed = False
        for shape in shapes:
            example = _example(shape)
            budget.spend()
            if example is not None:
                example = example[:_LONGEST_EXAMPLE]
                if shape.example is None or len(example) < len(shape.example):
                    budget.spend(len(example) if shape.example is None else 0)
                    shape.example, changed = example, True
    for shape in shapes:
        if shape.example is not None:
            _prune(shape)


def _prune(shape: Shape) -> None:
    shape.options = [option for option in shape.options if option.example]
    shape.barred = [name for name, it in shape.properties.items() if not it.example]
    shape.properties = {name: it for name, it in shape.properties.items() if it.example}
    if not all(it.example for it in shape.patterned.values()):
        shape.patterned = {key: it for key, it in shape.patterned.items() if it.example}
        shape.rest = None
    for index, item in enumerate(shape.prefix):
        if item.example is None:
            shape.prefix, shape.rest = shape.prefix[:index], None
            break
    if shape.rest is not None and shape.rest.example is None:
        shape.rest = None


def _example(shape: Shape) -> str | None:
    bounds = shape.bounds
    for size in ("Length", "Items", "Properties"):
        if bounds.get(f"min{size}", 0) > bounds.get(f"max{size}", math.inf):
            return None
    match shape.kind:
        case "union":
            return min(filter(None, (it.example for it in shape.options)), key=len, default=None)
        case "enum":
            return min(map(dumps, shape.values), key=len, default=None)
        case "string":
            return shape.example or dumps(_string_example(shape))
        case "array":
            count = min(bounds.get("minItems", 0), _LONGEST_EXAMPLE)
            items = [*shape.prefix, *[shape.rest] * (count - len(shape.prefix))][:count]
            examples = [item.example if item else None for item in items]
            return f"[{_joined(filter(None, examples))}]" if all(examples) else None
        case "object":
            possible = all(shape.properties[name].example for name in shape.required)
            is_open = shape.rest is not None and shape.rest.example is not None
            is_open = is_open or any(it.example for it in shape.patterned.values())
            keys = (
                math.inf if is_open else sum(bool(it.example) for it in shape.properties.values())
            )
            possible &= bounds.get("minProperties", 0) <= keys
            possible &= len(shape.required) <= bounds.get("maxProperties", math.inf)
            return f"{{{_joined(shape.required_members())}}}" if possible else None
        case "integer" | "number":
            return _number_example(shape)
    return {"null": "null", "boolean": "true"}.get(shape.kind, "0")


def _joined(examples: Iterable[str]) -> str:
    """No more of them than will be kept."""
    text = ""
    for example in examples:
        text += f", {example}" if text else example
        if len(text) > _LONGEST_EXAMPLE:
            break
    return text


def _string_example(shape: Shape) -> str:
    dialect = patterns.Dialect()
    examples: Sequence[str] = [
        patterns.portable(it.source, dialect, searching=True).example for it in shape.patterns
    ]
    length = min(shape.bounds.get("minLength", 0), _LONGEST_EXAMPLE)
    return max(examples, key=len, default="").ljust(length, "a")


def _number_example(shape: Shape) -> str | None:
    if (integers := shape.integers()) is not None:
        return str(0 if 0 in integers else integers[0]) if integers else None
    bounds = shape.bounds
    least = max(bounds.get("minimum", -math.inf), bounds.get("exclusiveMinimum", -math.inf))
    most = min(bounds.get("maximum", math.inf), bounds.get("exclusiveMaximum", math.inf))
    if least > most:
        return None
    low, high = _integer_limits(bounds)
    if low is not None and high is not None and low > high:
        return str((least + most) / 2)
    return str(low if low is not None and low > 0 else high if high is not None and high < 0 else 0)


def _integer_limits(bounds: dict[str, Any]) -> tuple[int | None, int | None]:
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
