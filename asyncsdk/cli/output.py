"""Writes each row with its result, as CSV, TSV or JSON Lines."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from asyncsdk import ConfigError, Evidence, Result
from asyncsdk.cli.formulas import guarded
from asyncsdk.cli.output_file import OutputFile
from asyncsdk.cli.schemas import fixed_keys, holds_quotes, is_json
from asyncsdk.cli.tables import JSON_SUFFIXES, TableRow
from asyncsdk.types.paths import pointer_of

WriteRow = Callable[[TableRow], object]

CLOSED_EARLY = "ClosedEarly"

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
# Half a surrogate pair can only be written as an escape. Some readers split lines at the others.
_ESCAPED_IN_JSON = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


class OutputColumns:
    """The input's columns, then one for each field of the result or for all of it, then `error`.

    With `evidence`, each field is followed by its probability and, if it holds quotes, its span.
    """

    def __init__(
        self, schema: object, input_columns: Sequence[str], *, evidence: bool | None = None
    ) -> None:
        self.is_json = is_json(schema)
        self.fields = fixed_keys(schema)
        self._cells: list[Callable[[Result[Any], Any], object]] = []
        self.names = list(input_columns)
        keys: Sequence[str | None] = self.fields or [None]
        for key in keys:
            name = "result" if key is None else key
            self._add(name, partial(_value_cell, key))
            if evidence:
                self._add(f"{name}_probability", partial(_probability_cell, key))
            if evidence and holds_quotes(schema, key):
                self._add(f"{name}_span", partial(_span_cell, key))
        self.names.append(self._free_name("error"))
        self._added_names = self.names[len(input_columns) :]

    def output_row(
        self, row: TableRow, result: Result[Any] | None, error: Exception | None
    ) -> TableRow:
        value = result and json_value(result)
        cells = [result and cell(result, value) for cell in self._cells]
        error_cell = None if error is None else f"{type(error).__name__}: {error}"
        if result and result.closed_early:
            error_cell = f"{CLOSED_EARLY}: the answer was ended to fit in max_tokens."
        return row | dict(zip(self._added_names, [*cells, error_cell], strict=True))

    def _add(self, name: str, cell: Callable[[Result[Any], Any], object]) -> None:
        self.names.append(self._free_name(name))
        self._cells.append(cell)

    def _free_name(self, name: str) -> str:
        while name in self.names:  # An input's cell is never overwritten.
            name = f"result_{name}"
        return name


def _value_cell(key: str | None, result: Result[Any], value: Any) -> object:
    return value if key is None else (value or {}).get(key)


def _probability_cell(key: str | None, result: Result[Any], value: Any) -> float | None:
    """A field that holds a list or an object is as sure as its least sure leaf."""
    return min((each.probability for each in _evidence_under(key, result).values()), default=None)


def _span_cell(key: str | None, result: Result[Any], value: Any) -> object:
    """Return a quote's span or, for a list or an object, each span under its pointer."""
    evidence = _evidence_under(key, result).items()
    spans = {pointer: list(each.span) for pointer, each in evidence if each.span}
    return spans.get("") or spans or None


def _evidence_under(key: str | None, result: Result[Any]) -> dict[str, Evidence]:
    start = "" if key is None else pointer_of((key,))
    return {
        pointer.removeprefix(start): evidence
        for pointer, evidence in result.evidence.items()
        if f"{pointer}/".startswith(f"{start}/")
    }


def json_value(result: Result[Any]) -> Any:
    """A result's value as plain data, with the keys that the model wrote."""
    try:
        return to_jsonable_python(result.value, by_alias=True)
    except ValueError:  # Pydantic refuses some valid JSON, such as very deep nesting.
        return json.loads(result.text)


@contextmanager
def open_output(
    output: OutputFile | None, columns: Sequence[str], *, verbatim: bool
) -> Iterator[WriteRow]:
    """Yield a function that writes one row. With no file, it prints JSON Lines at once."""
    if output is None:
        yield print_json_line
        return
    path = output.path
    suffix = path.suffix.lower()
    if suffix not in (*_DELIMITERS, *JSON_SUFFIXES):
        raise ConfigError(f"The output's name must end in .csv, .tsv or .jsonl (got {path}).")
    with output.replacing() as file:
        if suffix in JSON_SUFFIXES:
            yield lambda row: file.write(_json_line(row))
            return
        writer = csv.writer(file, delimiter=_DELIMITERS[suffix])
        writer.writerow(_csv_cell(name, verbatim) for name in columns)
        yield lambda row: writer.writerow(_csv_cell(row.get(name), verbatim) for name in columns)


def print_json_line(row: TableRow) -> None:
    print(_json_line(row), end="", flush=True)


def _json_line(row: TableRow) -> str:
    text = json.dumps(row, ensure_ascii=False)
    return _ESCAPED_IN_JSON.sub(lambda match: json.dumps(match[0])[1:-1], text) + "\n"


def _csv_cell(value: object, verbatim: bool) -> str:
    """Format a CSV cell. Text that a spreadsheet would run as a formula gets `'` in front."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return value if verbatim else guarded(value)
