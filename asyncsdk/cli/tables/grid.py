"""What CSV files and sheets share: a header that may stand under a title, and rows of text.

A row of units under the header, and rows of totals at the end, are no data.
"""

import re
from abc import abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from asyncsdk import ConfigError
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables.notation import MISSING, numbers_in
from asyncsdk.cli.tables.table import BadRows, Table, TableRow, normalise

SAMPLE_LINES = 500
"""How many lines at the top of a file show its layout."""

_MAX_TITLE_ROWS = 10
_TOTALS_WORD = re.compile(
    r"((grand|sub|overall)[ -]?)?"
    r"(total(s|e|es|t)?|totaa?l|sum(me|ma)?|gesamt(summe)?|razem|celkem|итого|всего|合计|总计|合計)"
    r"( g[eé]n[eé]ral| geral| \(.*\))?\W*",
    re.IGNORECASE,
)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_FIGURE = re.compile(r"(?<![a-z^])[0-9]")  # Not the 2 in m2.
_DASHES = {"-", "–", "—", "--"}
_LAST_ROWS = 3  # A note may follow the totals.
_LONGEST_UNIT = 15


class Record(NamedTuple):
    """A row's cells, and the number of the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones that spreadsheets add at the end."""
        return max((number for number, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


_Body = Callable[[], Iterator[Record]]
"""Reads the rows under the header, each time from the start."""


class GridTable(Table):
    """A header, and rows whose cells are all text."""

    _skipped: Collection[int] = ()

    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        for record in self._body():
            cells = [*map(self._read_cell, record.cells), *[""] * len(self.columns)]
            yield record.line, dict(zip(self.columns, cells, strict=False))

    def skip_units_and_totals(self) -> None:
        if units := _units_row(self._body):
            self._skip(units, "units")
        for record, is_sure in list(_totals_rows(self._body)):
            if is_sure:
                self._skip(record, "totals")
            else:
                print_notice(
                    f"{self.place(record.line)} looks like totals, but it is read as a row, since "
                    "the rows above do not add up to it."
                )

    def _skip(self, record: Record, kind: str) -> None:
        self._skipped = {*self._skipped, record.line}
        self.size -= 1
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
        can_repeat = header.width > 1  # In one column, a cell may well equal the name.
        for record in records:
            is_header = can_repeat and record.cells == header.cells
            if not is_header and record.line not in self._skipped:
                yield record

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
            width = max(width, record.width)
            self.size += 1
        if problems:
            raise BadRows(problems)
        names = enumerate(header.cells[:width], 1)
        self.columns = [self._read_cell(name).strip() or f"column_{at}" for at, name in names]
        name, times = Counter(self.columns).most_common(1)[0]
        if times > 1:
            raise self.error_at(header.line, f"the header names {name!r} {times} times.")


def likeliest_header(records: list[Record], wanted: Collection[str]) -> Record:
    return max(_possible_headers(records), key=lambda record: count_wanted(record.cells, wanted))


def count_wanted(names: Iterable[str], wanted: Iterable[str]) -> int:
    return len(set(map(normalise, names)).intersection(map(normalise, wanted)))


def notice_title(name: str, header: str) -> None:
    print_notice(
        f"{name}: the header is taken from {header}. "
        "If what is above it is no title, pass --header-line."
    )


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


def _units_row(rows: _Body) -> Record | None:
    """The first row, if each of its filled cells is a unit, and one stands over numbers."""
    if (first := next(rows(), None)) is None:
        return None
    cells = _filled(first)
    if any(len(x) > _LONGEST_UNIT or x.casefold() in MISSING - _DASHES for x in cells.values()):
        return None
    below = [_filled(record) for record in islice(rows(), 1, SAMPLE_LINES)]
    over_numbers = False
    for at, cell in cells.items():
        column = [row[at] for row in below if row.get(at, "-").casefold() not in MISSING]
        # With no second column to bear it out, a word over numbers may well be data.
        may_be_unit = len(first.cells) > 1 or _BRACKETED.fullmatch(cell)
        if may_be_unit and column and not _FIGURE.search(cell) and all(map(numbers_in, column)):
            over_numbers = True
        elif cell in _DASHES:
            continue
        elif not _BRACKETED.fullmatch(cell) or any(map(_BRACKETED.fullmatch, column)):
            return None
    return first if over_numbers else None


def _totals_rows(rows: _Body) -> Iterator[tuple[Record, bool]]:
    """Yield each of the last rows that looks like totals, and whether the rows above bear it out.

    Such a row holds only numbers, after at most a word such as `Total`. It is borne out by a sum,
    or by a gap in a column that all other rows fill. Without the word, it takes both.
    """
    end = None
    for record in deque(rows(), _LAST_ROWS):
        cells = _filled(record)
        is_named = bool(_TOTALS_WORD.fullmatch(cells[min(cells)]))
        figures = [(at, cell) for at, cell in cells.items() if cell not in _DASHES]
        if is_named:
            del figures[0]
        if not figures or not all(numbers_in(cell) for _, cell in figures):
            continue
        above = partial(_before, rows, end or record)
        has_gap = _has_gap(above(), cells.keys())
        least = 2 if is_named or len(figures) > 1 else 3  # The third id is the sum of the others.
        sums = (_is_sum(above(), at, cell, least) for at, cell in figures)
        if is_named:
            is_sure = has_gap or any(sums)
        elif has_gap and all(sums):
            is_sure = True
        else:
            continue
        if is_sure:
            end = end or record  # A grand total does not count the subtotal above it.
        yield record, is_sure


def _before(rows: _Body, end: Record) -> Iterator[dict[int, str]]:
    return map(_filled, takewhile(lambda record: record.line < end.line, rows()))


def _has_gap(above: Iterator[dict[int, str]], filled: Collection[int]) -> bool:
    """Whether all rows above, of which there are two or more, fill a column that is not filled."""
    count, gaps = 1, next(above, {}).keys() - filled
    while gaps and (row := next(above, None)):
        count, gaps = count + 1, gaps & row.keys()
    return count > 1 and bool(gaps)


def _is_sum(above: Iterator[dict[int, str]], at: int, cell: str, least: int) -> bool:
    """Whether it is the sum of at least so many numbers, give or take its last decimal."""
    terms = defaultdict(list)
    for row in above:
        for notation, number in numbers_in(row.get(at, "")).items():
            if number:
                terms[notation].append(number)
    for notation, total in numbers_in(cell).items():
        decimals = len(f"{total:f}".partition(".")[2])
        rounding = max(Decimal(10) ** -decimals, Decimal("1e-6")) if decimals else 0
        if len(terms[notation]) >= least and abs(sum(terms[notation]) - total) <= rounding:
            return True
    return False


def _filled(record: Record) -> dict[int, str]:
    return {at: cell.strip() for at, cell in enumerate(record.cells) if cell.strip()}
