"""Writes each row with its result, as CSV, TSV, JSON Lines or a workbook."""

import codecs
import csv
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from pydantic_core import to_jsonable_python

from asyncsdk import ConfigError, Evidence, Result
from asyncsdk.cli.formulas import guarded
from asyncsdk.cli.output_file import OutputFile
from asyncsdk.cli.output_workbook import beyond_limits, write_workbook
from asyncsdk.cli.schemas import fixed_keys, holds_quotes, is_json
from asyncsdk.cli.stamps import ReviewColumns
from asyncsdk.cli.tables import JSON_SUFFIXES, TableRow
from asyncsdk.types.paths import pointer_of

WriteRow = Callable[[TableRow], object]

CLOSED_EARLY = "ClosedEarly"
DELIMITERS = {".csv": ",", ".tsv": "\t"}
WORKBOOK_SUFFIX = ".xlsx"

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
        self.inputs = input_columns
        self.names = list(input_columns)
        self._keys: dict[str, str | None] = {}
        """The field that each column of the answer holds."""
        keys: Sequence[str | None] = self.fields or [None]
        for key in keys:
            name = "result" if key is None else key
            self._keys[self._add(name, partial(_value_cell, key))] = key
            if evidence:
                self._add(f"{name}_probability", partial(_probability_cell, key))
            if evidence and holds_quotes(schema, key):
                self._add(f"{name}_span", partial(_span_cell, key))
        self.answers = list(self._keys)
        self.error = self._free_name("error")
        self.names.append(self.error)
        self.review = ReviewColumns.beside(self.names)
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

    def answer_cells(self, value: Any) -> TableRow:
        return {name: _member(key, value) for name, key in self._keys.items()}

    def least_sure(self, result: Result[Any]) -> str:
        """Return the column of the field that lowers the result's probability most."""

        def probability(name: str) -> float:
            leaves = _evidence_under(self._keys[name], result).values()
            return math.prod(each.probability for each in leaves)

        return min(self.answers, key=probability)

    def _add(self, name: str, cell: Callable[[Result[Any], Any], object]) -> str:
        self.names.append(self._free_name(name))
        self._cells.append(cell)
        return self.names[-1]

    def _free_name(self, name: str) -> str:
        while name in self.names:  # An input's cell is never overwritten.
            name = f"result_{name}"
        return name


def _value_cell(key: str | None, result: Result[Any], value: Any) -> object:
    return _member(key, value)


def _member(key: str | None, value: Any) -> object:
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


def check_output(output: OutputFile, columns: OutputColumns, inputs: Iterable[TableRow]) -> None:
    """Raise if the output's format is unknown, or could not even hold the input."""
    if output.suffix not in (*DELIMITERS, *JSON_SUFFIXES, WORKBOOK_SUFFIX):
        endings = ".xlsx, .csv, .tsv or .jsonl"
        raise ConfigError(f"The output's name must end in {endings} (got {output.path}).")
    names = [*columns.names, *columns.review]
    if output.suffix == WORKBOOK_SUFFIX and (limit := beyond_limits(names, inputs)):
        raise ConfigError(f"{output.path} cannot be written: {limit}. Write .csv or .jsonl.")


@contextmanager
def open_output(
    output: OutputFile | None, names: Sequence[str], review: ReviewColumns, *, verbatim: bool
) -> Iterator[WriteRow]:
    """Yield a function that writes one row. With no file, it prints JSON Lines at once."""
    if output is None:
        yield print_json_line
        return
    with output.replacing() as file:
        if output.suffix in JSON_SUFFIXES:
            yield lambda row: file.write(_json_line(row).encode())
        elif output.suffix in DELIMITERS:
            with _delimited(file, output, verbatim=verbatim) as write_cells:
                write_cells(names)
                yield lambda row: write_cells(map(row.get, names))
        else:
            rows: list[TableRow] = []
            yield rows.append
            if limit := beyond_limits(names, rows):
                aside = output.new_neighbour().with_suffix(".jsonl")
                aside.write_text("".join(map(_json_line, rows)), encoding="utf-8")
                raise ConfigError(
                    f"{output.path} cannot be written: {limit}. This run's rows are in {aside}."
                )
            write_workbook(file, names, rows, review)


@contextmanager
def _delimited(
    file: IO[bytes], output: OutputFile, *, verbatim: bool
) -> Iterator[Callable[[Iterable[object]], object]]:
    """Excel needs a byte-order mark to read UTF-8. Plain ASCII needs none, and so gets none."""
    with tempfile.TemporaryFile(
        "w+", encoding="utf-8", errors="backslashreplace", newline="", dir=output.path.parent
    ) as text:
        writer = csv.writer(text, delimiter=DELIMITERS[output.suffix])
        yield lambda cells: writer.writerow(_csv_cell(cell, verbatim) for cell in cells)
        text.seek(0)
        if not verbatim and not all(line.isascii() for line in text):
            file.write(codecs.BOM_UTF8)
        text.seek(0)
        file.writelines(line.encode() for line in text)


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
