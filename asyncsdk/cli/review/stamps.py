"""How an output of `batch` tells which of its rows a person has checked.

Each row carries a stamp: digests of its job, its input cells and its answer cells, as they were
written. A stamp moves with its row, so it holds when the file is sorted, renamed or saved anew.
"""

import hashlib
import json
import re
from base64 import b32encode
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache
from typing import NamedTuple, Self

from asyncsdk import ConfigError
from asyncsdk.cli.outputs.columns import ERROR_COLUMN, OutputColumns, ReviewColumns
from asyncsdk.cli.outputs.file import OutputFile
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables.table import Table, TableRow, cell_text

CONFIRMED, CORRECTED = "ok", "corrected"

_STAMP = re.compile(r"s(\w+)-(\w+)-([0-9]{1,9})-([\w.]+)")
_DIGEST_SIZE = 5
_NUMBER = re.compile(r"[+-]?[0-9]{1,400}([.,][0-9]{1,400})?([eE][+-]?[0-9]{1,3})?")
_DATE = re.compile(r"([0-9]{1,4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,4})")
_ISO_DATE = re.compile(r"([0-9]{4})-([0-9]{2})-([0-9]{2})")
# A spreadsheet does not turn a cell into one such as 007, 1,250 (from 1.25) or 2026-03-04.
_TYPED_BY_HAND = re.compile(rf"[+-]?(0[0-9]+|[0-9]+[.,][0-9]{{2}}0)|{_ISO_DATE.pattern}")
_SHOWN_IN_FULL_BELOW = 1e11


class Stamp(NamedTuple):
    job: str
    inputs: str
    repeat: int
    """How many earlier rows of the input have the same cells."""
    answers: Sequence[str]
    """For each answer cell, the digest of its column's name, and then one of each of its forms."""

    @classmethod
    def read(cls, cell: object) -> Self | None:
        if found := _STAMP.fullmatch(bare_text(cell)):
            return cls(found[1], found[2], int(found[3]), found[4].split("."))
        return None

    def __str__(self) -> str:
        return f"s{self.job}-{self.inputs}-{self.repeat}-{'.'.join(self.answers)}"

    def columns(self, among: Iterable[str]) -> list[str]:
        """Return the columns that held the answer, of those that are still there."""
        digests = {each[:_DIGEST_SIZE] for each in self.answers}
        return [name for name in among if _name_digest(name) in digests]

    def is_corrected(self, row: TableRow) -> bool:
        """Whether an answer cell differs from what was written, by more than saving it can do."""
        cells = {_name_digest(name): cell for name, cell in row.items()}
        for digests in self.answers:
            column = digests[:_DIGEST_SIZE]
            if column in cells and not _matches(digests, cells[column]):
                return True
        return False


class Stamper:
    """Stamps the rows of one output, in their order."""

    def __init__(self, columns: OutputColumns, file: OutputFile | None) -> None:
        self._columns = columns
        self._job = job_digest(file) if file else "0"
        self._is_untyped = bool(file and file.delimiter)
        self._repeats: Counter[str] = Counter()

    def stamp(self, given: TableRow, written: TableRow) -> str:
        """Stamp a row by the input's own cells, and by the answer as it will be in the file."""
        inputs = inputs_digest(given, self._columns.inputs)
        answers = [
            _answer_digests(name, written[name], untyped=self._is_untyped)
            for name in self._columns.answers
        ]
        stamp = Stamp(self._job, inputs, self._repeats[inputs], answers)
        self._repeats[inputs] += 1
        return str(stamp)


def job_digest(file: OutputFile) -> str:
    return _digest(str(file.input_name), 6)


def inputs_digest(row: TableRow, columns: Iterable[str]) -> str:
    """Digest cells by their values, with a date's numbers in any order."""
    values = ((name, _by_value(bare_text(row.get(name)))) for name in sorted(columns))
    return _digest(json.dumps([(name, sorted(value.split("\0"))) for name, value in values]), 12)


def _answer_digests(column: str, cell: object, *, untyped: bool) -> str:
    """`untyped` says that the file cannot tell a spreadsheet which cells are text."""
    forms: Iterable[str] = [bare_text(cell)]
    if untyped or not isinstance(cell, str):
        forms = _saved_forms(cell)
    return _name_digest(column) + "".join(map(_digest, dict.fromkeys(forms)))


def is_resaved(written: object, cell: object) -> bool:
    """Whether a cell is what was written, or what a spreadsheet may have made of that in a CSV."""
    return _matches(_answer_digests("", written, untyped=True), cell)


def stamps_in(table: Table, column: str) -> dict[int, Stamp]:
    found = ((line, Stamp.read(row.get(column))) for line, row in table.with_lines())
    return {line: stamp for line, stamp in found if stamp}


def stamped_inputs(table: Table, stamps: Collection[Stamp]) -> list[str]:
    """Return the input's columns, if they still stand before the answers as they were written."""
    answers = next(iter(stamps)).columns(table.columns) if stamps else []
    if not answers:
        return []
    before = table.columns[: table.columns.index(answers[0])]
    digests = {stamp.inputs for stamp in stamps}
    if any(inputs_digest(row, before) in digests for row in table):
        return before
    return []


def assign_stamps(
    table: Table, inputs: Sequence[str], stamps: Iterable[Stamp], beside: dict[int, Stamp]
) -> dict[int, Stamp]:
    """Give each stamp to one line. `beside` has the stamp that stands in each line, if any.

    That may be another row's: a copied row brings one, and a sort can leave a hidden column behind.
    """
    free: defaultdict[str, dict[str, Stamp]] = defaultdict(dict)
    for stamp in stamps:
        free[stamp.inputs][str(stamp)] = stamp
    digests = {line: inputs_digest(row, inputs) for line, row in table.with_lines()}
    found: dict[int, Stamp] = {}

    def give(line: int, candidates: Iterable[Stamp]) -> None:
        available = (each for each in candidates if str(each) in free[each.inputs])
        if line not in found and (stamp := next(available, None)):
            found[line] = free[stamp.inputs].pop(str(stamp))

    for line, stamp in beside.items():
        if stamp.inputs == digests[line]:
            give(line, [stamp])
    # Rows with the same input may have been sorted, so those that still fit choose first.
    for line, row in whole_rows(table):
        give(line, (each for each in free[digests[line]].values() if not each.is_corrected(row)))
    for line, digest in digests.items():
        give(line, free[digest].values())
    for line, stamp in beside.items():  # A person has changed this row's input cells.
        give(line, [stamp])
    return found


def verdict_on(row: TableRow, names: ReviewColumns, stamp: Stamp | None) -> str | None:
    """Return `corrected` or `ok` for a row that a person has checked."""
    marks = {bare_text(row.get(name)).casefold() for name in (names.review, names.reviewed)}
    if CORRECTED in marks or (stamp and stamp.is_corrected(row)):
        return CORRECTED
    return CONFIRMED if CONFIRMED in marks else None


def checked_lines(table: Table) -> set[int] | None:
    """Return the lines that are labels in an output under review, or `None` for any other table."""
    if (names := ReviewColumns.within(table.columns)) is None:
        errors = filter(ERROR_COLUMN.fullmatch, table.columns)
        if any(not row.get(name) for name in errors for row in table):
            print_notice(
                f"{table.name} looks like an output of `batch`, and has no column `review`, so all "
                "of its rows count as checked. If only your corrections are, run `batch` again."
            )
        return None
    beside = stamps_in(table, names.stamp)
    stamps = assign_stamps(table, stamped_inputs(table, beside.values()), beside.values(), beside)
    lines = {line for line, row in whole_rows(table) if verdict_on(row, names, stamps.get(line))}
    if not lines:
        raise ConfigError(
            f"{table.name} has no labels: it is an output of `batch`, and nobody has checked a "
            f"row of it. Correct a wrong row, or type ok in the column {names.review!r} of a "
            "right one."
        )
    if len(lines) < table.size:
        print_notice(
            f"{table.name}: {len(lines):,} of {table.size:,} rows are corrected or confirmed, "
            "and only those are labels."
        )
    return lines


def whole_rows(table: Table) -> Iterator[tuple[int, TableRow]]:
    """Yield each line and row. A key that was deleted from a line of JSON is an emptied cell."""
    return ((line, dict.fromkeys(table.columns) | row) for line, row in table.with_lines())


def bare_text(cell: object) -> str:
    """A cell's text, without what a file's format may change in it."""
    if not isinstance(cell, str):
        return cell_text(cell)
    text = cell.encode(errors="backslashreplace").decode().replace("\ufeff", "")
    return re.sub("\r\n?", "\n", text).strip()


def _digest(text: str, size: int = _DIGEST_SIZE) -> str:
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).digest()
    return b32encode(digest[:10]).decode().lower()[:size]


@cache
def _name_digest(name: str) -> str:
    return _digest(name.strip())


def _matches(digests: str, cell: object) -> bool:
    text = bare_text(cell)
    forms = {text} if _TYPED_BY_HAND.fullmatch(text) else {text, _by_value(text)}
    starts = range(_DIGEST_SIZE, len(digests), _DIGEST_SIZE)
    return not {digests[at : at + _DIGEST_SIZE] for at in starts}.isdisjoint(map(_digest, forms))


def _saved_forms(cell: object) -> Iterator[str]:
    """Yield a cell's text, and each value that a spreadsheet may save in its place."""
    text = bare_text(cell)
    yield text
    yield _by_value(text)
    if date := _ISO_DATE.fullmatch(text):
        yield from (_by_value(date.expand(order)) for order in (r"\3/\2/\1", r"\2/\3/\1"))
    if _NUMBER.fullmatch(text):
        number = float(f"{float(text.replace(',', '.')):.16g}")
        yield from (_by_value(f"{number:.{digits}g}") for digits in (16, 15))
        if abs(number) >= _SHOWN_IN_FULL_BELOW:
            yield _by_value(f"{number:.6g}")


def _by_value(text: str) -> str:
    """Give one form to a boolean, a number or a date, however a spreadsheet writes it.

    That form has a NUL in it, so it is never taken for a cell's exact text.
    """
    if text.casefold() in ("true", "false"):
        return f"\0{text.casefold()}"
    if _NUMBER.fullmatch(text):
        whole, _, decimals = f"{Decimal(text.replace(',', '.')):f}".partition(".")
        return f"\0{whole}.{decimals.rstrip('0')}"
    if date := _DATE.fullmatch(text):
        return "\0".join(str(int(number) % 100) for number in date.groups())
    return text
