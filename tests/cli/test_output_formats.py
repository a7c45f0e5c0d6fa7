"""What `batch` writes opens rightly in a spreadsheet, and is read back unchanged."""

import codecs
import json
from datetime import date
from pathlib import Path

import openpyxl
import pytest

from asyncsdk.cli.outputs import formats

BATCH = ("batch", "in.jsonl", "-p", "{{ id }}", "--schema", "any.json", "--concurrency", "1")
AWKWARD = [
    *("=1+1", "'=1", "@a", "http://example.com", "007", "1e5", "TRUE", "2026-03-04", "N/A"),
    *("<r><t>x</t></r>", "<r>", "_x0041_", "a\x01b", "a\r\nb", " padded ", "é雨🌩", "a\ud83d"),
    *("a\n\ufeffb", 'a "b", c', "", None, True, 0, -1.5, 12.0, 0.1 + 0.2, 1e22, 1e-7, 10**20 + 1),
    *(123456789012, [1, "é"], {"a": None}),
]


@pytest.fixture(autouse=True)
def schema(cli):
    Path("any.json").write_text('{"type": "object", "properties": {"value": {}}}')


def write_input(*cells):
    rows = ({"id": f"row {at}", "cell": cell} for at, cell in enumerate(cells))
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_a_workbook_has_typed_cells_and_no_formula_or_link(cli):
    cells = ["=1+1", "http://example.com", "007", "<r><t>x</t></r>", 12.5, True, 10**20 + 1, [1]]
    write_input(*cells)
    assert cli(*BATCH, "-o", "out.xlsx", replies=[{"value": x} for x in cells]).code == 0
    sheet = openpyxl.load_workbook("out.xlsx").active
    header = [cell.value for cell in sheet[1]]
    assert header == ["id", "cell", "value", "error", "review", "reviewed", "review_stamp"]
    for column in "BC":
        written = sheet[column][1:]
        assert [cell.value for cell in written] == [*cells[:6], str(10**20 + 1), "[1]"]
        assert "".join(cell.data_type for cell in written) == "ssssnbss"
        assert not any(cell.hyperlink for cell in written)
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:G9")
    assert sheet.column_dimensions["G"].hidden
    assert [str(each.sqref) for each in sheet.conditional_formatting] == ["A2:G9"]


def test_a_workbooks_dates_and_numbers_keep_their_types(cli):
    book = openpyxl.Workbook()
    for row in [("id", "day", "count", "code"), ("a", date(2026, 3, 4), 7, "7")]:
        book.active.append(row)
    book.save("in.xlsx")
    cli("batch", "in.xlsx", "-o", "out.xlsx", "-p", "{{ id }}")
    _, day, count, code, *_ = (x.value for x in openpyxl.load_workbook("out.xlsx").active[2])
    assert (day.date(), count, code) == (date(2026, 3, 4), 7, "7")


@pytest.mark.parametrize("name", ["out.xlsx", "out.csv", "out.tsv", "out.jsonl"])
def test_no_cell_looks_corrected_only_for_having_been_written(cli, name):
    write_input(*AWKWARD)
    replies = [json.dumps({"value": cell}) for cell in AWKWARD]
    counts = cli(*BATCH, "-o", name, replies=replies).err.replace("computed", "restored").split()[0]
    if name != "out.xlsx":  # The same rows in other bytes.
        Path(name).write_bytes(Path(name).read_bytes() + b"\n")
    run = cli(*BATCH, "-o", name, replies=["no"])
    assert f"0 computed, {counts} restored" in run.err
    assert "checked" not in run.err
    assert "not in the input" not in run.err
    assert b"review" not in Path(name).read_bytes()


def test_a_cell_that_excel_cannot_hold_is_named_and_no_row_is_lost(cli):
    write_input("short", "x" * 32_768)
    run = cli(*BATCH, "-o", "out.xlsx")
    assert (run.code, run.started) == (2, False)
    assert "row 2 has 32,768 in the column 'cell'" in run.err
    write_input("short")
    long = {"value": "🌩" * 16_384}
    run = cli(*BATCH, "-o", "out.xlsx", "--no-resume", "--max-tokens", "9000", replies=[long])
    (aside,) = Path().glob("out.*")
    assert (run.code, aside.name in run.err) == (2, True)
    assert json.loads(aside.read_text(encoding="utf-8"))["value"] == long["value"]


def test_too_many_rows_for_a_sheet_are_refused_before_the_model_loads(cli, monkeypatch):
    monkeypatch.setattr(formats, "_MAX_ROWS", 2)
    write_input(1, 2, 3)
    run = cli(*BATCH, "-o", "out.xlsx")
    assert (run.code, run.started, "only 2 rows" in run.err) == (2, False, True)


@pytest.mark.parametrize(
    ("text", "flags", "has_mark"),
    [("Žluť 雨", (), True), ("plain", (), False), ("Žluť 雨", ("--verbatim",), False)],
)
def test_a_csv_has_a_byte_order_mark_where_excel_needs_one(cli, text, flags, has_mark):
    write_input(text)
    cli("batch", "in.jsonl", "-p", "{{ cell }}", "-o", "out.csv", *flags)
    assert Path("out.csv").read_bytes().startswith(codecs.BOM_UTF8) == has_mark
    assert cli("batch", "out.csv", "-p", "{{ id }} {{ result }}").prompts == [f"row 0 {text}"]
