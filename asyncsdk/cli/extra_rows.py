"""Finds the rows of a table that are no data: units under the header, and totals at the end."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from functools import partial
from itertools import islice, takewhile

from asyncsdk.cli.layout import SAMPLE_LINES, Record
from asyncsdk.cli.notation import MISSING, numbers_in

Rows = Callable[[], Iterator[Record]]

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


def units_row(rows: Rows) -> Record | None:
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


def totals_rows(rows: Rows) -> Iterator[tuple[Record, bool]]:
    """Yield each of the last rows that looks like totals, and whether the rows above bear it out.

    Such a row holds only numbers, after at most a word such as `Total`. It is borne out by a sum,
    or by a gap in a column that all other rows fill. Without the word, it takes both.
    """
    end = None
    for record in deque(rows(), _LAST_ROWS):
        cells = _filled(record)
        is_named = bool(_TOTALS_WORD.fullmatch(cells[min(cells)]))
        figures = [(at, x) for at, x in list(cells.items())[is_named:] if x not in _DASHES]
        if not figures or not all(numbers_in(cell) for _, cell in figures):
            continue
        above = partial(_before, rows, end or record)
        has_gap = _has_gap(above(), cells.keys())
        least = 2 if is_named or len(figures) > 1 else 3  # The third id is the sum of the others.
        sums = (_is_sum(above(), at, cell, least) for at, cell in figures)
        is_sure = (has_gap or any(sums)) if is_named else (has_gap and all(sums))
        if is_sure:
            end = end or record  # A grand total does not count the subtotal above it.
        if is_sure or is_named:
            yield record, is_sure


def _before(rows: Rows, end: Record) -> Iterator[dict[int, str]]:
    return map(_filled, takewhile(lambda record: record.line < end.line, rows()))


def _has_gap(above: Iterator[dict[int, str]], filled: Collection[int]) -> bool:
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
