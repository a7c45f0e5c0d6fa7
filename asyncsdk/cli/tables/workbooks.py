"""Reads a sheet of an .xlsx workbook, with each cell as the text that a clean CSV would hold."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import IO, TYPE_CHECKING, Self
from xml.etree.ElementTree import Element, ParseError, fromstring, iterparse
from zipfile import BadZipFile, ZipFile

from asyncsdk import ConfigError
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables.grid import (
    SAMPLE_LINES,
    GridTable,
    Record,
    count_wanted,
    likeliest_header,
    notice_title,
)

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How an .xlsx file starts, and how one with a password, or an .xls file, does."""

FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|DIV/0!|[A-Z]+!)")
_UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula that was saved without its result, as some libraries do."""

_MAX_UNPACKED_BYTES = 500_000_000
_MAX_CELLS = 20_000_000


class TypedCell(str):
    """The text of a number, date, time or boolean. Its `value` leaves no doubt how to read it."""

    value: object

    @classmethod
    def of(cls, value: object) -> Self:
        text = str(value)
        if isinstance(value, bool):
            text = text.upper()
        elif isinstance(value, float):  # Digits after the 16th are the noise of a calculation.
            digits = 16 if value.is_integer() else 15
            text = format(Decimal(f"{value:.{digits}g}"), "f")
        elif isinstance(value, timedelta):
            minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
            sign = "-" if value.days < 0 else ""
            text = f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        cell = cls(text)
        cell.value = value
        return cell


@dataclass(frozen=True)
class Sheet:
    name: str
    records: list[Record]
    """The rows that are not empty, under their numbers in the sheet, from column A."""
    merged: list[tuple[int, int, int]]
    """The first row, last row and column index of each merged cell."""
    errors: list[tuple[int, str]]
    """The row and the text of each formula's error."""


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


def read_workbook(
    file: IO[bytes], name: str, wanted: Collection[str], only: str | None, header_line: int | None
) -> SheetTable:
    """Read the sheet called `only`, or else the one that has the most of the wanted columns."""
    found: list[tuple[int, Sheet, Record]] = []
    for sheet in _read_sheets(file, name, only):
        if header := _header_of(sheet, wanted, header_line):
            found.append((count_wanted(header.cells, wanted), sheet, header))
    if not found:
        where = name if only is None else f"The sheet {only!r} of {name}"
        raise ConfigError(f"{where} is empty{f' from row {header_line}' if header_line else ''}.")
    most, sheet, header = max(found, key=lambda each: each[0])
    tied = [repr(each.name) for count, each, _ in found if count == most]
    if len(tied) > 1:
        raise ConfigError(
            f"{name} has several sheets that could be the table: {', '.join(tied)}. Pick one with "
            "--sheet, or for --examples, save it as a file of its own."
        )
    if len(found) > 1:
        print_notice(f"{name}: only the sheet {sheet.name!r} is read. --sheet picks another.")
    if len(found) > 1 or only is not None:
        name = f"{name} (sheet {sheet.name!r})"
    if header_line is None and header is not sheet.records[0]:
        notice_title(name, f"row {header.line}")
    if sheet.errors:
        row, text = sheet.errors[0]
        print_notice(
            f"{name}, row {row}: a formula has no result, so its cell is read as {text}. "
            f"Cells like that: {len(sheet.errors):,}."
        )
    return SheetTable(sheet, header, name)


def _header_of(sheet: Sheet, wanted: Collection[str], header_line: int | None) -> Record | None:
    if header_line is None:
        return likeliest_header(sheet.records[:SAMPLE_LINES], wanted)
    return next((record for record in sheet.records if record.line >= header_line), None)


def _read_sheets(file: IO[bytes], name: str, only: str | None) -> list[Sheet]:
    """Return the sheet called `only`, or else every visible sheet that is not empty."""
    from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum, load_workbook

    try:
        archive = ZipFile(file)
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise ConfigError(f"{name} unpacks to over 500 MB. Save the table as CSV.")
        paths = _sheet_paths(archive)
        file.seek(0)
        book = load_workbook(file)
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if only is None:
            names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        else:
            names = [each.name for each in sheets if each.name.casefold() == only.casefold()]
            if not names:
                listed = ", ".join(repr(each.name) for each in sheets)
                raise ConfigError(f"{name} has no sheet {only!r}. Its sheets are {listed}.")
        read = (_sheet(book.get_sheet_by_name(each), archive, paths[each], name) for each in names)
        return [sheet for sheet in read if sheet.records]
    except (BadZipFile, KeyError, ParseError, CalamineError) as error:
        raise ConfigError(
            f"{name} cannot be read as an .xlsx workbook ({error}). "
            "Save it as .xlsx with no password, or as CSV."
        ) from None


def _sheet(sheet: "CalamineSheet", archive: ZipFile, path: str, file: str) -> Sheet:
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > _MAX_CELLS:
        raise ConfigError(
            f"{file}: the sheet {sheet.name!r} reaches row {last_row + 1:,} and column "
            f"{last_column + 1:,}, which is too large. Delete stray cells, or save it as CSV."
        )
    rows = {
        number: list(map(_text, cells))
        for number, cells in enumerate(sheet.to_python(skip_empty_area=False), 1)
    }
    errors = []
    for number, column, text in _hidden_texts(archive, path):
        if not text.isdigit():
            errors.append((number, text))
        cells = rows.setdefault(number, [])
        cells += [""] * (column + 1 - len(cells))
        cells[column] = text
    records = [Record(number, cells) for number, cells in sorted(rows.items())]
    ranges = sheet.merged_cell_ranges or ()
    merged = [(top + 1, bottom + 1, left) for (top, left), (bottom, _) in ranges]
    return Sheet(sheet.name, [record for record in records if record.width], merged, errors)


def _text(value: object) -> str:
    return re.sub("\r\n?", "\n", value) if isinstance(value, str) else TypedCell.of(value)


def _sheet_paths(archive: ZipFile) -> dict[str, str]:
    """Map each sheet's name to its file in the archive."""
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"].removeprefix("/xl/") for link in links}
    return {
        sheet.attrib["name"]: f"xl/{targets[link]}"
        for sheet in fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for attribute, link in sheet.items()
        if attribute.endswith("}id")
    }


def _padded_styles(archive: ZipFile) -> dict[str | None, int]:
    """Map each style that shows a number with leading zeros, as for a postcode, to its digits."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    formats = {x.get("numFmtId"): x.get("formatCode", "") for x in styles.iterfind("*/{*}numFmt")}
    codes = (formats.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(at): len(code) for at, code in enumerate(codes) if re.fullmatch("00+", code)}


def _hidden_texts(archive: ZipFile, path: str) -> Iterator[tuple[int, int, str]]:
    """Yield the row, column index and text of errors and padded numbers, which calamine loses."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    padded = _padded_styles(archive)
    with archive.open(path) as xml:
        for _, row in iterparse(xml):
            if row.tag.endswith("}row"):
                for cell in row:
                    if text := _hidden_text(cell, padded.get(cell.get("s"), 0)):
                        index, column = xl_cell_to_rowcol(cell.attrib["r"])
                        yield index + 1, column, text
                row.clear()


def _hidden_text(cell: Element, digits: int) -> str | None:
    kind, value = cell.get("t", "n"), ""
    has_formula = False
    for child in cell:
        has_formula |= child.tag.endswith("}f")
        if child.tag.endswith("}v"):
            value = child.text or ""
    if kind == "e":
        return value
    if has_formula and not value and kind != "str":
        return _UNCALCULATED
    if kind == "n" and value.isdigit() and len(value) < digits:
        return value.zfill(digits)
    return None
