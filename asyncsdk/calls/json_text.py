"""Finds where each key and value stands in JSON text, which may be unfinished."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from asyncsdk.types.paths import Path

_TOKEN = re.compile(
    r'"(?:[^"\\]++|\\.?)*+(?:"(\s*:)?|\Z)|\[\s*\]|\{\s*\}|[\[\]{},]|[^\s\[\]{},]+', re.DOTALL
)


class Mark(NamedTuple):
    kind: Literal["key", "leaf", "open", "close"]
    """A leaf is a scalar, an empty list or an empty object. Other brackets open and close."""
    path: Path
    """That of the value which it names, is, opens or closes."""
    start: int
    end: int


def marks_in(text: str) -> Iterator[Mark]:
    path: list[str | int] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if match[1]:
            path[-1] = json.loads(token[: -len(match[1])])
            yield Mark("key", tuple(path), *match.span())
        elif token in ("[", "{"):
            yield Mark("open", tuple(path), *match.span())
            path.append(0 if token == "[" else "")
        elif token in ("]", "}"):
            path.pop()
            yield Mark("close", tuple(path), *match.span())
        elif token != ",":
            yield Mark("leaf", tuple(path), *match.span())
        elif isinstance(index := path[-1], int):
            path[-1] = index + 1
