"""Reads CSV, TSV, workbooks and JSON as tables, in the forms that offices save.

`open_table` finds the format. `grid` has what `delimited` files and `workbooks` share: a header
under a title, and rows of units and totals. `notation` reads numbers and dates in cells.
"""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from asyncsdk import ConfigError
from asyncsdk.cli.tables.delimited import parse_delimiter, read_delimited
from asyncsdk.cli.tables.grid import SAMPLE_LINES, GridTable
from asyncsdk.cli.tables.table import (
    BadRows,
    Table,
    TableRow,
    cell_of,
    find_column,
    looks_like_json,
    normalise,
    read_json,
)
from asyncsdk.cli.tables.text import as_text, lines_of, open_binary
from asyncsdk.cli.tables.workbooks import SIGNATURES, read_workbook

__all__ = ["BadRows", "Table", "TableRow", "cell_of", "find_column", "normalise", "open_table"]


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
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        file.seek(0)
        is_workbook = file.read(4) in SIGNATURES
        file.seek(0)
        table: Table
        if is_workbook:
            if encoding or delimiter:
                raise ConfigError(f"{name} is a workbook, which has no encoding or delimiter.")
            table = read_workbook(file, name, wanted, sheet, header_line)
        elif sheet is not None:
            raise ConfigError(f"--sheet needs a workbook, and {name} is not one.")
        else:
            text = as_text(file, name, encoding)
            table = _read_text_table(text, name, wanted, delimiter, header_line, verbatim=verbatim)
        if isinstance(table, GridTable) and not all_rows:
            table.skip_units_and_totals()
        table.folder = path.parent if path.is_file() else Path()  # A pipe has no folder.
        yield table


def _read_text_table(
    text: IO[str],
    name: str,
    wanted: Collection[str],
    delimiter: str | None,
    header_line: int | None,
    *,
    verbatim: bool,
) -> Table:
    delimiter = parse_delimiter(delimiter)
    sample = list(islice(lines_of(text), SAMPLE_LINES))
    start = "".join(sample).lstrip()
    if not start:
        raise ConfigError(f"{name} is empty.")
    if not looks_like_json(name, start):
        return read_delimited(text, name, sample, wanted, delimiter, header_line, verbatim=verbatim)
    if delimiter or header_line:
        raise ConfigError(f"{name} is JSON, which has no delimiter or header line.")
    return read_json(text, name, start)
