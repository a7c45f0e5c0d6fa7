import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncsdk import ConfigError
from asyncsdk.cli.tables import open_table
from asyncsdk.cli.tables.text import decode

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
        (gzip.compress(CLEAN.encode(), mtime=0), "NUL"),
        ("id,text\n1,a\n2,b, c\n3,d\n", "line 3: it has 3 cells"),
        ("id,text\n1,a, b\n2,c, d\n", "line 2: it has 3 cells"),
        ('id,text\n1,a\n2,"open\n3,c\n', "line 3: a quoted cell"),
        ("text,text\na,b\n", "'text' 2 times"),
        ("id,text\n1,a, b\n2,c\n3,d, e\n4,f\n5,g\n", "(?s)2 problems.*line 2: .*line 4: "),
        ('[{"text": "a"}, 1, "b"]', "(?s)item 2: this is JSON, but not an object.*item 3"),
        ('[{"text": "a"},\n{"text": }]', "not one whole JSON array.*line 2"),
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


@pytest.mark.parametrize("name", ["table.json", "table.txt"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_a_table(read, name, indent):
    content = json.dumps([{"id": id, "text": text} for id, text in ROWS], indent=indent)
    assert read(content.encode("utf-8-sig"), name) == (["id", "text"], ROWS)


def test_a_json_file_may_hold_lines_but_not_one_spread_object(read):
    assert read('{ "text": "a"}\n{"text": "b"}', "table.json") == (["text"], [["a"], ["b"]])
    with pytest.raises(ConfigError, match="not an array with an object for each row"):
        read(json.dumps({"rows": [{"text": "a"}]}, indent=2), "table.json")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Мой заказ так и не пришёл"),
        ("koi8-r", "Мой заказ так и не пришёл"),
        ("cp1250", "Zamówienie nie dotarło. Proszę o zwrot pieniędzy"),
        ("cp1250", "Objednávka ještě nepřišla. Děkuji"),
        ("gbk", "我的订单还没有到，请退款"),
        ("big5", "我的訂單還沒有到，請退款"),
        ("cp932", "注文した商品がまだ届きません"),
        ("cp1252", "We paid £54.20 at the café"),
        ("cp1252", "Die Größe stimmt nicht für Müller"),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 20_000])
def test_an_older_encoding_is_found_and_shown(read, capsys, encoding, text, plain_rows):
    content = "id,text\n" + "1,my order never arrived\n" * plain_rows + f"2,{text}\n"
    assert read(content.encode(encoding))[1][-1] == ["2", text]
    assert text[:12] in capsys.readouterr().err


@given(
    start=st.sampled_from(["", "BM", "ID3", "+AGE-", "~{<:~}", "\x1b$B", '<meta charset="sjis">']),
    text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")),
)
def test_utf8_is_never_misread(start, text):
    assert decode((start + text).encode(), "text") == start + text


SALES = "text,count,amount\nPens,2,1.50\nInk,3,20.25\n"


@pytest.mark.parametrize(
    "end",
    [
        "Total,5,21.75",
        "TOTAL:,,£21.75",
        'Summe,5,"21,75"',
        "Total,-,21.75",
        "Grand total,,99",
        ",5,21.75",
        "Subtotal,5,21.75\nTotal,5,21.75",
    ],
)
def test_a_totals_row_is_skipped_with_a_notice(read, capsys, end):
    content = f"{SALES}{end}\n"
    if "21,75" in end:
        content = content.replace("1.50", '"1,50"').replace("20.25", '"20,25"')
    assert [row[0] for row in read(content)[1]] == ["Pens", "Ink"]
    assert "line 4 is skipped as a row of totals" in capsys.readouterr().err
    assert len(read(content, all_rows=True)[1]) == content.count("\n") - 1


@pytest.mark.parametrize(
    "content",
    [
        SALES + "Total recall,5,21.75",
        SALES + "Total loss of signal,,",
        SALES + "Total,1,54.20",
        SALES + "Paper,5,21.75",
        SALES + ",1,2.00",
        SALES + "Total,5,21.75\na,1,1\nb,1,1\nc,1,1",
        "text\nPens\nTotal",
        "text\nfree\n£5\n12",
        "text,label\nPens,item\nInk,item\nTotal,sum",
        "text,label\nPens,0\nSum,1\nTotal,1",
        "id,text\n1,Pens\n2,Ink\n3,Total",
        "id,text\n1,Pens\n2,Ink\n3,",
        "text,amount\nkg,\nInk,3\nPens,4",
        "text,amount\nPens,unknown\nInk,3\nPens,4",
        "text,amount\n,N/A\nInk,3\nPens,4",
        "text,amount\n(laughs),\nInk,3\nPens,4",
    ],
)
def test_a_real_row_is_not_taken_for_totals_or_units(read, content):
    assert len(read(content)[1]) == content.count("\n")


def test_a_stray_byte_in_utf_8_is_named_and_garbles_nothing(read):
    with pytest.raises(ConfigError, match="line 4: this is not utf-8"):
        read("text\ncafé\nZoë\n".encode() + "José\n".encode("cp1252"))


@pytest.mark.parametrize("row", ["1,Acme billed", "1,Zoë billed for ink", "1,café and paper"])
def test_a_stray_nul_is_named_and_is_no_sign_of_utf_16(read, row):
    for at in range(len(row) + 1):
        with pytest.raises(ConfigError, match=r"line 2: .* a NUL byte"):
            read(f"id,text\n{row[:at]}\0{row[at:]}\n2,Ink\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["上海《书》上上的订单还没有到" * 9, "ਮੇਰਾ ਆਰਡਰ ਨਹੀਂ ਆਇਆ"], ids=len)
def test_utf_16_may_have_the_byte_of_a_line_break_in_its_letters(read, encoding, text):
    assert read(("id,text\n" + f"1,{text}\n" * 5).encode(encoding))[1] == [["1", text]] * 5


def test_totals_that_do_not_add_up_are_kept_with_a_notice(read, capsys):
    assert read(SALES + "Total,1,54.20")[1][-1] == ["Total", "1", "54.20"]
    assert "line 4 looks like totals, but it is read as a row" in capsys.readouterr().err


@pytest.mark.parametrize("units", [",pcs,EUR", "(name),(m2),[£]", ",,€", "-,-,kg", ",-,-"])
def test_a_units_row_is_skipped_with_a_notice(read, capsys, units):
    assert read(SALES.replace("\n", f"\n{units}\n", 1)) == read(SALES)
    assert "line 2 is skipped as a row of units" in capsys.readouterr().err
