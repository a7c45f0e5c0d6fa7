"""Regular expressions: matches them under a time limit, and restates them for the backends.

The `json` and `grammar` packages use it for the patterns inside schemas and grammars.
"""

from asyncsdk.schemas.regex import charsets
from asyncsdk.schemas.regex.matching import (
    check_unrolled_size,
    compile_pattern,
    pattern_occurs,
    text_with_flags,
    timed_match,
    unrolled_size,
)
from asyncsdk.schemas.regex.restating import Dialect, restate_pattern

__all__ = [
    "Dialect",
    "charsets",
    "check_unrolled_size",
    "compile_pattern",
    "pattern_occurs",
    "restate_pattern",
    "text_with_flags",
    "timed_match",
    "unrolled_size",
]
