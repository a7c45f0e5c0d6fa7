"""Limits on constraints, set well above real use, so that an absurd one is refused quickly."""

from collections.abc import Collection, Mapping
from typing import get_args

from asyncsdk.errors import SchemaError

SCHEMA_CHARACTERS = 1_000_000
SCHEMA_DEPTH = 100
SCHEMA_VISITS = 1_000_000
"""How many subschemas may apply to one value. Each path to a subschema counts separately."""
SIZES = {"Length": 100_000, "Items": 10_000, "Properties": 10_000}
"""Limits on `minLength`, `maxItems` and the like, which backends enforce by unrolling.

A larger minimum is refused. A larger maximum is left to validation.
"""
LABELS = 2_000
CHOICES = 10_000
PATTERN_CHARACTERS = 500_000
PATTERN_EXPANSION = 1_000_000
"""The parts of a pattern, once its repeats are written out."""
GRAMMAR_CHARACTERS = 200_000
GRAMMAR_EXPANSION = 1_000_000
"""The symbols of a grammar, once its shorthand is written out."""
UNION_STEPS = 50_000
UNION_STEPS_PER_VALUE = 50
"""How often Pydantic may check a value of one output, where a type has unions within unions.

Each value in the output adds `UNION_STEPS_PER_VALUE` to `UNION_STEPS`.
"""
SENTENCE_CHARACTERS = 100_000
"""The shortest text of a grammar's rule. A rule that needs more is never offered to the model."""
REWRITE_STEPS = 250_000
"""The visits to subschemas, and matches of patterns, while a JSON Schema's rules are combined."""
REWRITTEN_CHARACTERS = 100_000_000
"""All the text that is produced while one constraint is rewritten."""

REWRITE_SECONDS = 60.0
MATCH_SECONDS = 1.0
"""For one match of one pattern."""
VALIDATION_SECONDS = 20.0
"""For the validation of one output."""

_TYPE_CHARACTERS = 16  # About the least that a generic type adds to a JSON Schema.


def check(what: str, size: int, limit: int, unit: str) -> None:
    """Raise `SchemaError` if `size` is over `limit`."""
    if size > limit:
        raise SchemaError(f"The {what} is too large: over the limit of {limit:,} {unit}.")


def check_encodable(what: str, text: str) -> None:
    """Raise `SchemaError` if the text holds a lone surrogate, which UTF-8 cannot encode."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        nearby = text[max(error.start - 20, 0) : error.start + 20]
        raise SchemaError(
            f"The {what} holds the lone surrogate U+{ord(text[error.start]):04X}, which is not a "
            f"character and cannot be written: {nearby!r}."
        ) from None


def check_schema(schema: object) -> None:
    """Refuse a dict or type that is too large or deep for `repr`, `hash` and `json.dumps`."""
    check("schema", minimum_length(schema, SCHEMA_CHARACTERS), SCHEMA_CHARACTERS, "characters")


def minimum_length(schema: object, limit: int) -> int:
    """Return a lower bound on the schema's length as text, and check its depth and strings.

    Counting stops past `limit`, since shared parts can make the length exponential.
    """
    size = 0
    pending: list[tuple[Collection[object], int]] = [((schema,), 0)]
    while pending:
        items, depth = pending.pop()
        size += len(items)
        for item in items:
            if size > limit:
                return size
            if isinstance(item, str):
                size += len(item)
                if size <= limit:
                    check_encodable("schema", item)
                continue
            if isinstance(item, Mapping):
                pending += [(item.keys(), depth + 1), (item.values(), depth + 1)]
            elif isinstance(item, list | tuple):
                pending.append((item, depth + 1))
            elif isinstance(item, int | float | None):
                continue
            elif arguments := get_args(item):
                size += _TYPE_CHARACTERS
                pending.append((arguments, depth + 1))
            else:
                continue
            if depth >= SCHEMA_DEPTH:
                message = f"The schema is nested too deeply: the limit is {SCHEMA_DEPTH} levels."
                raise SchemaError(message)
    return size
