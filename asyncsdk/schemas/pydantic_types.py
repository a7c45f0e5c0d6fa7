"""A Pydantic type's JSON Schema, with some of the rules that Pydantic leaves out."""

import re
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


def json_schema_of(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(schema_generator=_Generator)


def uses_backtracking_patterns(schema: object) -> bool:
    """Whether validation runs Python's `re`, which has no time limit and holds the GIL."""
    if isinstance(schema, dict):
        if schema.get("regex_engine") == "python-re":
            return True
        return any(uses_backtracking_patterns(it) for key, it in schema.items() if key != "default")
    if isinstance(schema, list | tuple):
        return any(map(uses_backtracking_patterns, schema))
    return isinstance(schema, re.Pattern)


class _Generator(GenerateJsonSchema):
    # The model never writes a default, so one that is not JSON does no harm.
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        bounded = any(key in schema for key in ("gt", "ge", "lt", "le", "multiple_of"))
        if digits is None and places is None and bounded:
            number: JsonSchemaValue = super().decimal_schema(schema)["anyOf"][0]
            return number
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
        if schema.get("keys_schema", {}).get("type") == "int":
            generated["propertyNames"] = {"pattern": "^-?(?:0|[1-9][0-9]*)$"}
        return generated


def _decimal_pattern(whole: int | None, fraction: int | None) -> str:
    before = "0" if whole == 0 else f"(?:0|[1-9][0-9]{{0,{'' if whole is None else whole - 1}}})"
    return before if fraction == 0 else rf"{before}(?:\.[0-9]{{1,{fraction or ''}}})?"


def _clock(name: str, zone: object) -> JsonSchemaValue:
    """JSON Schema's formats demand a time zone, which Python's types may allow or forbid."""
    prefix = "local-" if zone == "naive" else "iso-" if zone is None else ""
    return {"type": "string", "format": prefix + name}
