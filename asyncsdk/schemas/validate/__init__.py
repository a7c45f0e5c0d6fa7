"""Final validation: turns a finished output into its value, or raises `InvalidOutputError`.

It checks the caller's original constraint, and does not depend on any backend. Each module imports
only those below it.

- `outputs`: one function for each kind of constraint, and every error that they raise.
- `grammars`: checks a text against a grammar.
- `python_types`: builds Pydantic's validator for a type, and mends what that would get wrong.
- `unions`: keeps unions within unions from taking exponential time.
- `core_schemas`: searches and rewrites Pydantic's compiled form of a type.
"""

from asyncsdk.schemas.validate.core_schemas import CoreSchema, root_config, walk
from asyncsdk.schemas.validate.grammars import Recogniser
from asyncsdk.schemas.validate.outputs import (
    check_quotes,
    error_at,
    parse_choice,
    parse_grammar,
    parse_json,
    parse_regex,
    parse_typed,
    with_distinct_keys,
)
from asyncsdk.schemas.validate.python_types import TypeValidator, uses_python_re

__all__ = [
    "CoreSchema",
    "Recogniser",
    "TypeValidator",
    "check_quotes",
    "error_at",
    "parse_choice",
    "parse_grammar",
    "parse_json",
    "parse_regex",
    "parse_typed",
    "root_config",
    "uses_python_re",
    "walk",
    "with_distinct_keys",
]
