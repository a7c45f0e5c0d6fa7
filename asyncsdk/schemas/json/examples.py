"""Finds a short example of each shape, and removes the shapes that no value can fit."""

import math
from collections.abc import Iterable

from asyncsdk.schemas import limits
from asyncsdk.schemas.json.numbers import has_value
from asyncsdk.schemas.json.shapes import Shape, dumps, integer_limits, reachable
from asyncsdk.schemas.regex import Dialect, restate_pattern

_MAX_EXAMPLE_LENGTH = 20_000


def add_examples_and_prune(root: Shape) -> None:
    """Give each shape its example, and remove the parts that no value can fit."""
    shapes = reachable(root)[::-1]
    changed = True  # Shapes may form cycles, so repeat until no example gets shorter.
    while changed:
        changed = False
        for shape in shapes:
            example = _example(shape)
            limits.check_time()
            if example is not None:
                example = example[:_MAX_EXAMPLE_LENGTH]
                if shape.example is None or len(example) < len(shape.example):
                    limits.count_text(len(example) if shape.example is None else 0)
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
            return min(
                filter(None, (option.example for option in shape.options)), key=len, default=None
            )
        case "enum":
            return min(map(dumps, shape.values), key=len, default=None)
        case "string":
            return shape.example or dumps(_string_example(shape))
        case "array":
            count = min(bounds.get("minItems", 0), _MAX_EXAMPLE_LENGTH)
            items = [*shape.prefix, *[shape.rest] * (count - len(shape.prefix))][:count]
            examples = [item.example if item else None for item in items]
            return f"[{_joined(filter(None, examples))}]" if all(examples) else None
        case "object":
            return _object_example(shape)
        case "integer" | "number":
            return _number_example(shape)
    return {"null": "null", "boolean": "true"}.get(shape.kind, "0")


def _object_example(shape: Shape) -> str | None:
    further = [*shape.pattern_properties.values(), *filter(None, [shape.rest])]
    is_open = any(child.example for child in further)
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
        restate_pattern(source, Dialect(), searching=True).example for _, source in shape.patterns
    ]
    length = min(shape.bounds.get("minLength", 0), _MAX_EXAMPLE_LENGTH)
    return max(examples, key=len, default="").ljust(length, "a")


def _number_example(shape: Shape) -> str | None:
    if (integers := shape.integers()) is not None:
        return str(0 if 0 in integers else integers[0]) if integers else None
    bounds = shape.bounds
    least = max(bounds.get("minimum", -math.inf), bounds.get("exclusiveMinimum", -math.inf))
    most = min(bounds.get("maximum", math.inf), bounds.get("exclusiveMaximum", math.inf))
    if not has_value({"type": shape.kind, **bounds}):
        return None
    low, high = integer_limits(bounds)
    if low is not None and high is not None and low > high:
        return str((least + most) / 2)
    return str(low if low is not None and low > 0 else high if high is not None and high < 0 else 0)
