"""Works out a table's header, and a CSV file's delimiter, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from asyncsdk.cli.columns import normalise

SAMPLE_LINES = 500
_DELIMITERS = ",;\t|\x1f"  # The last is for one column whose cells hold all the others.
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_MAX_TITLE_ROWS = 10


class Record(NamedTuple):
    """A row's cells, and the number of the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones that spreadsheets add at the end."""
        return max((number for number, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


class BadQuotes(Exception):
    """A quoted cell in the row that starts on `line` cannot be trusted."""

    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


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
            problem = 'a quoted cell does not end properly. Inside one, write " as "".'
            raise BadQuotes(line, problem) from None


class _Score(NamedTuple):
    """How well a layout fits. Higher is better, and earlier fields count first."""

    wanted_columns: int
    looks_like_a_table: bool = False
    share_of_fitting_rows: float = 0.0
    header_earliness: int = 0
    columns: int = 0


def detect_layout(
    lines: list[str],
    wanted: Collection[str],
    *,
    likeliest_delimiter: str,
    delimiter: str | None,
    header_line: int | None,
) -> Layout:
    """Try each delimiter, and return the layout that fits best.

    `wanted` names the columns that the caller needs, which are the best sign of a header.
    A `delimiter` or `header_line` that is given is not searched for.
    """
    start = header_line or 1
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        delimiter, start = delimiter or declared[1], max(start, 2)
    fits = [
        _fit(Layout(candidate, start), lines, wanted, find_header=header_line is None)
        for candidate in delimiter or dict.fromkeys(likeliest_delimiter + _DELIMITERS)
    ]
    return max(fits, key=lambda fit: fit[0])[1]


def likeliest_header(records: list[Record], wanted: Collection[str]) -> Record:
    return max(_possible_headers(records), key=lambda record: count_wanted(record.cells, wanted))


def count_wanted(names: Iterable[str], wanted: Iterable[str]) -> int:
    return len(set(map(normalise, names)).intersection(map(normalise, wanted)))


def has_other_delimiter(lines: list[str], layout: Layout) -> bool:
    """Whether most rows hold a delimiter that the layout does not split at."""
    rows = [line for line in lines[layout.header_line :] if line.strip()]
    others = _DELIMITERS.replace(layout.delimiter, "")
    return any(2 * sum(other in row for row in rows) > len(rows) for other in others)


def _fit(
    layout: Layout, lines: list[str], wanted: Collection[str], *, find_header: bool
) -> tuple[_Score, Layout]:
    """Complete a layout whose delimiter is chosen, and score it."""
    records: list[Record] = []
    with suppress(BadQuotes):
        records.extend(layout.records(lines, strict=False))
    if not records:
        return _Score(wanted_columns=-1), layout
    header = likeliest_header(records, wanted) if find_header else records[0]
    found = count_wanted(header.cells, wanted)
    body = [record for record in records if record.line > header.line] or [header]
    first = records[0]
    in_doubt = len(first.cells) == 1 < header.width and not found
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


def _possible_headers(records: list[Record]) -> list[Record]:
    """The rows that may be the header, likeliest first. Only a short title may precede one."""
    counts = Counter(record.width for record in records)
    usual_width = max(counts, key=lambda width: (counts[width] * min(width, 3), width))
    first_full = next(index for index, record in enumerate(records) if record.width >= usual_width)
    if first_full > _MAX_TITLE_ROWS:
        return records[:1]
    after_blank_lines = [
        below
        for above, below in pairwise(records[: _MAX_TITLE_ROWS + 1])
        if below.line > above.line + 1
    ]
    return [*reversed(records[: first_full + 1]), *after_blank_lines]
