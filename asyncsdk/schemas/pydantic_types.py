"""A Pydantic type's JSON Schema, with some of the rules that Pydantic leaves out."""

import json
import math
import re
import sys
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from asyncsdk.schemas import budget, patterns
from asyncsdk.schemas.shapes import Shape

_BOUNDS = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
_MOST_LISTED_KEYS = 200


def json_schema_of(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(schema_generator=_Generator)


class _Generator(GenerateJsonSchema):
    # The model never writes a default, so one that is not JSON does no harm.
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        budget.spend()
        # On a union, or after a validator, Pydantic writes a bound under its own name.
        generated = super().generate_inner(schema)
        for name in generated.keys() & _BOUNDS.keys():
            if type(generated[name]) in (int, float) and math.isfinite(generated[name]):
                generated[_BOUNDS[name]] = generated.pop(name)
        return generated

    def generator_schema(self, schema: core_schema.GeneratorSchema) -> JsonSchemaValue:
        raise TypeError("Pydantic validates an Iterable only as it is read. Use a list.")

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        generated = super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern):
            generated["pattern"] = patterns.source_of(pattern)
        return generated

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        return super().url_schema(schema) | _schemes(schema.get("allowed_schemes"))

    def multi_host_url_schema(self, schema: core_schema.MultiHostUrlSchema) -> JsonSchemaValue:
        return super().multi_host_url_schema(schema) | _schemes(schema.get("allowed_schemes"))

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        generated = super().tagged_union_schema(schema)
        if "discriminator" in generated:  # The tag is needed even where it has a default.
            generated["required"] = [generated["discriminator"]["propertyName"]]
        return generated

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        generated = super().timedelta_schema(schema)
        return generated | ({"format": "iso-duration"} if "format" in generated else {})

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        bounds = {key: it for key, it in schema.items() if key in _BOUNDS}
        number: JsonSchemaValue = super().decimal_schema(schema)["anyOf"][0]
        if digits is None and places is None and bounds:
            return number
        # A pattern can hold a sign, but no other bound.
        only_sign = bounds in ({}, {"ge": 0}, {"gt": 0})
        if places is not None and not only_sign and (digits or places) <= sys.float_info.dig:
            if digits is not None:
                limit = 10 ** (digits - places)
                number["allOf"] = [{"exclusiveMinimum": -limit, "exclusiveMaximum": limit}]
            return {"multipleOf": float(f"1e-{places}")} | number
        if places is None and digits is not None:
            splits = [(whole, digits - whole) for whole in range(min(digits, 64) + 1)]
        else:
            splits = [(None if digits is None else digits - (places or 0), places)]  # type: ignore[list-item]
        # A string keeps every digit, where a JSON number would pass through a float.
        sign = "" if schema.get("ge", schema.get("gt", -1)) >= 0 else "-?"
        pattern = "|".join(_decimal_pattern(whole, fraction) for whole, fraction in splits)
        return {"type": "string", "pattern": f"^{sign}(?:{pattern})$"}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return _clock("date-time", schema.get("tz_constraint"))

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _clock("time", schema.get("tz_constraint"))

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        generated = super().dict_schema(schema)
        if "keys_schema" in schema:
            keys = self.generate_inner(schema["keys_schema"])
            with suppress(RuntimeError):  # A recursive type is not defined yet.
                keys = self.resolve_ref_schema(keys)
            if (names := _as_names(keys)) is not None:
                generated["propertyNames"] = names
        return generated


def _as_names(keys: JsonSchemaValue) -> JsonSchemaValue | None:
    """JSON's keys are strings, so a key of another type is written in quotes."""
    kind = keys.get("type")
    if kind not in ("boolean", "integer", "number"):
        return None
    values = [True, False] if kind == "boolean" else keys.get("enum")
    integers = Shape("#", kind, bounds=keys).integers()
    if values is None and integers is not None and not integers[_MOST_LISTED_KEYS:]:
        values = list(integers)
    if values is not None:
        return {"enum": [json.dumps(value) for value in values]}
    least: Any = keys.get("minimum", keys.get("exclusiveMinimum", -1))
    sign = "" if least >= 0 else "-?"
    return {"pattern": f"^{sign}{_decimal_pattern(None, 0 if kind == 'integer' else None)}$"}


def _schemes(allowed: list[str] | None) -> JsonSchemaValue:
    return {"pattern": f"^(?:{'|'.join(map(re.escape, allowed))})://"} if allowed else {}


def _decimal_pattern(whole: int | None, fraction: int | None) -> str:
    before = "0" if whole == 0 else f"(?:0|[1-9][0-9]{{0,{'' if whole is None else whole - 1}}})"
    after = "" if fraction == 0 else rf"(?:\.[0-9]{{1,{fraction or ''}}})"
    # To Pydantic, a lone `0` has a digit before the point, and `0.5` has none.
    return before + after + ("?" if after and whole != 0 else "")


def _clock(name: str, zone: object) -> JsonSchemaValue:
    """JSON Schema's formats demand a time zone, which Python's types may allow or forbid."""
    prefix = "local-" if zone == "naive" else "iso-" if zone is None else ""
    return {"type": "string", "format": prefix + name}
