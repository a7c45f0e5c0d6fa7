"""Limits on constraints, set well above real use, so that an absurd one is refused quickly."""

from asyncsdk.errors import SchemaError

SCHEMA_CHARACTERS = 1_000_000
SCHEMA_DEPTH = 100
SIZES = {"Length": 100_000, "Items": 10_000, "Properties": 10_000}
"""Backends count by unrolling. A larger minimum is refused, and a maximum left to validation."""
CHOICES = 10_000
PATTERN_CHARACTERS = 500_000
PATTERN_EXPANSION = 1_000_000
GRAMMAR_CHARACTERS = 200_000

MATCH_SECONDS = 1.0
PARSE_SECONDS = 20.0


def check(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise SchemaError(f"The {what} is too large: {size:,} {unit}; the limit is {limit:,}.")


def check_depth(schema: object) -> None:
    """Refuse deep nesting, and with it a dict that contains itself, without recursing."""
    level = [schema]
    for _ in range(SCHEMA_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return
        level = [
            child
            for item in containers.values()
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise SchemaError(f"The schema is nested too deeply: the limit is {SCHEMA_DEPTH} levels.")
