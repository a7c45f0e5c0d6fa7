"""Reads CSV, TSV and JSON Lines, including the forms that spreadsheets save."""

import csv
import json
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

from asyncsdk import ConfigError
from asyncsdk.cli.encodings import as_text, open_binary
from asyncsdk.cli.formulas import unguarded
from asyncsdk.cli.layout import (
    SAMPLE_LINES,
    BadQuotes,
    Layout,
    Record,
    detect_layout,
    has_other_delimiter,
)
from asyncsdk.cli.reporting import print_notice

TableRow = dict[str, Any]

JSON_SUFFIXES = (".jsonl", ".ndjson")
_MAY_BE_MERGED = (
    'what stands between two " could be one quoted cell, or several that have no quoting. '
    "Save the table as CSV, which leaves no doubt."
)


class Table(ABC):
    """A file that is checked whole when it is opened. Each iteration reads it again, lazily."""

    columns: list[str]
    size: int
    folder = Path()
    """What a relative path in a cell starts from."""

    def __init__(self, text: IO[str], name: str) -> None:
        self._text = text
        self.name = name

    def __iter__(self) -> Iterator[TableRow]:
        return (row for _, row in self.with_lines())

    @abstractmethod
    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        """Yield each row after the number of the line on which it starts."""

    def error_at(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.name}, line {line}: {problem}")


class JsonLinesTable(Table):
    def __init__(self, text: IO[str], name: str) -> None:
        super().__init__(text, name)
        seen: dict[str, None] = {}
        self.size = 0
        for row in self:
            seen.update(dict.fromkeys(row))
            self.size += 1
        self.columns = list(seen)

    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        for number, line in enumerate(_lines(self._text), 1):
            if line.strip():
                try:
                    row = json.loads(line.strip())
                except (ValueError, RecursionError) as error:
                    why = getattr(error, "msg", error)
                    problem = f"this is not a whole JSON object ({why}). Write one on each line."
                    raise self.error_at(number, problem) from None
                if not isinstance(row, dict):
                    raise self.error_at(number, "this is JSON, but not an object.")
                yield number, row


class DelimitedTable(Table):
    def __init__(self, text: IO[str], name: str, layout: Layout, *, verbatim: bool) -> None:
        super().__init__(text, name)
        self.delimiter = layout.delimiter
        self._layout = layout
        self._read_cell = str if verbatim else unguarded
        try:
            self._check_for_merged_cells()
            self._scan()
        except BadQuotes as error:
            # Many programs write tab-separated text with no quoting at all.
            self._layout = replace(layout, quoted=False)
            if layout.delimiter != "\t" or len({len(row.cells) for row in self._records()}) > 1:
                raise self.error_at(error.line, error.problem) from None
            self._scan()

    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        for record in self._body():
            cells = [*map(self._read_cell, record.cells), *[""] * len(self.columns)]
            yield record.line, dict(zip(self.columns, cells, strict=False))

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

    def _body(self) -> Iterator[Record]:
        """The rows after the header, without the copies of it that joined files contain."""
        records = self._records()
        header = next(records)
        return (record for record in records if header.width < 2 or record.cells != header.cells)

    def _scan(self) -> None:
        """Check every row, and set `columns` and `size`."""
        header = next(self._records(), None)
        if header is None:
            raise ConfigError(f"{self.name} has no header line.")
        width, self.size = header.width, 0
        for record in self._body():
            if record.width > len(header.cells):
                raise self.error_at(
                    record.line,
                    f"it has {record.width} cells, but the header on line {header.line} has "
                    f"{header.width}. Put quotes around a cell that holds "
                    f"{self._layout.delimiter!r}, or see --delimiter and --header-line.",
                )
            width, self.size = max(width, record.width), self.size + 1
        names = enumerate(header.cells[:width], 1)
        self.columns = [self._read_cell(name).strip() or f"column_{at}" for at, name in names]
        name, times = Counter(self.columns).most_common(1)[0]
        if times > 1:
            raise self.error_at(header.line, f"the header names {name!r} {times} times.")


@contextmanager
def open_table(
    path: Path,
    wanted: Collection[str] = (),
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    verbatim: bool = False,
) -> Iterator[Table]:
    """Open a file, or `-`. `wanted` names the columns needed, which helps to find the header."""
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"--delimiter takes one character, or `tab` (got {delimiter!r}).")
    csv.field_size_limit(2**31 - 1)
    piped = str(path) == "-"
    name = "Standard input" if piped else str(path)
    with ExitStack() as stack:
        file = sys.stdin.buffer if piped else stack.enter_context(open_binary(path))
        if piped or not file.seekable():
            source, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, file)
            file.seek(0)
        text = as_text(file, name, encoding)
        lines = list(islice(_lines(text), SAMPLE_LINES))
        first_line = next((line.lstrip() for line in lines if line.strip()), None)
        if first_line is None:
            raise ConfigError(f"{name} is empty.")
        suffix = path.suffix.lower()
        if suffix in (*JSON_SUFFIXES, ".json") or first_line.startswith('{"'):
            if first_line.startswith("["):
                raise ConfigError(f"{name} is a JSON array. Write one object on each line instead.")
            if delimiter or header_line:
                raise ConfigError(f"{name} is JSON Lines, which has no delimiter or header line.")
            yield _beside(path, JsonLinesTable(text, name))
            return
        likeliest = "\t" if suffix in (".tsv", ".tab") else ","
        layout = detect_layout(
            lines,
            wanted,
            likeliest_delimiter=likeliest,
            delimiter=delimiter,
            header_line=header_line,
        )
        if header_line is None and any(map(str.strip, lines[: layout.header_line - 1])):
            print_notice(
                f"{name}: the header is taken from line {layout.header_line}. "
                "If what is above it is no title, pass --header-line."
            )
        table = DelimitedTable(text, name, layout, verbatim=verbatim)
        guessed = not (wanted or delimiter or header_line)
        if guessed and len(table.columns) == 1 and has_other_delimiter(lines, layout):
            print_notice(
                f"{name} is read as one column, {table.columns[0]!r:.60}. "
                "If that is the title of a table, pass --header-line."
            )
        yield _beside(path, table)


def _beside(path: Path, table: Table) -> Table:
    table.folder = path.parent if path.is_file() else Path()  # A pipe has no folder.
    return table


def _lines(text: IO[str]) -> Iterator[str]:
    text.seek(0)
    for line in text:  # Joined files may have a byte-order mark at the start of each part.
        yield line.removeprefix("\ufeff")
