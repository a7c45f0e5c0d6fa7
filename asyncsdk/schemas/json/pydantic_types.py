"""Generates a type's JSON Schema, including some rules that Pydantic's own generator omits."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from asyncsdk.schemas import limits
from asyncsdk.schemas.json.numbers import few_integers
from asyncsdk.schemas.json.subschemas import UNENFORCED, JsonSchema
from asyncsdk.schemas.regex import text_with_flags

_BOUND_KEYWORDS = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
_LENGTH_KEYWORDS = {"min_length": "minLength", "max_length": "maxLength"}
_DIGIT_KEYWORDS = {"max_digits": "max_digits", "decimal_places": "decimal_places"}
_RULE_NAMES = {"pattern": "pattern", **_BOUND_KEYWORDS, **_LENGTH_KEYWORDS, **_DIGIT_KEYWORDS}
_MAX_LISTED_KEYS = 200
_LONGEST_SHOWN_DEFAULT = 200  # In characters.


def json_schema_of(adapter: TypeAdapter[Any], *, marked: bool = True) -> JsonSchema:
    """Return the JSON Schema of the texts that the adapter's type accepts.

    Checkpoints hash the schema that is not `marked`, so that one must never change.
    """
    return adapter.json_schema(schema_generator=_MarkingGenerator if marked else _SchemaGenerator)


def json_schema_with_defaults(adapter: TypeAdapter[Any]) -> JsonSchema:
    """Return the JSON Schema for a model to read, as in a tool's definition."""
    return adapter.json_schema(schema_generator=_DefaultsGenerator)


class _SchemaGenerator(GenerateJsonSchema):
    # The model never writes a default, so one that is not JSON does no harm.
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        """Keep keys in their declared order, where Pydantic would sort them."""
        return value

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        limits.check_time()
        # On a union, or after a validator, Pydantic writes `ge` for `minimum`, and so on.
        generated = super().generate_inner(schema)
        # Not through a set, whose order differs between processes and would change the digests.
        for name in [name for name in generated if name in _BOUND_KEYWORDS]:
            if type(generated[name]) in (int, float) and math.isfinite(generated[name]):
                generated[_BOUND_KEYWORDS[name]] = generated.pop(name)
        return generated

    def generator_schema(self, schema: core_schema.GeneratorSchema) -> JsonSchemaValue:
        raise TypeError("Pydantic validates an Iterable only as it is read. Use a list.")

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        generated = super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern):
            generated["pattern"] = text_with_flags(pattern)
        return generated

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        return super().url_schema(schema) | _url_scheme_rule(schema)

    def multi_host_url_schema(self, schema: core_schema.MultiHostUrlSchema) -> JsonSchemaValue:
        return super().multi_host_url_schema(schema) | _url_scheme_rule(schema)

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        generated = super().tagged_union_schema(schema)
        if "discriminator" in generated:  # The tag is needed even where it has a default.
            generated["required"] = [generated["discriminator"]["propertyName"]]
        return generated

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        generated = super().timedelta_schema(schema)
        if "format" in generated:
            generated["format"] = "iso-duration"
        return generated

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Leave the default out of the schema."""
        return self.generate_inner(schema["schema"])

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Write a `Decimal` as a number if its bounds need that, and otherwise as a string."""
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        bounds = {key: bound for key, bound in schema.items() if key in _BOUND_KEYWORDS}
        number: JsonSchemaValue = super().decimal_schema(schema)["anyOf"][0]
        if digits is None and places is None and bounds:
            return number
        # A pattern can enforce the sign, but no other bound.
        only_sign = bounds in ({}, {"ge": 0}, {"gt": 0})
        if places is not None and not only_sign and (digits or places) <= sys.float_info.dig:
            if digits is not None:
                limit = 10 ** (digits - places)
                number["allOf"] = [{"exclusiveMinimum": -limit, "exclusiveMaximum": limit}]
            return {"multipleOf": float(f"1e-{places}")} | number
        splits: Sequence[tuple[int | None, int | None]]  # Digits before and after the point.
        if places is None and digits is not None:
            splits = [(whole, digits - whole) for whole in range(min(digits, 64) + 1)]
        else:
            splits = [(None if digits is None else digits - (places or 0), places)]
        # A string keeps every digit, where a JSON number would pass through a float.
        sign = "" if schema.get("ge", schema.get("gt", -1)) >= 0 else "-?"
        pattern = "|".join(_decimal_pattern(whole, fraction) for whole, fraction in splits)
        return {"type": "string", "pattern": f"^{sign}(?:{pattern})$"}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return _time_schema("date-time", schema.get("tz_constraint"))

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _time_schema("time", schema.get("tz_constraint"))

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        generated = super().dict_schema(schema)
        if "keys_schema" in schema:
            keys = self.generate_inner(schema["keys_schema"])
            with suppress(RuntimeError):  # A recursive type is not defined yet.
                keys = self.resolve_ref_schema(keys)
            if (names := _property_names(keys)) is not None:
                generated["propertyNames"] = names
        return generated


class _DefaultsGenerator(_SchemaGenerator):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        with suppress(ValueError):  # JSON cannot hold it, as with infinity.
            generated = GenerateJsonSchema.default_schema(self, schema)
            if len(json.dumps(generated.get("default"), allow_nan=False)) <= _LONGEST_SHOWN_DEFAULT:
                return generated
        return super().default_schema(schema)


class _MarkingGenerator(_SchemaGenerator):
    """Also names the rules that come after a validator and that the schema does not hold."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = super().generate_inner(schema)
        return _marked(generated, _ineffective_rules(generated))

    def json_schema(self, schema: core_schema.JsonSchema) -> JsonSchemaValue:
        """`Json[...]` is JSON inside a string. To the mask, that is any string."""
        return _marked(super().json_schema(schema), ["contentSchema"])

    def chain_schema(self, schema: core_schema.ChainSchema) -> JsonSchemaValue:
        """A later step checks what a validator returned, which need not be what was written."""
        names = []
        for step in schema["steps"][1:]:
            inner: Any = step
            while inner["type"].startswith("function") and "schema" in inner:
                inner = inner["schema"]
            names += [name for key, name in _RULE_NAMES.items() if key in inner]
        return _marked(super().chain_schema(schema), names)


def _ineffective_rules(schema: JsonSchemaValue) -> list[str]:
    """Name the rules that Pydantic wrote with no JSON Schema keyword, or with another type's."""
    names = [name for key, name in _RULE_NAMES.items() if key in schema and key != "pattern"]
    kinds = [option.get("type") for option in schema.get("anyOf", [schema])]
    if "array" in kinds or "object" in kinds:
        names += [name for name in _LENGTH_KEYWORDS.values() if name in schema]
    if "string" in kinds:  # A `Decimal`.
        names += [name for name in _BOUND_KEYWORDS.values() if name in schema]
    return names


def _marked(schema: JsonSchemaValue, names: list[str]) -> JsonSchemaValue:
    if not names:
        return schema
    return schema | {UNENFORCED: sorted({*schema.get(UNENFORCED, ()), *names})}


def _property_names(keys: JsonSchemaValue) -> JsonSchemaValue | None:
    """Return `propertyNames` for number or boolean keys, which JSON writes in quotes."""
    kind = keys.get("type")
    if kind not in ("boolean", "integer", "number"):
        return None
    values = [True, False] if kind == "boolean" else keys.get("enum")
    integers = few_integers(keys, _MAX_LISTED_KEYS)
    if values is None and integers is not None:
        values = list(integers)
    if values is not None:
        return {"enum": [json.dumps(value) for value in values]}
    least: Any = keys.get("minimum", keys.get("exclusiveMinimum", -1))
    sign = "" if least >= 0 else "-?"
    return {"pattern": f"^{sign}{_decimal_pattern(None, 0 if kind == 'integer' else None)}$"}


def _url_scheme_rule(schema: Mapping[str, Any]) -> JsonSchemaValue:
    if not (allowed := schema.get("allowed_schemes")):
        return {}
    return {"pattern": f"^(?:{'|'.join(map(re.escape, allowed))})://"}


def _decimal_pattern(whole: int | None, fraction: int | None) -> str:
    """Return a pattern with at most so many digits before and after the point. `None` is any."""
    after = "" if fraction == 0 else rf"(?:\.[0-9]{{1,{fraction or ''}}})"
    if whole == 0:  # To Pydantic, a lone `0` has a digit before the point, and `0.5` has none.
        return f"0{after}"
    further_digits = "" if whole is None else whole - 1
    before = f"(?:0|[1-9][0-9]{{0,{further_digits}}})"
    return f"{before}{after}?" if after else before


def _time_schema(name: str, zone: object) -> JsonSchemaValue:
    """Return a time format. The zone is forbidden (`local-`), optional (`iso-`) or needed."""
    if zone == "naive":
        name = f"local-{name}"
    elif zone is None:
        name = f"iso-{name}"
    return {"type": "string", "format": name}
