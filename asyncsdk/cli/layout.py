"""Works out a CSV file's delimiter and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from asyncsdk.cli.columns import loosely

SAMPLE_LINES = 500
_DELIMITERS = ",;\t|"
_LONGEST_TITLE = 10


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Spreadsheets pad short rows with empty cells, which do not count."""
        return max((place for place, it in enumerate(self.cells, 1) if it.strip()), default=0)


class BadQuotes(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int = 1
    spaced: bool = False
    """Whether a space follows each delimiter."""
    quoted: bool = True

    def records(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[Record]:
        """Every row that is not empty, from the header on."""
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
            raise BadQuotes(line) from None


def detect(
    lines: list[str],
    wanted: Collection[str],
    *,
    usual: str,
    delimiter: str | None,
    header_line: int | None,
) -> Layout:
    """Try each delimiter. The columns that the caller wants are the best sign of a header."""
    start = header_line or 1
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        delimiter, start = delimiter or declared[1], max(start, 2)
    loose = {loosely(name) for name in wanted}
    candidates = [
        _fit(Layout(it, start), lines, loose, search=header_line is None)
        for it in delimiter or dict.fromkeys(usual + _DELIMITERS)
    ]
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _fit(
    layout: Layout, lines: list[str], wanted: set[str], *, search: bool
) -> tuple[tuple[float, ...], Layout]:
    def hits(record: Record) -> int:
        return len(wanted.intersection(map(loosely, record.cells)))

    records: list[Record] = []
    with suppress(BadQuotes):
        records.extend(layout.records(lines, strict=False))
    if not records:
        return (-1,), layout
    headers = _possible_headers(records) if search else records[:1]
    header = max(headers, key=hits)
    later_names = header.cells[1 : header.width]
    if not layout.spaced and later_names and all(it.startswith(" ") for it in later_names):
        return _fit(replace(layout, spaced=True), lines, wanted, search=search)
    body = [it for it in records if it.line > header.line] or [header]
    size = len(header.cells)
    regular = sum(header.width <= len(it.cells) and it.width <= size for it in body) / len(body)
    score = (hits(header), size > 1 and regular > 0.5, regular, -header.line, size)
    return score, replace(layout, header_line=header.line)


def _possible_headers(records: list[Record]) -> list[Record]:
    """The likeliest first. Only rows that look like a title may stand above a header."""
    counts = Counter(record.width for record in records)
    usual = max(counts, key=lambda width: (counts[width] * min(width, 3), width))
    first_full = next(place for place, it in enumerate(records) if it.width >= usual)
    if first_full > _LONGEST_TITLE:
        return records[:1]
    after_gaps = [
        below
        for above, below in pairwise(records[: _LONGEST_TITLE + 1])
        if below.line > above.line + 1
    ]
    return [*reversed(records[: first_full + 1]), *after_gaps]
