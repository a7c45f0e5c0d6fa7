"""Reading .xlsx files."""

import json
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from asyncsdk.cli.tables import open_table, workbooks

SCHEMA = {
    "type": "object",
    "properties": {
        "total": {"type": ["number", "null"]},
        "day": {"type": "string", "format": "date"},
        "paid": {"type": "boolean"},
    },
    "required": ["total", "day", "paid"],
}
TASK = ("--prompt", "{{ id }} {{ text }}", "--schema", "schema.json")
ECHO = ("--prompt", "{{ text }}", "--concurrency", "1")
HEADER = ["Id", "Text", "Total", "Day", "Paid"]
ROWS = [[7, "two\nlines", 1.125, date(2026, 4, 3), True], ["008", "Привет", 5, "13/03/2026", False]]
CLEAN = (
    'id,text,total,day,paid\n7,"two\nlines",1.125,2026-04-03,true\n008,Привет,5,2026-03-13,false'
)


@pytest.fixture(autouse=True)
def schema(cli):
    Path("schema.json").write_text(json.dumps(SCHEMA))


def save(hidden=(), merge=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    book.save("book.xlsx")


def rows_read():
    with open_table(Path("book.xlsx")) as table:
        return [list(row.values()) for row in table]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Bills": [HEADER, *ROWS]},
        {"Bills": [["Bills of March"], [], HEADER, ROWS[0], [], ROWS[1], ["Total", None, 6.125]]},
        {"Bills": [["Bills"], *([None, *row] for row in [HEADER, *ROWS])]},
        {"Notes": [["Read me"]], "Inbox": [HEADER[:2], [1, "a"]], "Bills": [HEADER, *ROWS]},
        {"Old": [HEADER, ROWS[0]], "Bills": [HEADER, *ROWS], "hidden": ["Old"]},
    ],
    ids=["plain", "title and totals", "margin", "other sheets", "hidden sheet"],
)
def test_a_workbook_gives_the_prompts_and_labels_of_the_clean_csv(cli, sheets):
    save(**sheets)
    Path("clean.csv").write_text(CLEAN, "utf-8")
    expected, run = (
        cli("batch", "clean.csv", *TASK, "--examples", name, "--dry-run")
        for name in ("clean.csv", "book.xlsx")
    )
    assert (run.code, run.out) == (0, expected.out)
    assert "2026-04-03" in run.out


def test_typed_cells_read_as_plain_text():
    cells = {
        0.1 + 0.2: "0.3",
        1e-7: "0.0000001",
        1234567890123456: "1234567890123456",
        True: "TRUE",
        datetime(2026, 3, 13, 14, 30): "2026-03-13 14:30:00",
        time(9, 5): "09:05:00",
        timedelta(hours=30): "30:00:00",
    }
    save(Cells=[["text"], *([cell] for cell in cells)])
    assert rows_read() == [[text] for text in cells.values()]


def test_a_number_keeps_the_zeros_that_its_format_shows():
    with xlsxwriter.Workbook("book.xlsx") as book:
        cells = ["text", 501, 123456, 1.5]
        book.add_worksheet().write_column("A1", cells, book.add_format({"num_format": "00000"}))
    assert rows_read() == [["00501"], ["123456"], ["1.5"]]


def test_a_merged_cell_holds_for_each_of_its_rows():
    save(Rows=[["text", "label"], ["a", "bug"], ["b"], ["c"]], merge="B2:B3")
    assert rows_read() == [["a", "bug"], ["b", "bug"], ["c", ""]]


def test_sheets_that_fit_alike_need_the_flag(cli):
    save(March=[["text"], ["a"]], April=[["text"], ["b"]])
    run = cli("batch", "book.xlsx", *ECHO)
    assert (run.code, run.started) == (2, False)
    assert "'March', 'April'. Pick one with --sheet" in run.err
    assert cli("batch", "book.xlsx", *ECHO, "--sheet", "april").prompts == ["b"]


def test_a_sheet_that_is_picked_by_its_columns_is_named(cli):
    save(Notes=[["Read me"]], Inbox=[["text"], ["a"]])
    run = cli("batch", "-", *ECHO, stdin=Path("book.xlsx").read_bytes())
    assert run.prompts == ["a"]
    assert "only the sheet 'Inbox' is read" in run.err


def test_a_formula_gives_its_result_and_an_error_is_no_empty_label(cli):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([HEADER, *ROWS, ROWS[1]], 2):
            sheet.write_row(at, 0, [str(cell) for cell in row])
        sheet.write_formula("C4", "=1+1", None, 2)
        sheet.write_formula("C5", "=1/0", None, "#DIV/0!")
        sheet.write_formula("C6", "=1+1", None, "")
    assert [row[2] for row in rows_read()] == ["2", "#DIV/0!", "#UNCALCULATED!"]
    run = cli("eval", "book.xlsx", *TASK)
    assert (run.code, run.started) == (2, False)
    assert "book.xlsx, row 5: '#DIV/0!' in the column 'Total' is a formula" in run.err
    assert "book.xlsx, row 6: '#UNCALCULATED!'" in run.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--sheet", "May"), "no sheet 'May'. Its sheets are 'Sheet', 'March'"),
        (("--sheet", "Sheet"), "The sheet 'Sheet' of book.xlsx is empty"),
        (("--header-line", "9"), "is empty from row 9"),
        (("--encoding", "cp1251"), "has no encoding or delimiter"),
        (("--delimiter", ";"), "has no encoding or delimiter"),
    ],
)
def test_a_flag_that_does_not_fit_the_workbook_is_refused(cli, flags, cause):
    save(March=[["text"], ["a"]])
    assert cause in cli("batch", "book.xlsx", *ECHO, *flags).err


def test_sheet_needs_a_workbook(cli):
    assert "needs a workbook" in cli("batch", "-", *ECHO, "--sheet", "A", stdin=b"text\na").err


@pytest.mark.parametrize("damage", ["cut short", "password", "other archive", "bad XML"])
def test_a_file_that_is_no_readable_workbook_says_so(cli, damage):
    save(March=[["text"], ["a"]])
    path = Path("book.xlsx")
    if damage == "cut short":
        path.write_bytes(path.read_bytes()[:900])
    elif damage == "password":
        path.write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    else:
        with zipfile.ZipFile(path) as whole:
            parts = {name: whole.read(name) for name in whole.namelist()}
        parts["xl/worksheets/sheet2.xml"] = parts["xl/worksheets/sheet2.xml"][:-40]
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in parts.items() if damage == "bad XML" else [("a.txt", b"a")]:
                archive.writestr(name, data)
    run = cli("batch", "book.xlsx", *ECHO)
    assert run.code == 2
    assert "cannot be read as an .xlsx workbook" in run.err


def test_an_oversized_workbook_is_refused(cli, monkeypatch):
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet().write("XFD1000000", "stray")
    assert "reaches row 1,000,000 and column 16,384" in cli("batch", "book.xlsx", *ECHO).err
    monkeypatch.setattr(workbooks, "_MAX_UNPACKED_BYTES", 100)
    assert "unpacks to over" in cli("batch", "book.xlsx", *ECHO).err
