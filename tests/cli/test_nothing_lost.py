"""`batch` destroys no one's work, calls nothing unfinished done, and drops no input."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from asyncsdk import RequestError
from asyncsdk.cli.commands import batch

ECHO = ("batch", "in.csv", "-o", "out.csv", "-p", "{{ text }}")
SCHEMA = {"properties": {"category": {"type": "string"}, "total": {"type": "number"}}}
OUTPUT = Path("out.csv")


@pytest.fixture(autouse=True)
def files(cli):
    Path("in.csv").write_text("text\none\ntwo words\n")
    Path("schema.json").write_text(json.dumps({"type": "object", **SCHEMA}))
    Path("list.json").write_text(json.dumps({"type": "array", "items": {"type": "integer"}}))


def rows():
    with OUTPUT.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def correct():
    OUTPUT.write_bytes(OUTPUT.read_bytes().replace(b"one,one", b"one,corrected"))


def test_a_job_replaces_its_own_output_even_after_a_move(cli, tmp_path_factory, monkeypatch):
    assert cli(*ECHO).code == 0
    Path("in.csv").write_text("text\none\nthree\n")
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "job"))
    assert cli(*ECHO, "--max-tokens", "99").code == 0
    assert rows() == [["one", "one", ""], ["three", "three", ""]]


def test_corrections_stay_unless_overwrite_is_given(cli):
    cli(*ECHO)
    correct()
    run = cli(*ECHO)
    assert (run.code, rows()[0][1]) == (0, "corrected")
    assert (cli(*ECHO, "--overwrite").prompts, rows()[0][1]) == ([], "one")


@pytest.mark.parametrize("flags", [(), ("--no-resume",)])
def test_an_unrelated_file_stays(cli, flags):
    OUTPUT.write_text("precious")
    run = cli(*ECHO, *flags, replies=[RequestError] * 2)
    assert (run.code, run.started, OUTPUT.read_text()) == (2, False, "precious")


def test_the_output_of_another_input_stays(cli):
    cli(*ECHO)
    Path("other.csv").write_text("text\nthree\n")
    assert (cli("batch", "other.csv", *ECHO[2:]).code, rows()[0][0]) == (2, "one")


def test_a_correction_saved_during_the_run_stays_and_so_do_the_new_rows(cli, monkeypatch):
    cli(*ECHO)
    monkeypatch.setattr(batch, "cut_off", lambda _: correct())
    run = cli(*ECHO)
    (aside,) = Path().glob("out.*.csv")
    assert (run.code, rows()[0][1], aside.name in run.err) == (2, "corrected", True)
    assert "one,one" in aside.read_text()


@pytest.mark.parametrize("is_corrected", [False, True])
def test_with_no_record_of_outputs_only_an_equal_one_is_replaced(cli, is_corrected):
    cli(*ECHO)
    with closing(sqlite3.connect("out.csv.checkpoint", isolation_level=None)) as database:
        database.executescript("DROP TABLE outputs; DROP TABLE stamps")
    if is_corrected:
        correct()
    assert (cli(*ECHO).code, rows()[0][1]) == ((2, "corrected") if is_corrected else (0, "one"))


def test_cut_off_text_is_kept_marked_and_counted_also_when_restored(cli):
    for counts in ("1 computed, 0 restored", "0 computed, 1 restored"):
        run = cli(*ECHO, "--max-tokens", "1")
        assert (run.code, run.err.splitlines()[-1]) == (1, f"{counts}, 0 failed, 1 cut off.")
        assert rows()[1][1] == "two "
        assert rows()[1][2].startswith("TruncatedOutputError: The answer was cut off")


def test_a_row_that_closing_changed_is_marked_and_is_no_label(cli):
    flags = ("--schema", "list.json", "--max-tokens", "2", "-O", "on_limit=close", "--evidence")
    run = cli(*ECHO, *flags, "--concurrency", "1", replies=[[1], [10, 20345]])
    assert (run.code, run.err) == (0, "1 computed, 0 restored, 0 failed, 1 closed early.\n")
    assert rows()[1][1:3] == ["[10]", "0.0"]
    assert rows()[1][3].startswith("ClosedEarly: ")
    assert "out.csv, line 3" in cli("eval", "out.csv", *ECHO[4:], "--schema", "list.json").err


def examples_from(cli, *files, schema=("--schema", "schema.json")):
    flags = [flag for name in files for flag in ("--examples", name)]
    run = cli("batch", "in.csv", *ECHO[4:], *flags, *schema, replies=[{}] * 2)
    if run.code == 2:
        return run.err
    messages = run.engine.requests[0].prompt.messages
    return sorted(each["content"] for each in messages if each["role"] == "assistant")


def test_every_file_of_examples_is_read(cli):
    Path("a.csv").write_text("text,label\none,A\n")
    Path("b.jsonl").write_text('{"text": "two", "label": "B"}\n{"text": "x", "Label": "C"}')
    assert examples_from(cli, "a.csv", "b.jsonl", schema=()) == ["A", "B", "C"]


def test_another_repeated_flag_is_named(cli):
    assert "--system is given 2 times" in cli(*ECHO, "--system", "a", "--system", "b").err


def test_a_key_may_be_spelled_differently_from_line_to_line(cli):
    Path("in.jsonl").write_text('{"text": "one"}\n{"Text": "two"}\n{"text": "a", "TEXT": "b"}\n')
    assert sorted(cli("batch", "in.jsonl", "-p", "<{{ text }}>").prompts) == [
        "<a>",
        "<one>",
        "<two>",
    ]


def test_quote_marks_do_not_merge_the_rows_of_an_unquoted_tsv(cli):
    def prompts(content):
        Path("in.tsv").write_text(content)
        run = cli("batch", "in.tsv", "-p", "{{ text }}", "--concurrency", "1")
        return run.err if run.code else run.prompts

    merged = '1\t"Best screen\n2\tfine\n3\tit is 15"\n'
    for doubtful in (merged, merged.replace("2\tfine", "2"), '"Best\t15"\n'):
        assert "in.tsv, line 2" in prompts(f"id\ttext\n{doubtful}")
    assert "in.tsv, line 2" in prompts(f"id\ttext\n{merged}".replace("\t", "|"))
    assert prompts('id\ttext\n1\t"Best" screen\n2\t15"\n') == ['"Best" screen', '15"']
    assert prompts('id\ttext\n1\t"Tea\t2\nBun\t3"\n') == ["Tea\t2\nBun\t3"]
    assert prompts('id\ttext\n1\t"two\nlines"\n') == ["two\nlines"]
    assert "in.tsv, line 2" in prompts(f"id\ttext\n{merged}4\n")
    assert "in.tsv, line 2" in prompts('text\n"Best screen\nfine\nit is 15"\n')


@pytest.mark.parametrize(
    ("content", "totals"),
    [
        ("text,category,total\na,x,1.250\n", [1.25]),
        ("text;category;total\na;x;1.250\nb;x;12.5\n", [1.25, 12.5]),
        ("text;category;total\na;x;12\nb;x;1.250\n", None),
    ],
)
def test_a_point_that_may_group_thousands_is_not_guessed(cli, content, totals):
    Path("labels.csv").write_text(content)
    read = examples_from(cli, "labels.csv")
    if totals is None:
        assert "labels.csv, line 3: 1.250 in the column 'total' could be 1250 or 1.25" in read
    else:
        assert [json.loads(each)["total"] for each in read] == totals


@pytest.mark.parametrize(
    ("columns", "schema"),
    [
        ("Category,category", ("--schema", "schema.json")),
        ("category,result_category", ("--schema", "schema.json")),
        ("Label,result", ()),
    ],
)
def test_a_correction_in_a_column_beside_the_models_is_not_ignored(cli, columns, schema):
    Path("labels.csv").write_text(f"text,{columns},total\na,,bug,1\nb,bug,bug,1\nc,billing,bug,1\n")
    read = examples_from(cli, "labels.csv", schema=schema)
    assert "labels.csv, line 4: " in read
    assert f"but {columns.partition(',')[0]!r} has 'billing'" in read


def test_the_formula_guard_comes_off_when_an_output_is_read_back(cli):
    cells = ["+44 20 7946 0958", "=1", "'=1", "'quoted'", "-5", "'-5"]
    Path("in.jsonl").write_text("".join(json.dumps({"text": cell}) + "\n" for cell in cells))
    cli("batch", "in.jsonl", *ECHO[2:])
    assert rows()[0][0] == "'+44 20 7946 0958"
    assert cli("batch", "out.csv", *ECHO[4:], "--concurrency", "1").prompts == cells
