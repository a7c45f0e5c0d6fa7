"""Matches the names in a template to a file's columns."""

import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from asyncsdk import ConfigError


def normalise(name: str) -> str:
    """Drop case, spaces and punctuation, so that `File Name` and `file_name` are equal."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def find_column(name: str, columns: Sequence[str], file: str) -> str:
    """Return the column with exactly this name, or else the only one with its normalised name."""
    if name in columns:
        return name
    found = [column for column in columns if normalise(column) == normalise(name)]
    if len(found) > 1:
        raise ConfigError(f"{name!r} could be {' or '.join(map(repr, found))} in {file}.")
    if not found:
        nearest = get_close_matches(name, columns, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        listed = ", ".join(f"{column!r:.60}" for column in columns[:40])
        raise ConfigError(
            f"{file} has no column {name!r}.{hint} Its columns are {listed}. "
            "(If those are not its header, see --header-line and --delimiter.)"
        )
    return found[0]


def cell_of(row: Mapping[str, Any], column: str) -> Any:
    """Return a row's cell, or `None`. Each line of JSON may spell a key in its own way."""
    if column in row:
        return row[column]
    return next((cell for key, cell in row.items() if normalise(key) == normalise(column)), None)
