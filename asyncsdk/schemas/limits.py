"""Limits on constraints, set well above real use, so that an absurd one is refused quickly."""

from collections.abc import Collection, Mapping
from typing import get_args

from asyncsdk.errors import SchemaError

SCHEMA_CHARACTERS = 1_000_000
SCHEMA_DEPTH = 100
SCHEMA_VISITS = 1_000_000
"""How many subschemas one value may have to meet, counting each way to reach one."""
SIZES = {"Length": 100_000, "Items": 10_000, "Properties": 10_000}
"""Backends count by unrolling. A larger minimum is refused, and a maximum left to validation."""
CHOICES = 10_000
PATTERN_CHARACTERS = 500_000
PATTERN_EXPANSION = 1_000_000
GRAMMAR_CHARACTERS = 200_000
GRAMMAR_EXPANSION = 1_000_000
REWRITTEN_CHARACTERS = 100_000_000

REWRITE_SECONDS = 60.0
MATCH_SECONDS = 1.0
VALIDATION_SECONDS = 20.0

_TYPE_CHARACTERS = 16  # About the least that a generic type adds to a JSON Schema.


def check(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise SchemaError(f"The {what} is too large: over the limit of {limit:,} {unit}.")


def check_schema(schema: object) -> None:
    """Refuse a dict or type that `repr`, `hash` and `json.dumps` could not get through."""
    check("schema", least_size(schema, SCHEMA_CHARACTERS), SCHEMA_CHARACTERS, "characters")


def least_size(schema: object, most: int) -> int:
    """At least how long it is as text. Counting stops past `most`, as parts may be shared."""
    size = 0
    pending: list[tuple[Collection[object], int]] = [((schema,), 0)]
    while pending:
        items, depth = pending.pop()
        size += len(items)
        for item in items:
            if size > most:
                return size
            if isinstance(item, str):
                size += len(item)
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
