"""jsonschema's validators, without the keywords that could hang or that round wrongly."""

from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from functools import cache
from typing import Any

from jsonschema import ValidationError, validators
from referencing.jsonschema import lookup_recursive_ref

from asyncsdk.schemas import budget, patterns

_Keyword = Callable[[Any, Any, Any, Any], Any]
_Errors = Iterator[ValidationError]


@cache
def bounded(stock: Any) -> Any:
    """The draft's validator. It keeps to the budget, and never gives a pattern to `re`."""
    ours: dict[str, _Keyword] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _without_patterned_keys(stock.VALIDATORS["additionalProperties"]),
        "unevaluatedProperties": _unevaluated_properties,
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
        "divisibleBy": _multiple_of,
    }
    keywords = {name: it for name, it in ours.items() if name in stock.VALIDATORS}
    extended: Any = validators.extend(stock, keywords)  # type: ignore[no-untyped-call]
    stock_evolve = extended.evolve

    def evolve(validator: Any, **changes: Any) -> Any:
        """Runs for each subschema. At a `$schema`, jsonschema would change to its own class."""
        budget.spend()
        if isinstance(schema := changes.get("schema"), dict) and "$schema" in schema:
            changes["schema"] = {key: it for key, it in schema.items() if key != "$schema"}
        return stock_evolve(validator, **changes)

    extended.evolve = evolve
    return extended


def _pattern(validator: Any, source: str, instance: Any, schema: Any) -> _Errors:
    if isinstance(instance, str) and not patterns.search(source, instance):
        yield ValidationError(f"{instance!r} does not match {source!r}")


def _pattern_properties(validator: Any, rules: Any, instance: Any, schema: Any) -> _Errors:
    for key in instance if isinstance(instance, dict) else ():
        for source, rule in rules.items():
            if patterns.search(source, key):
                yield from validator.descend(instance[key], rule, path=key, schema_path=source)


def _is_patterned(key: str, schema: Any) -> bool:
    return any(patterns.search(source, key) for source in schema.get("patternProperties", ()))


def _without_patterned_keys(check: _Keyword) -> _Keyword:
    def checked(validator: Any, rule: Any, instance: Any, schema: Any) -> Any:
        if isinstance(instance, dict) and "patternProperties" in schema:
            instance = {key: it for key, it in instance.items() if not _is_patterned(key, schema)}
            schema = {name: it for name, it in schema.items() if name != "patternProperties"}
        return check(validator, rule, instance, schema)

    return checked


def _unevaluated_properties(validator: Any, rule: Any, instance: Any, schema: Any) -> _Errors:
    if isinstance(instance, dict):
        others = {name: it for name, it in schema.items() if name != "unevaluatedProperties"}
        evaluated = set(_evaluated_keys(validator, instance, others))
        left = (key for key in instance if key not in evaluated)
        if bad := [repr(key) for key in left if not _holds(validator, instance[key], rule)]:
            problem = "not allowed" if rule is False else "not valid under the given schema"
            yield ValidationError(f"Unevaluated properties are {problem} ({', '.join(bad)})")


def _evaluated_keys(validator: Any, instance: dict[str, Any], schema: Any) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if "additionalProperties" in schema or "unevaluatedProperties" in schema:
        yield from instance
        return
    yield from schema.get("properties", ())
    yield from (key for key in instance if _is_patterned(key, schema))
    for keyword in schema.keys() & validator.VALIDATORS & {"$ref", "$dynamicRef", "$recursiveRef"}:
        resolver = validator._resolver  # A keyword has no public way to follow a reference.
        recursive = keyword == "$recursiveRef"
        target = lookup_recursive_ref(resolver) if recursive else resolver.lookup(schema[keyword])
        there = validator.evolve(schema=target.contents, _resolver=target.resolver)
        yield from _evaluated_keys(there, instance, target.contents)
    options = (it for name in ("allOf", "anyOf", "oneOf") for it in schema.get(name, ()))
    applied = [option for option in options if _holds(validator, instance, option)]
    applied += [it for key, it in schema.get("dependentSchemas", {}).items() if key in instance]
    if "if" in schema:
        met = _holds(validator, instance, schema["if"])
        applied += [schema["if"], schema.get("then")] if met else [schema.get("else")]
    for part in applied:
        yield from _evaluated_keys(validator, instance, part)


def _holds(validator: Any, instance: Any, schema: Any) -> bool:
    return next(validator.descend(instance, schema), None) is None


def _unique_items(validator: Any, wanted: Any, instance: Any, schema: Any) -> _Errors:
    if wanted and isinstance(instance, list) and len(set(map(frozen, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def frozen(value: Any) -> Hashable:
    """Equal where JSON values are: `1` equals `1.0`, but not `true`."""
    if isinstance(value, dict):
        return frozenset((key, frozen(it)) for key, it in value.items())
    if isinstance(value, list):
        return ("list", *map(frozen, value))
    return ("boolean", value) if isinstance(value, bool) else value


def _multiple_of(validator: Any, step: Any, instance: Any, schema: Any) -> _Errors:
    """Going by the digits, 19.99 is a multiple of 0.01. A step like 2**-40 is exact in binary."""
    if validator.is_type(instance, "number"):
        in_decimal = Fraction(repr(instance)) % Fraction(repr(step))
        if in_decimal and Fraction(instance) % Fraction(step):
            yield ValidationError(f"{instance!r} is not a multiple of {step}")
