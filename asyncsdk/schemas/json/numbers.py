"""Arithmetic on the schema of a number: which values it allows, and how to write those."""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from asyncsdk.schemas.json.subschemas import JsonSchema

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum")
_MIRRORED = dict(zip(_LOWER_BOUNDS + _UPPER_BOUNDS, _UPPER_BOUNDS + _LOWER_BOUNDS, strict=True))
_MAX_PLACES = 17  # A float has no more digits than this.


def few_integers(schema: JsonSchema, most: int) -> range | None:
    """Return every allowed value, if the schema is of integers and allows at most so many."""
    integers = _integers(schema)
    if integers is None or integers[most:]:  # `len` overflows on a huge range.
        return None
    return integers


def example(schema: JsonSchema) -> str | None:
    """Return the text of a number that is within the bounds, or `None` if no number is allowed."""
    if (integers := _integers(schema)) is not None:
        if not integers:
            return None
        return "0" if 0 in integers else str(integers[0])
    if not has_value(schema):
        return None
    low, high = _integer_limits(schema)
    if low is not None and high is not None and low > high:
        least = max(schema[key] for key in _LOWER_BOUNDS if key in schema)
        most = min(schema[key] for key in _UPPER_BOUNDS if key in schema)
        return str((least + most) / 2)
    if low is not None and low > 0:
        return str(low)
    if high is not None and high < 0:
        return str(high)
    return "0"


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
    lows = [_exact(schema[key]) for key in _LOWER_BOUNDS if key in schema]
    highs = [_exact(schema[key]) for key in _UPPER_BOUNDS if key in schema]
    if not lows or not highs:
        return True
    if step := _step(schema):
        first = math.ceil(max(lows) / step) * step
        return _allows(schema, first) or _allows(schema, first + step)
    return _allows(schema, (max(lows) + min(highs)) / 2)


def _integers(schema: JsonSchema) -> range | None:
    """Return every allowed value, if the schema is of integers with a lower and an upper bound."""
    low, high = _integer_limits(schema)
    step = schema.get("multipleOf", 1)
    if schema["type"] != "integer" or low is None or high is None or step != int(step):
        return None
    return range(low + -low % int(step), high + 1, int(step))


def _integer_limits(schema: JsonSchema) -> tuple[int | None, int | None]:
    """Return the least and the greatest integer within the bounds. `None` means no limit."""
    lows, highs = [], []
    if "minimum" in schema:
        lows.append(math.ceil(schema["minimum"]))
    if "exclusiveMinimum" in schema:
        lows.append(math.floor(schema["exclusiveMinimum"]) + 1)
    if "maximum" in schema:
        highs.append(math.floor(schema["maximum"]))
    if "exclusiveMaximum" in schema:
        highs.append(math.ceil(schema["exclusiveMaximum"]) - 1)
    return max(lows, default=None), min(highs, default=None)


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
