"""Reads CSV, TSV, workbooks and JSON as tables, in the forms that offices save."""

import csv
import json
import re
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

from asyncsdk import ConfigError
from asyncsdk.cli.extra_rows import totals_rows, units_row
from asyncsdk.cli.formulas import unguarded
from asyncsdk.cli.layout import (
    SAMPLE_LINES,
    BadQuotes,
    Layout,
    Record,
    count_wanted,
    detect_layout,
    has_other_delimiter,
    likeliest_header,
)
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.text_files import as_text, open_binary
from asyncsdk.cli.workbooks import SIGNATURES, Sheet, read_sheets

TableRow = dict[str, Any]

JSON_SUFFIXES = (".jsonl", ".ndjson")
_JSON_START = re.compile(r'(\[\s*\{\s*|\{)"')
_PROBLEMS_SHOWN = 20
_MAY_BE_MERGED = (
    'what stands between two " could be one quoted cell, or several that have no quoting. '
    "Save the table as CSV, which leaves no doubt."
)


class BadRows(ConfigError):
    """All that is wrong with some rows, so that a person can mend them in one go."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(dict.fromkeys(problems))
        lines = self.problems[:_PROBLEMS_SHOWN]
        if more := len(self.problems) - len(lines):
            lines.append(f"... and {more:,} more.")
        if len(lines) > 1:
            lines.insert(0, f"There are {len(self.problems):,} problems.")
        super().__init__("\n".join(lines))


class Table(ABC):
    """A file that is checked whole when it is opened. Each iteration reads it again, lazily."""

    name: str
    columns: list[str]
    size: int
    folder = Path()
    """What a relative path in a cell starts from."""
    unit = "line"
    """What the numbers of `with_lines` count."""

    def __iter__(self) -> Iterator[TableRow]:
        return (row for _, row in self.with_lines())

    @abstractmethod
    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        """Yield each row after the number by which a person finds it in the file."""

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def error_at(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.place(line)}: {problem}")


class JsonTable(Table):
    """Objects, each of which is a row."""

    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        return ((number, row) for number, row in self._values() if isinstance(row, dict))

    @abstractmethod
    def _values(self) -> Iterator[tuple[int, object]]:
        """Yield each value after its number, or the error for one that cannot be read."""

    def _scan(self) -> None:
        seen: dict[str, None] = {}
        self.size, problems = 0, []
        for number, row in self._values():
            self.size += 1
            if isinstance(row, dict):
                seen.update(dict.fromkeys(row))
            elif isinstance(row, Exception):
                problems.append(
                    f"{self.place(number)}: this is not a whole JSON object "
                    f"({getattr(row, 'msg', row)}). Write one on each line, or all in one array."
                )
            else:
                problems.append(f"{self.place(number)}: this is JSON, but not an object.")
        if problems:
            raise BadRows(problems)
        self.columns = list(seen)


class JsonLinesTable(JsonTable):
    def __init__(self, text: IO[str], name: str) -> None:
        self._text, self.name = text, name
        self._scan()

    def _values(self) -> Iterator[tuple[int, object]]:
        for number, line in enumerate(_lines(self._text), 1):
            if line.strip():
                try:
                    yield number, json.loads(line.strip())
                except (ValueError, RecursionError) as error:
                    yield number, error


class JsonArrayTable(JsonTable):
    unit = "item"

    def __init__(self, text: IO[str], name: str) -> None:
        self.name = name
        try:
            self._items = json.loads("".join(_lines(text)))
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{name} is not one whole JSON array: {error}.") from None
        if not isinstance(self._items, list):
            raise ConfigError(f"{name} is JSON, but not an array with an object for each row.")
        self._scan()

    def _values(self) -> Iterator[tuple[int, object]]:
        return enumerate(self._items, 1)


class GridTable(Table):
    """A header, and rows whose cells are all text."""

    delimiter: str | None = None
    _skipped: Collection[int] = ()

    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        for record in self._body():
            cells = [*map(self._read_cell, record.cells), *[""] * len(self.columns)]
            yield record.line, dict(zip(self.columns, cells, strict=False))

    def skip_units_and_totals(self) -> None:
        if units := units_row(self._body):
            self._skip(units, "units")
        for record, is_sure in list(totals_rows(self._body)):
            if is_sure:
                self._skip(record, "totals")
            else:
                print_notice(
                    f"{self.place(record.line)} looks like totals, but it is read as a row, since "
                    "the rows above do not add up to it."
                )

    def _skip(self, record: Record, kind: str) -> None:
        self._skipped, self.size = {*self._skipped, record.line}, self.size - 1
        cells = ", ".join(filter(str.strip, record.cells))
        print_notice(
            f"{self.place(record.line)} is skipped as a row of {kind}: {cells!r:.60}. "
            "If it is data, pass --all-rows."
        )

    @abstractmethod
    def _records(self) -> Iterator[Record]:
        """Yield every row that is not empty, starting with the header."""

    def _read_cell(self, cell: str) -> str:
        return cell

    def _body(self) -> Iterator[Record]:
        """The rows after the header, without the copies of it that joined files contain."""
        records = self._records()
        header = next(records)
        repeated = header.cells if header.width > 1 else None
        return (x for x in records if x.cells != repeated and x.line not in self._skipped)

    def _scan(self) -> None:
        """Check every row, and set `columns` and `size`."""
        header = next(self._records(), None)
        if header is None:
            raise ConfigError(f"{self.name} has no header line.")
        width, self.size, problems = header.width, 0, []
        for record in self._body():
            if record.width > len(header.cells):
                problems.append(
                    f"{self.place(record.line)}: it has {record.width} cells, but the header on "
                    f"line {header.line} has {header.width}. Put quotes around a cell that holds "
                    f"{self.delimiter!r}, or see --delimiter and --header-line."
                )
            width, self.size = max(width, record.width), self.size + 1
        if problems:
            raise BadRows(problems)
        names = enumerate(header.cells[:width], 1)
        self.columns = [self._read_cell(name).strip() or f"column_{at}" for at, name in names]
        name, times = Counter(self.columns).most_common(1)[0]
        if times > 1:
            raise self.error_at(header.line, f"the header names {name!r} {times} times.")


class SheetTable(GridTable):
    unit = "row"

    def __init__(self, sheet: Sheet, header: Record, name: str) -> None:
        self.name = name
        rows = {line: cells for line, cells in sheet.records if line >= header.line}
        width = max(map(len, rows.values()))
        rows = {line: cells + [""] * (width - len(cells)) for line, cells in rows.items()}
        for first, last, column in sheet.merged:  # A merged cell holds for each row beside it.
            if first > header.line and first in rows and column < width:
                for line in filter(rows.__contains__, range(first, last + 1)):
                    rows[line][column] = rows[first][column]
        margin = next(at for at in range(width) if any(row[at].strip() for row in rows.values()))
        self._rows = [Record(line, cells[margin:]) for line, cells in rows.items()]
        self._scan()

    def _records(self) -> Iterator[Record]:
        return iter(self._rows)


class DelimitedTable(GridTable):
    delimiter: str

    def __init__(self, text: IO[str], name: str, layout: Layout, *, verbatim: bool) -> None:
        self._text, self.name, self.delimiter = text, name, layout.delimiter
        self._layout, self._verbatim = layout, verbatim
        try:
            self._check_for_merged_cells()
            self._scan()
        except BadQuotes as error:
            # Many programs write tab-separated text with no quoting at all.
            self._layout = replace(layout, quoted=False)
            if layout.delimiter != "\t" or len({len(row.cells) for row in self._records()}) > 1:
                raise self.error_at(error.line, error.problem) from None
            self._scan()

    def _read_cell(self, cell: str) -> str:
        return cell if self._verbatim else unguarded(cell)

    def _check_for_merged_cells(self) -> None:
        """In a table with no quoting, a leading `"` and a later `15"` look like one cell."""
        records = self._records()
        if self.delimiter not in "\t|" or (header := next(records, None)) is None:
            return
        full = len(header.cells) - 1
        for line, cells in records:
            lines = self.delimiter.join(cells).split("\n")
            counts = [each.count(self.delimiter) for each in lines]
            if full:
                fits_unquoted = counts[0] == counts[-1] == max(counts) == full
                is_doubtful = fits_unquoted and any(self.delimiter in cell for cell in cells)
            else:  # In one column, only an inch mark raises the doubt.
                is_doubtful = len(lines) > 1 and lines[-1][-1:].isdigit()
            if is_doubtful:
                raise self.error_at(line, _MAY_BE_MERGED)

    def _records(self) -> Iterator[Record]:
        return self._layout.records(_lines(self._text))


@contextmanager
def open_table(
    path: Path,
    wanted: Collection[str] = (),
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    sheet: str | None = None,
    all_rows: bool = False,
    verbatim: bool = False,
) -> Iterator[Table]:
    """Open a file, or `-`. `wanted` names columns, which helps to find the sheet and the header."""
    piped = str(path) == "-"
    name = "Standard input" if piped else str(path)
    with ExitStack() as stack:
        file = sys.stdin.buffer if piped else stack.enter_context(open_binary(path))
        if piped or not file.seekable():
            source, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, file)
        file.seek(0)
        is_workbook = file.read(4) in SIGNATURES
        file.seek(0)
        table: Table
        if is_workbook:
            if encoding or delimiter:
                raise ConfigError(f"{name} is a workbook, which has no encoding or delimiter.")
            table = _sheet_table(file, name, wanted, sheet, header_line)
        elif sheet is not None:
            raise ConfigError(f"--sheet needs a workbook, and {name} is not one.")
        else:
            text = as_text(file, name, encoding)
            table = _text_table(text, name, wanted, delimiter, header_line, verbatim=verbatim)
        if isinstance(table, GridTable) and not all_rows:
            table.skip_units_and_totals()
        table.folder = path.parent if path.is_file() else Path()  # A pipe has no folder.
        yield table


def _sheet_table(
    file: IO[bytes], name: str, wanted: Collection[str], only: str | None, header_line: int | None
) -> SheetTable:
    """Read the sheet that is named, or else the one that has the most of the wanted columns."""
    found: list[tuple[int, Sheet, Record]] = []
    for sheet in read_sheets(file, name, only):
        if top := [each for each in sheet.records if each.line >= (header_line or 1)]:
            header = top[0] if header_line else likeliest_header(top[:SAMPLE_LINES], wanted)
            found.append((count_wanted(header.cells, wanted), sheet, header))
    if not found:
        where = name if only is None else f"The sheet {only!r} of {name}"
        raise ConfigError(f"{where} is empty{f' from row {header_line}' if header_line else ''}.")
    most, sheet, header = max(found, key=lambda each: each[0])
    if len(tied := [repr(each.name) for count, each, _ in found if count == most]) > 1:
        raise ConfigError(
            f"{name} has several sheets that could be the table: {', '.join(tied)}. Pick one with "
            "--sheet, or for --examples, save it as a file of its own."
        )
    if len(found) > 1:
        print_notice(f"{name}: only the sheet {sheet.name!r} is read. --sheet picks another.")
    if len(found) > 1 or only is not None:
        name = f"{name} (sheet {sheet.name!r})"
    if header_line is None and header is not sheet.records[0]:
        _notice_title(name, f"row {header.line}")
    if sheet.errors:
        row, text = sheet.errors[0]
        print_notice(
            f"{name}, row {row}: a formula has no result, so its cell is read as {text}. "
            f"Cells like that: {len(sheet.errors):,}."
        )
    return SheetTable(sheet, header, name)


def _text_table(
    text: IO[str],
    name: str,
    wanted: Collection[str],
    delimiter: str | None,
    header_line: int | None,
    *,
    verbatim: bool,
) -> Table:
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"--delimiter takes one character, or `tab` (got {delimiter!r}).")
    csv.field_size_limit(2**31 - 1)
    lines = list(islice(_lines(text), SAMPLE_LINES))
    if not (start := "".join(lines).lstrip()):
        raise ConfigError(f"{name} is empty.")
    suffix = Path(name).suffix.lower()
    if suffix in (*JSON_SUFFIXES, ".json") or _JSON_START.match(start):
        if delimiter or header_line:
            raise ConfigError(f"{name} is JSON, which has no delimiter or header line.")
        is_lines = re.match(r"\{.*\S", start) or (suffix != ".json" and not start.startswith("["))
        return (JsonLinesTable if is_lines else JsonArrayTable)(text, name)
    layout = detect_layout(
        lines,
        wanted,
        likeliest_delimiter="\t" if suffix in (".tsv", ".tab") else ",",
        delimiter=delimiter,
        header_line=header_line,
    )
    if header_line is None and any(map(str.strip, lines[: layout.header_line - 1])):
        _notice_title(name, f"line {layout.header_line}")
    table = DelimitedTable(text, name, layout, verbatim=verbatim)
    guessed = not (wanted or delimiter or header_line)
    if guessed and len(table.columns) == 1 and has_other_delimiter(lines, layout):
        print_notice(
            f"{name} is read as one column, {table.columns[0]!r:.60}. "
            "If that is the title of a table, pass --header-line."
        )
    return table


def _notice_title(name: str, header: str) -> None:
    print_notice(
        f"{name}: the header is taken from {header}. "
        "If what is above it is no title, pass --header-line."
    )


def _lines(text: IO[str]) -> Iterator[str]:
    text.seek(0)
    for line in text:  # Joined files may have a byte-order mark at the start of each part.
        yield line.removeprefix("\ufeff")
