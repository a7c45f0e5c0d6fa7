"""Exact arithmetic on the schemas of numbers, to get round the values that llguidance masks."""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from asyncsdk.schemas.json.subschemas import JsonSchema

_MIRRORED = {"minimum": "maximum", "exclusiveMinimum": "exclusiveMaximum"}
_MIRRORED |= {upper: lower for lower, upper in _MIRRORED.items()}
_MAX_PLACES = 17  # A float has no more digits than this.


def short_decimals(schema: JsonSchema) -> list[JsonSchema]:
    """Return schemas for the allowed values that have fewer decimal places than a keyword has.

    llguidance masks 0.5 under `maximum: 0.55` and under `multipleOf: 0.25`, and takes only 0.50.
    """
    if schema["type"] != "number":
        return []
    bounds = (schema[keyword] for keyword in _MIRRORED if keyword in schema)
    cut_bounds = {
        math.trunc(_exact(bound) / unit) * unit
        for bound in bounds
        for unit in _coarser_units(bound)
    }
    listed = [float(value) for value in sorted(cut_bounds) if value % 1 and _allows(schema, value)]
    options: list[JsonSchema] = [{"type": "number", "enum": listed}] if listed else []
    if step := schema.get("multipleOf"):
        multiples = {unit: _common_multiple(_exact(step), unit) for unit in _coarser_units(step)}
        for coarser in sorted({step for unit, step in multiples.items() if step != unit}):
            if has_value(option := schema | {"multipleOf": float(coarser)}):
                options.append(option)
    return options


def split_by_sign(schema: JsonSchema) -> tuple[JsonSchema, JsonSchema]:
    """Return a schema for the values from zero up, and one for the negative values, negated."""
    if "enum" in schema:
        positive = [value for value in schema["enum"] if value >= 0]
        negated = [-value for value in schema["enum"] if value < 0]
        return schema | {"enum": positive}, schema | {"enum": negated}
    mirrored = {
        _MIRRORED.get(keyword, keyword): -value if keyword in _MIRRORED else value
        for keyword, value in schema.items()
    }
    return (
        schema | {"minimum": max(schema.get("minimum", 0), 0)},
        mirrored | {"exclusiveMinimum": max(mirrored.get("exclusiveMinimum", 0), 0)},
    )


def has_value(schema: JsonSchema) -> bool:
    """Whether any number satisfies the schema."""
    if "enum" in schema:
        return bool(schema["enum"])
    lows = [_exact(schema[key]) for key in ("minimum", "exclusiveMinimum") if key in schema]
    highs = [_exact(schema[key]) for key in ("maximum", "exclusiveMaximum") if key in schema]
    if not lows or not highs:
        return True
    if step := _step(schema):
        first = math.ceil(max(lows) / step) * step
        return _allows(schema, first) or _allows(schema, first + step)
    return _allows(schema, (max(lows) + min(highs)) / 2)


def _allows(schema: JsonSchema, value: Fraction) -> bool:
    bounds = {keyword: _exact(schema[keyword]) for keyword in _MIRRORED if keyword in schema}
    step = _step(schema)
    return (
        bounds.get("minimum", value) <= value <= bounds.get("maximum", value)
        and bounds.get("exclusiveMinimum", value - 1) < value
        and value < bounds.get("exclusiveMaximum", value + 1)
        and not (step and value % step)
    )


def _step(schema: JsonSchema) -> Fraction | None:
    """Return the distance between neighbouring values, or `None` if there is no least one."""
    if schema["type"] == "integer":
        return _common_multiple(_exact(schema.get("multipleOf", 1)), Fraction(1))
    return _exact(schema["multipleOf"]) if "multipleOf" in schema else None


def _coarser_units(number: float) -> Iterator[Fraction]:
    """Yield 0.1, 0.01 and so on, for each decimal place of the number but its last."""
    places = -int(Decimal(repr(number)).as_tuple().exponent)
    return (Fraction(1, 10**place) for place in range(1, min(places, _MAX_PLACES)))


def _common_multiple(a: Fraction, b: Fraction) -> Fraction:
    return Fraction(math.lcm(a.numerator, b.numerator), math.gcd(a.denominator, b.denominator))


def _exact(number: float) -> Fraction:
    """Return the number as it is written in decimal, so that 0.1 is one tenth."""
    return Fraction(repr(number))
