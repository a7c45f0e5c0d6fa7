"""Validates JSON against Pydantic's compiled form of a type, mending two of its habits."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pydantic_core import PydanticKnownError, SchemaValidator, core_schema

from asyncsdk.schemas import patterns

Schema = Mapping[str, Any]
Validate = Callable[[str], Any]

_DATA = ("default", "metadata", "serialization", "expected", "custom_error_context")


def validator_of(schema: Schema, config: Any = None, ready: Any = None) -> Validate:
    """`ready` is a validator of this schema, to be used if it will do."""
    if uses_backtracking_patterns(schema, config):
        schema = _time_limited(schema, config, {})
        try:
            # Otherwise each model in the schema is given the validator that its class has.
            ready = SchemaValidator(schema, config, _use_prebuilt=False)
        except TypeError:  # Pydantic 2.12 cannot be told so.
            ready = None
    validate: Callable[..., Any] = (ready or SchemaValidator(schema, config)).validate_json
    # The JSON Schema shows a field with an `AliasPath` under its name, so the model writes that.
    by_name = any(map(_has_only_paths, _parts(schema, set())))
    return partial(validate, by_name=True) if by_name else validate


def root_config(schema: Schema) -> Any:
    """The outermost model's settings, which also hold for the type aliases that it uses."""
    definitions = {it["ref"]: it for it in schema.get("definitions", ())}
    while "config" not in schema and ("schema" in schema or "schema_ref" in schema):
        if not schema["type"].startswith(("definition", "function")):
            break
        schema = schema.get("schema") or definitions.pop(schema["schema_ref"], {})
    return schema.get("config")


def uses_backtracking_patterns(schema: Schema, config: Any = None) -> bool:
    """Whether validation runs Python's `re`, which has no time limit and holds the GIL."""
    return any(
        isinstance(it.get("pattern"), re.Pattern) or it.get("regex_engine") == "python-re"
        for it in _parts([schema, config], set())
    )


def _has_only_paths(field: Schema) -> bool:
    alias = field.get("validation_alias")
    return isinstance(alias, list) and not any(type(it) is list and len(it) == 1 for it in alias)


def _is_data(part: Schema, key: object) -> bool:
    """A table of fields may have any keys, but its `type` is never a string."""
    return key in _DATA and isinstance(part.get("type"), str)


def _parts(part: object, seen: set[int]) -> Iterator[Schema]:
    if isinstance(part, dict) and id(part) not in seen:
        seen.add(id(part))
        yield part
        part = [it for key, it in part.items() if not _is_data(part, key)]
    for it in part if isinstance(part, list | tuple) else ():
        yield from _parts(it, seen)


def _time_limited(part: Any, config: Any, copies: dict[int, Any]) -> Any:
    """A copy in which our own matcher has taken over from `re`."""
    if type(part) in (list, tuple):
        return type(part)(_time_limited(it, config, copies) for it in part)
    if not isinstance(part, dict):
        return part
    if part.get("type") == "str" and (pattern := part.get("pattern")) is not None:
        if isinstance(pattern, re.Pattern):
            return _matched_by_us(part, patterns.source_of(pattern), pattern.pattern)
        if part.get("regex_engine", (config or {}).get("regex_engine")) == "python-re":
            return _matched_by_us(part, pattern, pattern)
    if id(part) not in copies:
        config = part.get("config", config) if isinstance(part.get("type"), str) else config
        copies[id(part)] = {
            key: it if _is_data(part, key) else _time_limited(it, config, copies)
            for key, it in part.items()
        }
    return copies[id(part)]


def _matched_by_us(schema: Schema, source: str, shown: str) -> object:
    def match(text: str) -> str:
        if not patterns.search(source, text):
            raise PydanticKnownError("string_pattern_mismatch", {"pattern": shown})
        return text

    # Pydantic matches after it strips and measures a string, but before it changes the case.
    last: Any = {key: it for key, it in schema.items() if key not in ("pattern", "ref")}
    first = last | {"to_lower": False, "to_upper": False}
    steps = [first, core_schema.no_info_plain_validator_function(match), last]
    return core_schema.chain_schema(steps, ref=schema.get("ref"))
