"""Writes each row with its result, as CSV, TSV or JSON Lines."""

import csv
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from asyncsdk import ConfigError, Result
from asyncsdk.cli.tables import JSON_SUFFIXES, Row
from asyncsdk.schemas.constraint import constraint_for

Write = Callable[[Row], object]

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?")
_OPEN_ENDED = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("allOf", "anyOf", "oneOf", "if", "$ref"),
)


class ResultColumns:
    """A column for each field of the result, or one for all of it, and one for the error."""

    def __init__(self, schema: object, inputs: Sequence[str]) -> None:
        self.is_json = schema is not None and constraint_for(schema).spec.kind == "json"
        self.fields = _fields(schema) if self.is_json else []
        self.names = list(inputs)
        for name in (*(self.fields or ["result"]), "error"):
            while name in self.names:  # An input's cell is never overwritten.
                name = f"result_{name}"
            self.names.append(name)
        self._own = self.names[len(inputs) :]

    def plain(self, result: Result[Any]) -> Any:
        try:
            return to_jsonable_python(result.value, by_alias=True)
        except ValueError:  # Pydantic refuses some valid JSON, such as very deep nesting.
            return json.loads(result.text)

    def beside(self, row: Row, result: Result[Any] | None, error: Exception | None) -> Row:
        value = result and self.plain(result)
        cells = [(value or {}).get(name) for name in self.fields] or [value]
        problem = None if error is None else f"{type(error).__name__}: {error}"
        return row | dict(zip(self._own, [*cells, problem], strict=True))


def _fields(schema: Any) -> list[str]:
    """The keys of an object that has a fixed set of them."""
    if isinstance(schema, Mapping):
        document = schema
    else:
        try:
            document = TypeAdapter(schema).json_schema(mode="serialization")
        except Exception:  # Such as an Outlines term.
            document = json.loads(constraint_for(schema).spec.source)
    root = document
    match str(document.get("$ref")).split("/"):  # A recursive model is only a reference.
        case ["#", "$defs" | "definitions" as section, name] if "properties" not in document:
            root = document.get(section, {}).get(name)
    if not isinstance(root, Mapping) or root.get("type") != "object":
        return []
    if any(root.get(keyword, False) is not False for keyword in _OPEN_ENDED):
        return []
    return list(dict.fromkeys([*root.get("properties", ()), *root.get("required", ())]))


@contextmanager
def writing(path: Path | None, columns: Sequence[str], *, verbatim: bool) -> Iterator[Write]:
    """Without a path, JSON Lines go to standard output as they come."""
    if path is None:
        yield print_json_line
        return
    suffix = path.suffix.lower()
    if suffix not in (*_DELIMITERS, *JSON_SUFFIXES):
        raise ConfigError(f"The output's name must end in .csv, .tsv or .jsonl (got {path}).")
    with _replacing(path) as file:
        if suffix in JSON_SUFFIXES:
            yield lambda row: file.write(_json_line(row))
            return
        writer = csv.writer(file, delimiter=_DELIMITERS[suffix])
        writer.writerow(_cell(name, verbatim) for name in columns)
        yield lambda row: writer.writerow(_cell(row.get(name), verbatim) for name in columns)


def print_json_line(row: Row) -> None:
    print(_json_line(row), end="", flush=True)


def _json_line(row: Row) -> str:
    # Half a surrogate pair can only be written as an escape, and some readers split at U+2028.
    text = json.dumps(row, ensure_ascii=False)
    return (
        re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda it: json.dumps(it[0])[1:-1], text) + "\n"
    )


def _cell(value: object, verbatim: bool) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    if not verbatim and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


@contextmanager
def _replacing(path: Path) -> Iterator[IO[str]]:
    """The rows gather in a file with no name, so even a killed run leaves nothing half written."""
    target = Path(os.path.realpath(path))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise ConfigError(f"{path} cannot be written: it is read-only, or not a file.")
    staged = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with tempfile.TemporaryFile(
            "w+", encoding="utf-8", errors="backslashreplace", newline="", dir=target.parent
        ) as gathered:
            yield gathered
            gathered.seek(0)
            with staged.open("x", encoding="utf-8", newline="") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, staged)
                shutil.copyfileobj(gathered, file)
                file.flush()
                os.fsync(file.fileno())
        staged.replace(target)
    except OSError as error:
        if error.errno is None:  # Not the system's: a request's timeout, for one.
            raise
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            staged.unlink()
