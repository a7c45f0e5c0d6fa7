"""Matches the names in a template to a file's columns."""

import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches

from asyncsdk import ConfigError


def loosely(name: str) -> str:
    """`File Name`, `fileName` and `file_name` all come out the same."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def matches(name: str, columns: Sequence[str]) -> list[str]:
    return [name] if name in columns else [it for it in columns if loosely(it) == loosely(name)]


def find_column(name: str, columns: Sequence[str], file: str) -> str:
    found = matches(name, columns)
    if len(found) > 1:
        raise ConfigError(f"{name!r} could be {' or '.join(map(repr, found))} in {file}.")
    if not found:
        nearest = get_close_matches(name, columns, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        listed = ", ".join(f"{it!r:.60}" for it in columns[:40])
        raise ConfigError(
            f"{file} has no column {name!r}.{hint} Its columns are {listed}. "
            "(If those are not its header, see --header-line and --delimiter.)"
        )
    return found[0]
