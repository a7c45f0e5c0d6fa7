"""Finds the shape that each part of a value has: which branch of a union, and what is a quote."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from asyncsdk.schemas.json.shapes import VALUE_KINDS, Shape
from asyncsdk.schemas.regex import pattern_occurs
from asyncsdk.types.paths import Path

_ANY = Shape("#")
_NUMBER_TESTS: dict[str, Callable[..., bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_SIZE_TESTS: dict[str, Callable[..., bool]] = {
    f"{side}{size}": test
    for side, test in (("min", operator.ge), ("max", operator.le))
    for size in ("Length", "Items", "Properties")
}


class FittedValue(NamedTuple):
    """A value within a larger one, with its shape."""

    path: Path
    value: Any
    shape: Shape | None
    """Never a union. `None` if the object or the array around it has no place for it."""


class Fitting:
    """Fits one value to its shapes. `is_quote` says whether the source holds a text."""

    def __init__(self, is_quote: Callable[[str], bool] = lambda _: True) -> None:
        self._is_quote = is_quote
        # Without this, each level of nested unions would double the work.
        self._known: dict[tuple[Shape, int, bool], bool] = {}

    def parts(self, shape: Shape | None, value: Any, path: Path = ()) -> Iterator[FittedValue]:
        """Yield the value and all that it holds, in the order in which they are written."""
        shape = shape and self.branch(shape, value)
        yield FittedValue(path, value, shape)
        for step, member in _members_of(value):
            yield from self.parts(child_of(shape or _ANY, step), member, (*path, step))

    def branch(self, shape: Shape, value: Any) -> Shape:
        """Return the branch that a value takes. One whose quotes hold comes first."""
        if shape.kind != "union":
            return shape
        options = sorted(branches_of(shape), key=lambda option: not option.quoted)
        for check_quotes in (True, False):
            for option in options:
                if self._fits(option, value, check_quotes):
                    return option
        same_kind = [option for option in options if option.kind == VALUE_KINDS.get(type(value))]
        return same_kind[0] if len(same_kind) == 1 else _ANY

    def false_quotes(self, part: FittedValue) -> list[str]:
        """Return the part's text, or those of its keys, that should be quotes and are not."""
        shape, value = part.shape or _ANY, part.value
        if shape.quoted_keys and isinstance(value, dict):
            return [key for key in value if not self._is_quote(key)]
        is_false = shape.quoted and isinstance(value, str) and not self._is_quote(value)
        return [value] if is_false else []

    def _fits(self, shape: Shape | None, value: Any, check_quotes: bool) -> bool:
        if shape is None:
            return False
        if (key := (shape, id(value), check_quotes)) not in self._known:
            self._known[key] = any(
                _fits_at_top(option, value)
                and not (check_quotes and self.false_quotes(FittedValue((), value, option)))
                and all(
                    self._fits(child_of(option, step), member, check_quotes)
                    for step, member in _members_of(value)
                )
                for option in branches_of(shape)
            )
        return self._known[key]


def _members_of(value: Any) -> list[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


def child_of(shape: Shape, step: str | int) -> Shape | None:
    """Return the shape under a key or an index, or `None` if nothing may stand there."""
    if shape.kind not in ("object", "array"):
        return _ANY
    if isinstance(step, int):
        return shape.prefix[step] if step < len(shape.prefix) else shape.rest
    if step in shape.properties:
        return shape.properties[step]
    patterned = shape.pattern_properties.items()
    return next((child for key, child in patterned if pattern_occurs(key, step)), shape.rest)


def branches_of(shape: Shape) -> list[Shape]:
    """Return a union's branches, with inner unions opened, or else the shape alone."""
    found, seen = [shape], {shape}
    for current in found:
        found += [option for option in current.options if option not in seen]
        seen.update(current.options)
    return [option for option in found if option.kind != "union"]


def _fits_at_top(shape: Shape, value: Any) -> bool:
    """Check the rules that usually tell branches apart. Validation checks the others."""
    kind = VALUE_KINDS.get(type(value), "number")
    match shape.kind:
        case "any":
            return True
        case "enum":
            return value in shape.values
        case "integer" | "number" if kind == "number":
            is_whole_enough = shape.kind == "number" or value % 1 == 0
            return is_whole_enough and _within_bounds(shape, value, _NUMBER_TESTS)
        case "object" if kind == "object":
            return shape.required <= value.keys() and _within_bounds(shape, len(value), _SIZE_TESTS)
        case "array" | "string" if kind == shape.kind:
            patterns = (pattern_occurs(pattern.text, value) for pattern in shape.patterns)
            return _within_bounds(shape, len(value), _SIZE_TESTS) and all(patterns)
    return kind == shape.kind


def _within_bounds(shape: Shape, amount: float, tests: dict[str, Callable[..., bool]]) -> bool:
    return all(tests[name](amount, bound) for name, bound in shape.bounds.items() if name in tests)
