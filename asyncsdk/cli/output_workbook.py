"""Writes rows as an .xlsx workbook that is pleasant to review. Text always stays text."""

import json
import math
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from typing import IO, Any

from asyncsdk.cli.stamps import ReviewColumns
from asyncsdk.cli.tables import TableRow
from asyncsdk.cli.workbooks import TypedCell

SHEET = "Answers"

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


def beyond_limits(columns: Sequence[str], rows: Iterable[TableRow]) -> str | None:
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


def write_workbook(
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
            _write(sheet, 0, column, _typed(name), header)
            values = [_typed(row.get(name)) for row in rows]
            for number, value in enumerate(values, 1):
                if value != "":
                    _write(sheet, number, column, value, formats.get(type(value), formats[object]))
            longest = max(len(name) + 2, *(len(str(value)) for value in values), _NARROWEST)
            is_text = all(isinstance(value, str) for value in values)
            width, style = min(longest + 2, _WIDEST), formats[str if is_text else object]
            if name == review.stamp:  # Unwrapped, or it would make its row taller.
                sheet.write_column(1, column, values, book.add_format())
            sheet.set_column(column, column, width, style, {"hidden": name == review.stamp})
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(rows), len(columns) - 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        _highlight(book, sheet, columns.index(review.review), (len(rows), len(columns) - 1))


def _highlight(book: Any, sheet: Any, review: int, last: tuple[int, int]) -> None:
    """Colour each row that needs reading, and its least sure cell more, until it is confirmed."""
    from xlsxwriter.utility import xl_rowcol_to_cell

    mark = xl_rowcol_to_cell(1, review, col_abs=True)
    rules = {"#FFD966": f'AND({mark}<>"",{mark}=A$1)', "#FFF6D9": f'{mark}<>""'}
    for colour, rule in rules.items() if last[0] else ():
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
    if not isinstance(value, str):
        value = "" if value is None else json.dumps(value, ensure_ascii=False)
    return value.encode(errors="backslashreplace").decode()


def _write(sheet: Any, row: int, column: int, value: object, style: object) -> None:
    if not isinstance(value, str):
        sheet.write(row, column, value, style)
    elif value.startswith("<r>"):  # XlsxWriter would take this for its own XML, unless it is split.
        sheet.write_rich_string(row, column, value[0], value[1], value[2:], style)
    else:
        sheet.write_string(row, column, value, style)
