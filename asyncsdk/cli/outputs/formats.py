"""Writes rows as JSON Lines, CSV, TSV, or a workbook that is pleasant to review."""

import codecs
import csv
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import IO, Any

from asyncsdk import ConfigError
from asyncsdk.cli.outputs.columns import OutputColumns, ReviewColumns
from asyncsdk.cli.outputs.file import OutputFile
from asyncsdk.cli.tables.delimited import guarded
from asyncsdk.cli.tables.table import TableRow, cell_text
from asyncsdk.cli.tables.workbooks import TypedCell

WriteRow = Callable[[TableRow], object]

SHEET = "Answers"

# Half a surrogate pair can only be written as an escape. Some readers split lines at the others.
_ESCAPED_IN_JSON = re.compile("[\x85\u2028\u2029\ud800-\udfff]")
_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_575, 16_384, 32_767
_EXACT_BELOW = 10**15  # Excel keeps 15 digits.
_NARROWEST, _WIDEST = 10, 60
_NUMBER_FORMATS = {
    str: "@",  # What a person types there stays text too.
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def check_output(output: OutputFile, columns: OutputColumns, inputs: Iterable[TableRow]) -> None:
    """Raise if the output's format is unknown, or could not even hold the input."""
    if not (output.delimiter or output.is_json or output.is_workbook):
        endings = ".xlsx, .csv, .tsv or .jsonl"
        raise ConfigError(f"The output's name must end in {endings} (got {output.path}).")
    names = [*columns.names, *columns.review]
    if output.is_workbook and (limit := _beyond_limits(names, inputs)):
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
        if output.is_json:
            yield lambda row: file.write(_json_line(row).encode())
        elif output.delimiter:
            with _delimited(
                file, output.delimiter, output.path.parent, verbatim=verbatim
            ) as write_cells:
                write_cells(names)
                yield lambda row: write_cells(map(row.get, names))
        else:
            rows: list[TableRow] = []
            yield rows.append
            if limit := _beyond_limits(names, rows):
                aside = output.new_neighbour().with_suffix(".jsonl")
                aside.write_text("".join(map(_json_line, rows)), encoding="utf-8")
                raise ConfigError(
                    f"{output.path} cannot be written: {limit}. This run's rows are in {aside}."
                )
            _write_workbook(file, names, rows, review)


def print_json_line(row: TableRow) -> None:
    print(_json_line(row), end="", flush=True)


def _json_line(row: TableRow) -> str:
    text = json.dumps(row, ensure_ascii=False)
    return _ESCAPED_IN_JSON.sub(lambda match: json.dumps(match[0])[1:-1], text) + "\n"


@contextmanager
def _delimited(
    file: IO[bytes], delimiter: str, folder: Path, *, verbatim: bool
) -> Iterator[Callable[[Iterable[object]], object]]:
    """Excel needs a byte-order mark to read UTF-8. Plain ASCII needs none, and so gets none."""
    with tempfile.TemporaryFile(
        "w+", encoding="utf-8", errors="backslashreplace", newline="", dir=folder
    ) as text:
        writer = csv.writer(text, delimiter=delimiter)
        yield lambda cells: writer.writerow(_csv_cell(cell, verbatim) for cell in cells)
        text.seek(0)
        if not verbatim and not all(line.isascii() for line in text):
            file.write(codecs.BOM_UTF8)
        text.seek(0)
        file.writelines(line.encode() for line in text)


def _csv_cell(value: object, verbatim: bool) -> str:
    if isinstance(value, str) and not verbatim:
        return guarded(value)
    return cell_text(value)


def _beyond_limits(columns: Sequence[str], rows: Iterable[TableRow]) -> str | None:
    """Say why Excel could not hold the rows, if it could not."""
    if len(columns) > _MAX_COLUMNS:
        return f"a sheet holds {_MAX_COLUMNS:,} columns, and there are {len(columns):,}"
    for number, row in enumerate(rows, 1):
        if number > _MAX_ROWS:
            return f"a sheet holds only {_MAX_ROWS:,} rows below its header"
        for name, cell in row.items():
            if (size := len(str(_typed(cell)).encode("utf-16-le")) // 2) > _MAX_CHARACTERS:
                where = f"row {number:,} has {size:,} in the column {name!r:.60}"
                return f"a cell holds {_MAX_CHARACTERS:,} characters, and {where}"
    return None


def _write_workbook(
    file: IO[bytes], columns: Sequence[str], rows: Sequence[TableRow], review: ReviewColumns
) -> None:
    from xlsxwriter import Workbook

    # In memory, since its own temporary files would leave the answers in a shared folder.
    with Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet(SHEET)
        wrapped = {"valign": "top", "text_wrap": True}
        formats = {
            kind: book.add_format({**wrapped, "num_format": _NUMBER_FORMATS.get(kind, "General")})
            for kind in (*_NUMBER_FORMATS, object)
        }
        header = book.add_format({"bold": True, "bottom": 1, "bg_color": "#EEEEEE"})
        for column, name in enumerate(columns):
            _write_cell(sheet, 0, column, _typed(name), header)
            values = [_typed(row.get(name)) for row in rows]
            for number, value in enumerate(values, 1):
                if value != "":
                    _write_cell(
                        sheet, number, column, value, formats.get(type(value), formats[object])
                    )
            longest = max(len(name) + 2, *(len(str(value)) for value in values), _NARROWEST)
            is_text = all(isinstance(value, str) for value in values)
            width = min(longest + 2, _WIDEST)
            style = formats[str if is_text else object]
            if name == review.stamp:  # Unwrapped, or it would make its row taller.
                sheet.write_column(1, column, values, book.add_format())
            sheet.set_column(column, column, width, style, {"hidden": name == review.stamp})
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(rows), len(columns) - 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        if rows:
            _highlight(book, sheet, columns.index(review.review), (len(rows), len(columns) - 1))


def _highlight(book: Any, sheet: Any, review: int, last: tuple[int, int]) -> None:
    """Colour each row that needs reading, and its least sure cell more, until it is confirmed."""
    from xlsxwriter.utility import xl_rowcol_to_cell

    mark = xl_rowcol_to_cell(1, review, col_abs=True)
    rules = {"#FFD966": f'AND({mark}<>"",{mark}=A$1)', "#FFF6D9": f'{mark}<>""'}
    for colour, rule in rules.items():
        style = book.add_format({"bg_color": colour})
        criteria = f'=AND({rule},{mark}<>"ok")'
        sheet.conditional_format(
            1, 0, *last, {"type": "formula", "criteria": criteria, "format": style}
        )


def _typed(cell: object) -> object:
    """Return a value that Excel holds exactly. Anything else becomes its JSON text."""
    value = cell.value if isinstance(cell, TypedCell) else cell
    if isinstance(value, date | time | timedelta):
        return value
    if isinstance(value, int) and abs(value) < _EXACT_BELOW:
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return cell_text(value).encode(errors="backslashreplace").decode()


def _write_cell(sheet: Any, row: int, column: int, value: object, style: object) -> None:
    if not isinstance(value, str):
        sheet.write(row, column, value, style)
    elif value.startswith("<r>"):  # XlsxWriter would take this for its own XML, unless it is split.
        sheet.write_rich_string(row, column, value[0], value[1], value[2:], style)
    else:
        sheet.write_string(row, column, value, style)
