import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncsdk import ConfigError
from asyncsdk.cli.tables import open_table

CLEAN = 'id,text\n007,"Olá, mundo; “sim”"\n1.50,"duas\nlinhas"\nNA,"diz ""não"""\n'
ROWS = [["007", "Olá, mundo; “sim”"], ["1.50", "duas\nlinhas"], ["NA", 'diz "não"']]


def delimited(delimiter):
    return CLEAN.replace(',"', f'{delimiter}"').replace("id,", f"id{delimiter}")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="table.csv", wanted=("text",), **how):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(folder / name, wanted, **how) as table:
            rows = [list(row.values()) for row in table]
            assert table.size == len(rows)
            return table.columns, rows

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "pipes": delimited("|"),
    "spaces after commas": delimited(", "),
    "declared delimiter": "sep=:\n" + delimited(":"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "empty rows": "\n,\n" + CLEAN.replace("\nNA", "\n\n , \nNA") + ",\n\n",
    "title": "Lines of March\n" + CLEAN,
    "title with a comma": "Lines, March\n" + delimited(";"),
    "padded title": "Lines of March,\nExported today,\n,\n" + CLEAN,
    "trailing delimiters": CLEAN.replace('"\n', '",,\n').replace("text", "text,,"),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "all at once": ("Report;\n;\n" + delimited(";")).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("wanted", [("text",), ()])
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_table(read, way, wanted):
    assert read(SAVED[way], wanted=wanted) == (["id", "text"], ROWS)


@given(
    rows=st.lists(
        st.lists(st.text('ab ,;\t|"\né=', max_size=8), min_size=3, max_size=3).filter(
            lambda cells: any(map(str.strip, cells))
        ),
        max_size=6,
    ),
    delimiter=st.sampled_from(",;\t"),
    title=st.booleans(),
)
def test_what_a_spreadsheet_writes_is_read_back(read, rows, delimiter, title):
    file = io.StringIO()
    header = ["Id", "Text", "Note"]
    csv.writer(file, delimiter=delimiter).writerows([["Report", "", ""]] * title + [header, *rows])
    assert read(file.getvalue()) == (header, rows)


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("text\nOne, two\nThree, four\n", ["text"], [["One, two"], ["Three, four"]]),
        ('text\n"One, two"\ntext\n', ["text"], [["One, two"], ["text"]]),
        ("Lines\n\ntext\nOne\n", ["text"], [["One"]]),
        (",text\n0,a\n", ["column_1", "text"], [["0", "a"]]),
        ("text,note\na\nb,c\n", ["text", "note"], [["a", ""], ["b", "c"]]),
        ("id,text\n1,a\n\ufeffid,text\n2,b\n", ["id", "text"], [["1", "a"], ["2", "b"]]),
        ('id\ttext\n1\t"So" he said\n', ["id", "text"], [["1", '"So" he said']]),
        ("id,text\n", ["id", "text"], []),
        ('id," text"\n1,a\n', ["id", "text"], [["1", "a"]]),
        ("id,text\n1," + "x" * 200_000, ["id", "text"], [["1", "x" * 200_000]]),
        (
            '{"text": "007"}\r\n\n{"text": "a\u2028b", "n": 7}',
            ["text", "n"],
            [["007"], ["a\u2028b", 7]],
        ),
    ],
    ids=lambda it: f"{it!s:.20}",
)
def test_odd_but_clear_files(read, content, columns, rows):
    assert read(content) == (columns, rows)


def test_a_cell_that_equals_a_wanted_name_is_no_header(read):
    assert read("id,kind\n1,image\n2,text\n3,image\n")[0] == ["id", "kind"]


def test_flags_overrule_the_guesses(read):
    content = "x:y\nid:text\n1:ação\n".encode("mac_roman")
    how = {"encoding": "mac_roman", "delimiter": ":", "header_line": 2}
    assert read(content, **how) == (["id", "text"], [["1", "ação"]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n \n", "is empty"),
        (b"PK\x03\x04...", "workbook"),
        (b"%PDF-1.4\n%\xe2\xe3\n", "PDF"),
        (b"\x1f\x8b\x08\x00gzip\x9c\xed\xbd\x07\x60\x1c\x49\x96\x25\x26", "NUL"),
        ("id,text\n1,a\n2,b, c\n3,d\n", "line 3: it has 3 cells"),
        ("id,text\n1,a, b\n2,c, d\n", "line 2: it has 3 cells"),
        ('id,text\n1,a\n2,"open\n3,c\n', "line 3: a quoted cell"),
        ("text,text\na,b\n", "'text' 2 times"),
        ("id,text\n1,é\n".encode() + "2,é\n".encode("cp1252"), "line 3: this is not UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "not utf-16"),
        ("id,text\n1," + "a" * 99 + "\0\n", "NUL"),
        ('{"text": "a"}\n{"text": \n', "line 2: this is not a whole JSON object"),
        ('{"text": "a"}\n[1]\n', "line 2: this is JSON, but not an object"),
    ],
    ids=lambda it: f"{it!s:.20}",
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(read, content, cause):
    with pytest.raises(ConfigError, match=cause):
        read(content)
