"""jsonschema's validators, with replacements for the keywords that could hang or round wrongly.

Its checkers of string formats are made strict too, where they pass broken values.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from email.errors import MessageError
from email.headerregistry import Address
from fractions import Fraction
from functools import cache, cached_property, partial
from typing import Any

from jsonschema import (
    Draft7Validator,
    Draft202012Validator,
    FormatChecker,
    ValidationError,
    validators,
)
from referencing.jsonschema import lookup_recursive_ref

from asyncsdk.schemas import limits
from asyncsdk.schemas.json.subschemas import REFERENCES
from asyncsdk.schemas.regex import pattern_occurs

_KeywordCheck = Callable[[Any, Any, Any, Any], Any]
_Errors = Iterator[ValidationError]

_KEPT_LEVELS = 2  # `items()` reads the causes down to an element of a field's list.
_NEWER_KEYWORDS = (
    "const",
    "contains",
    "if",
    "propertyNames",
    "dependentRequired",
    "dependentSchemas",
)
_OTHER_DRAFTS_KEYWORDS = {
    **{name: Draft202012Validator.VALIDATORS[name] for name in _NEWER_KEYWORDS},
    "dependencies": Draft7Validator.VALIDATORS["dependencies"],
}
_MAX_SHOWN_CHARACTERS = 2000

_STOCK_FORMATS = Draft202012Validator.FORMAT_CHECKER
_MAY_END_A_LINE = ("regex", "json-pointer", "relative-json-pointer")
_NOT_ASCII = re.compile(r"[^\x00-\xa0]")


class EnumValues(list[Any]):
    """The values of an `enum`, prepared so that each check takes constant time."""

    @cached_property
    def comparables(self) -> frozenset[Hashable]:
        return frozenset(map(comparable, self))

    @cached_property
    def shown(self) -> str:
        return f"{self!r:.{_MAX_SHOWN_CHARACTERS}}"


@cache
def bounded_validator_class(stock: Any, *, any_draft: bool = False, strict_end: bool = True) -> Any:
    """Extend a draft's validator class to obey the time limit and never use Python's `re`.

    With `any_draft`, it also checks the keywords of other drafts. Without `strict_end`, the `$` of
    a `pattern` matches before a final line break, as in Python.
    """
    keywords = (_OTHER_DRAFTS_KEYWORDS if any_draft else {}) | stock.VALIDATORS
    replacements: dict[str, _KeywordCheck] = {
        "enum": _enum,
        "pattern": partial(_pattern, strict_end=strict_end),
        "patternProperties": _pattern_properties,
        "additionalProperties": _without_patterned_keys(stock.VALIDATORS["additionalProperties"]),
        "unevaluatedProperties": _unevaluated_properties,
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
        "divisibleBy": _multiple_of,
    }
    for name in stock.VALIDATORS.keys() & {"anyOf", "oneOf"}:
        replacements[name] = _without_deep_causes(stock.VALIDATORS[name])
    keywords = {
        name: _unless_null(replacements.get(name, check)) for name, check in keywords.items()
    }
    extended: Any = validators.extend(stock, keywords)  # type: ignore[no-untyped-call]
    stock_evolve = extended.evolve

    def evolve(validator: Any, **changes: Any) -> Any:
        """Count a step. jsonschema calls this for each subschema."""
        limits.count_steps()
        # On seeing `$schema`, jsonschema would switch back to its own class.
        if isinstance(schema := changes.get("schema"), dict) and "$schema" in schema:
            changes["schema"] = {key: value for key, value in schema.items() if key != "$schema"}
        return stock_evolve(validator, **changes)

    extended.evolve = evolve
    return extended


def _without_deep_causes(check: _KeywordCheck) -> _KeywordCheck:
    """Wrap a union's check. Its error holds those of every branch, which multiply with depth."""

    def trim(error: ValidationError, depth: int) -> None:
        if depth > _KEPT_LEVELS:
            error.context = list(filter(is_about_patterns, error.context or ()))[:1]
            error.args = (error.message,)  # The other arguments hold the causes too.
            return
        for cause in error.context or ():
            trim(cause, depth + len(cause.relative_path))

    def checked(validator: Any, branches: Any, instance: Any, schema: Any) -> _Errors:
        for error in check(validator, branches, instance, schema):
            trim(error, 0)
            yield error

    return checked


def _unless_null(check: _KeywordCheck) -> _KeywordCheck:
    """Wrap a keyword, so that null passes where the schema has OpenAPI's `nullable: true`."""

    def checked(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
        if instance is None and schema.get("nullable") is True:
            return ()
        return check(validator, value, instance, schema)

    return checked


def is_about_patterns(error: ValidationError) -> bool:
    """Whether the error, or any of its causes, is a string that does not match its pattern."""
    return error.validator == "pattern" or any(map(is_about_patterns, error.context or ()))


def _enum(validator: Any, listed: Any, instance: Any, schema: Any) -> _Errors:
    members = listed if isinstance(listed, EnumValues) else EnumValues(listed)
    if comparable(instance) not in members.comparables:
        yield ValidationError(f"{instance!r} is not one of {members.shown}")


def _pattern(
    validator: Any, pattern: str, instance: Any, schema: Any, *, strict_end: bool
) -> _Errors:
    if isinstance(instance, str) and not pattern_occurs(pattern, instance, strict_end=strict_end):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, subschemas: Any, instance: Any, schema: Any) -> _Errors:
    for key in instance if isinstance(instance, dict) else ():
        for pattern, subschema in subschemas.items():
            if pattern_occurs(pattern, key, strict_end=True):
                yield from validator.descend(
                    instance[key], subschema, path=key, schema_path=pattern
                )


def _matches_key_pattern(key: str, schema: Any) -> bool:
    patterns = schema.get("patternProperties", ())
    return any(pattern_occurs(pattern, key, strict_end=True) for pattern in patterns)


def _without_patterned_keys(check: _KeywordCheck) -> _KeywordCheck:
    """Wrap jsonschema's `additionalProperties`, so that it has no patterns left to match."""

    def checked(validator: Any, subschema: Any, instance: Any, schema: Any) -> Any:
        if isinstance(instance, dict) and "patternProperties" in schema:
            instance = {
                key: value
                for key, value in instance.items()
                if not _matches_key_pattern(key, schema)
            }
            schema = {name: value for name, value in schema.items() if name != "patternProperties"}
        return check(validator, subschema, instance, schema)

    return checked


def _unevaluated_properties(validator: Any, subschema: Any, instance: Any, schema: Any) -> _Errors:
    if isinstance(instance, dict):
        others = {name: value for name, value in schema.items() if name != "unevaluatedProperties"}
        evaluated = set(_evaluated_keys(validator, instance, others))
        unevaluated = (key for key in instance if key not in evaluated)
        if bad := [
            repr(key) for key in unevaluated if not _is_valid(validator, instance[key], subschema)
        ]:
            problem = "not allowed" if subschema is False else "not valid under the given schema"
            yield ValidationError(f"Unevaluated properties are {problem} ({', '.join(bad)})")


def _evaluated_keys(validator: Any, instance: dict[str, Any], schema: Any) -> Iterator[str]:
    """Yield the keys that a schema evaluates, itself or through the subschemas that apply."""
    if not isinstance(schema, dict):
        return
    if "additionalProperties" in schema or "unevaluatedProperties" in schema:
        yield from instance
        return
    yield from schema.get("properties", ())
    yield from (key for key in instance if _matches_key_pattern(key, schema))
    for keyword in schema.keys() & validator.VALIDATORS & set(REFERENCES):
        resolver = validator._resolver  # A keyword has no public way to follow a reference.
        recursive = keyword == "$recursiveRef"
        target = lookup_recursive_ref(resolver) if recursive else resolver.lookup(schema[keyword])
        target_validator = validator.evolve(schema=target.contents, _resolver=target.resolver)
        yield from _evaluated_keys(target_validator, instance, target.contents)
    options = (option for name in ("allOf", "anyOf", "oneOf") for option in schema.get(name, ()))
    applied = [option for option in options if _is_valid(validator, instance, option)]
    for keyword in schema.keys() & validator.VALIDATORS & {"dependentSchemas", "dependencies"}:
        applied += [part for key, part in schema[keyword].items() if key in instance]
    if "if" in schema:
        met = _is_valid(validator, instance, schema["if"])
        applied += [schema["if"], schema.get("then")] if met else [schema.get("else")]
    for part in applied:
        yield from _evaluated_keys(validator, instance, part)


def _is_valid(validator: Any, instance: Any, schema: Any) -> bool:
    return next(validator.descend(instance, schema), None) is None


def _unique_items(validator: Any, wanted: Any, instance: Any, schema: Any) -> _Errors:
    if (
        wanted
        and isinstance(instance, list)
        and len(set(map(comparable, instance))) < len(instance)
    ):
        yield ValidationError(f"{instance!r} has non-unique elements")


def comparable(value: Any) -> Hashable:
    """Return a hashable form that compares as JSON does: `1` equals `1.0`, but not `true`."""
    if isinstance(value, dict):
        return frozenset((key, comparable(member)) for key, member in value.items())
    if isinstance(value, list):
        return ("list", *map(comparable, value))
    return ("boolean", value) if isinstance(value, bool) else value


def _multiple_of(validator: Any, step: Any, instance: Any, schema: Any) -> _Errors:
    """Accept a multiple in decimal, as 19.99 is of 0.01, or in binary, as 3 is of 2**-40."""
    if validator.is_type(instance, "number"):
        in_decimal = Fraction(repr(instance)) % Fraction(repr(step))
        if in_decimal and Fraction(instance) % Fraction(step):
            yield ValidationError(f"{instance!r} is not a multiple of {step}")


def _conforms(name: str, text: str) -> bool:
    # Several of the checkers use a pattern whose `$` lets a final line break through.
    return (name in _MAY_END_A_LINE or not text.endswith("\n")) and _STOCK_FORMATS.conforms(
        text, name
    )


def _is_email(text: str) -> bool:
    """Whether the text is one bare address. jsonschema only looks for an `@`."""
    try:
        address = Address(addr_spec=text)
    except (MessageError, ValueError, IndexError, AttributeError):  # Its parser raises all four.
        return False
    local_part, _, domain = text.rpartition("@")
    # The parser skips comments and blanks, which belong to a mail header and not to the address.
    is_bare = domain == address.domain and (
        local_part == address.username or local_part[0] == local_part[-1] == '"'
    )
    return text.isascii() and is_bare and (domain[0] == "[" or _conforms("hostname", domain))


def _conforms_in_ascii(check: Callable[[str], bool], stand_in: str, text: str) -> bool:
    """Check an international form, in which any character may take the place of `stand_in`."""
    return check(_NOT_ASCII.sub(stand_in, text))


def _check_string(check: Callable[[str], bool], value: object) -> bool:
    return not isinstance(value, str) or check(value)


def _format_checker() -> FormatChecker:
    checks: dict[str, Callable[[str], bool]] = {
        **{name: partial(_conforms, name) for name in _STOCK_FORMATS.checkers},
        "email": _is_email,
        "idn-email": partial(_conforms_in_ascii, _is_email, "a"),
        # jsonschema's checker for these two refuses an ordinary IPv6 host, and is slow.
        "iri": partial(_conforms_in_ascii, partial(_conforms, "uri"), "%41"),
        "iri-reference": partial(_conforms_in_ascii, partial(_conforms, "uri-reference"), "%41"),
    }
    checker = FormatChecker(())
    for name, check in checks.items():
        checker.checks(name)(partial(_check_string, check))
    return checker


FORMAT_CHECKER = _format_checker()
