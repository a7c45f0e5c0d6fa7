"""Puts a time limit on the patterns that Pydantic would give to Python's `re`."""

import re
from typing import Any

from pydantic_core import PydanticKnownError, core_schema

from asyncsdk.schemas.regex import pattern_occurs, source_with_flags
from asyncsdk.schemas.validate.core_schemas import CoreSchema, walk


def uses_python_re(schema: CoreSchema, config: Any = None) -> bool:
    """Whether validation runs Python's `re`, which has no time limit and holds the GIL."""
    return any(
        isinstance(part.get("pattern"), re.Pattern) or part.get("regex_engine") == "python-re"
        for part in walk([schema, config])
    )


def with_timed_pattern(part: CoreSchema, config: Any) -> CoreSchema:
    """Replace a string schema that uses Python's `re`. Return any other part as it is."""
    if part.get("type") == "str" and (pattern := part.get("pattern")) is not None:
        if isinstance(pattern, re.Pattern):
            return _timed_string_schema(part, source_with_flags(pattern), pattern.pattern)
        if part.get("regex_engine", (config or {}).get("regex_engine")) == "python-re":
            return _timed_string_schema(part, pattern, pattern)
    return part


def _timed_string_schema(schema: CoreSchema, source: str, shown: str) -> CoreSchema:
    """Rebuild a string schema to match `source` under a time limit. Errors quote `shown`."""

    def match(text: str) -> str:
        if not pattern_occurs(source, text):
            raise PydanticKnownError("string_pattern_mismatch", {"pattern": shown})
        return text

    # Pydantic matches after it strips and measures a string, but before it changes the case.
    last: Any = {key: value for key, value in schema.items() if key not in ("pattern", "ref")}
    first = last | {"to_lower": False, "to_upper": False}
    steps = [first, core_schema.no_info_plain_validator_function(match), last]
    return core_schema.chain_schema(steps, ref=schema.get("ref"))
