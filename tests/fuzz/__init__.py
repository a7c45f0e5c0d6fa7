"""Fuzz targets for the SDK's own parsers.

Each module has `check(data)`, `SEEDS` to start from, and `WORDS` for the fuzzer to splice in.
"""

TARGETS = (
    "pattern",
    "grammar",
    "gbnf",
    "schema",
    "writable",
    "partial",
    "table",
    "template",
    "checkpoint",
)
