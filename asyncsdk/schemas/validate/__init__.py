"""Final validation: turns a finished output into its value, or raises `InvalidOutputError`.

It checks the caller's original constraint, and does not depend on any backend.
"""

from asyncsdk.schemas.validate.core_schemas import (
    CoreSchema,
    alias_keys,
    named_fields,
    root_config,
    union_choices,
    walk,
)
from asyncsdk.schemas.validate.earley import Recogniser
from asyncsdk.schemas.validate.outputs import (
    error_at,
    parse_choice,
    parse_grammar,
    parse_json,
    parse_regex,
    parse_typed,
    with_distinct_keys,
)
from asyncsdk.schemas.validate.patterns import uses_python_re
from asyncsdk.schemas.validate.quotes import check_quotes
from asyncsdk.schemas.validate.typed import TypeValidator

__all__ = [
    "CoreSchema",
    "Recogniser",
    "TypeValidator",
    "alias_keys",
    "check_quotes",
    "error_at",
    "named_fields",
    "parse_choice",
    "parse_grammar",
    "parse_json",
    "parse_regex",
    "parse_typed",
    "root_config",
    "union_choices",
    "uses_python_re",
    "walk",
    "with_distinct_keys",
]
