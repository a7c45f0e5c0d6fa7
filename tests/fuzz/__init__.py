"""Fuzz targets for the SDK's own parsers. Each module has `check(data)` and its `SEEDS`."""

TARGETS = ("pattern", "grammar", "gbnf", "schema", "partial", "table", "template", "checkpoint")
