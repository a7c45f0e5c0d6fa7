"""Reads CSV and TSV. The delimiter and the header are worked out from the first lines."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from asyncsdk import ConfigError
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables.grid import GridTable, Record, count_wanted, likeliest_header, notice_title
from asyncsdk.cli.tables.text import lines_of

_DELIMITERS = ",;\t|\x1f"  # The last is for one column whose cells hold all the others.
_NUMBER = re.compile(r"\W*\d[\d\W]*")
# A cell that looks guarded already gets a second guard, so that reading it back is exact.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?")
_BAD_QUOTES = 'a quoted cell does not end properly. Inside one, write " as "".'
_MAY_BE_MERGED = (
    'what stands between two " could be one quoted cell, or several that have no quoting. '
    "Save the table as CSV, which leaves no doubt."
)


class _BadQuotes(Exception):
    def __init__(self, line: int) -> None:
        self.line = line
        """Where the row starts."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int = 1
    spaced: bool = False
    """Whether a space follows each delimiter."""
    quoted: bool = True

    def records(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[Record]:
        """Yield every row that is not empty, starting with the header."""
        numbered = enumerate(lines, 1)
        reader = csv.reader(
            (line for number, line in numbered if number >= self.header_line),
            delimiter=self.delimiter,
            skipinitialspace=self.spaced,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=strict,
        )
        line = self.header_line
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Record(line, cells)
                line = self.header_line + reader.line_num
        except csv.Error:
            raise _BadQuotes(line) from None


class DelimitedTable(GridTable):
    delimiter: str

    def __init__(self, text: IO[str], name: str, layout: Layout, *, verbatim: bool) -> None:
        self._text, self.name, self.delimiter = text, name, layout.delimiter
        self._layout, self._verbatim = layout, verbatim
        try:
            self._check_for_merged_cells()
            self._scan()
        except _BadQuotes as error:
            # Many programs write tab-separated text with no quoting at all.
            self._layout = replace(layout, quoted=False)
            if layout.delimiter != "\t" or len({len(row.cells) for row in self._records()}) > 1:
                raise self.error_at(error.line, _BAD_QUOTES) from None
            self._scan()

    def _read_cell(self, cell: str) -> str:
        return cell if self._verbatim else _unguarded(cell)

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
        return self._layout.records(lines_of(self._text))


def parse_delimiter(given: str | None) -> str | None:
    if given in ("tab", r"\t"):
        return "\t"
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise ConfigError(f"--delimiter takes one character, or `tab` (got {given!r}).")
    return given


def read_delimited(
    text: IO[str],
    name: str,
    sample: list[str],
    wanted: Collection[str],
    delimiter: str | None,
    header_line: int | None,
    *,
    verbatim: bool,
) -> DelimitedTable:
    """Try each delimiter on the `sample` of first lines, and take the layout that fits best.

    `wanted` names the columns that the caller needs, which are the best sign of a header.
    A `delimiter` or `header_line` that is given is not searched for.
    """
    csv.field_size_limit(2**31 - 1)
    first = "\t" if Path(name).suffix.lower() in (".tsv", ".tab") else ","  # It wins a tie.
    candidates, start = first + _DELIMITERS, header_line or 1
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE):
        candidates, start = declared[1], max(start, 2)
    fits = (
        _fit(Layout(candidate, start), sample, wanted, find_header=header_line is None)
        for candidate in dict.fromkeys(delimiter or candidates)
    )
    _, layout = max(fits, key=lambda fit: fit[0])

    if header_line is None and any(map(str.strip, sample[: layout.header_line - 1])):
        notice_title(name, f"line {layout.header_line}")
    table = DelimitedTable(text, name, layout, verbatim=verbatim)
    is_guess = not (wanted or delimiter or header_line)
    if is_guess and len(table.columns) == 1 and _has_other_delimiter(sample, layout):
        print_notice(
            f"{name} is read as one column, {table.columns[0]!r:.60}. "
            "If that is the title of a table, pass --header-line."
        )
    return table


class _Score(NamedTuple):
    """How well a layout fits. Higher is better, and earlier fields count first."""

    wanted_columns: int
    looks_like_a_table: bool = False
    share_of_fitting_rows: float = 0.0
    header_earliness: int = 0
    columns: int = 0


def _fit(
    layout: Layout, lines: list[str], wanted: Collection[str], *, find_header: bool
) -> tuple[_Score, Layout]:
    """Complete a layout whose delimiter is chosen, and score it."""
    records: list[Record] = []
    with suppress(_BadQuotes):
        records.extend(layout.records(lines, strict=False))
    if not records:
        return _Score(wanted_columns=-1), layout
    header = likeliest_header(records, wanted) if find_header else records[0]
    found = count_wanted(header.cells, wanted)
    body = [record for record in records if record.line > header.line] or [header]
    first = records[0]
    in_doubt = len(first.cells) == 1 and header.width > 1 and not found
    if in_doubt and not _is_title(first, header, body, layout.delimiter):
        return _fit(layout, lines, wanted, find_header=False)
    later_names = header.cells[1 : header.width]
    if not layout.spaced and later_names and all(name.startswith(" ") for name in later_names):
        return _fit(replace(layout, spaced=True), lines, wanted, find_header=find_header)
    columns = len(header.cells)
    fitting = sum(header.width <= len(record.cells) and record.width <= columns for record in body)
    share = fitting / len(body)
    score = _Score(found, columns > 1 and share > 0.5, share, -header.line, columns)
    return score, replace(layout, header_line=header.line)


def _is_title(first: Record, header: Record, body: list[Record], delimiter: str) -> bool:
    """Whether a first row of one cell is a table's title, and not the name of the only column.

    In doubt it is the name, since no row is lost by that.
    """
    names = header.cells[: header.width]
    is_prose = any(name.startswith(" ") for name in names)
    full_rows = sum(len(record.cells) == len(header.cells) for record in body)
    if len(names) > 2 and not (is_prose or names[0].isdigit()) and 2 * full_rows > len(body):
        return True
    if any(map(_NUMBER.fullmatch, names)):
        return False
    if any(delimiter in cell for record in body if record.width > 1 for cell in record.cells):
        return True  # The cell was quoted, apart from the rest of its line.
    if any(len(record.cells) < len(names) or record.width > len(header.cells) for record in body):
        return False
    columns = zip(*(record.cells for record in body), strict=False)
    if any(all(map(_NUMBER.fullmatch, column)) for column in columns):
        return True
    return not is_prose and (header.line > first.line + 1 or len(first.cells[0].split()) > 1)


def _has_other_delimiter(lines: list[str], layout: Layout) -> bool:
    """Whether most rows hold a delimiter that the layout does not split at."""
    rows = [line for line in lines[layout.header_line :] if line.strip()]
    others = _DELIMITERS.replace(layout.delimiter, "")
    return any(2 * sum(other in row for row in rows) > len(rows) for other in others)


def guarded(cell: str) -> str:
    """Put `'` before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _needs_guard(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell


def _needs_guard(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _PLAIN_NUMBER.fullmatch(cell.lstrip("'"))
