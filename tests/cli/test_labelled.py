"""`eval`, and `batch` with examples and evidence."""

import csv
import json
from pathlib import Path

import pytest

from asyncsdk.cli.review.labels import labels_in
from asyncsdk.cli.tables import open_table
from asyncsdk.cli.templates import Templates

SCHEMA = {
    "type": "object",
    "properties": {
        "vendor": {"type": "string", "format": "quote"},
        "total": {"type": ["number", "null"]},
        "paid": {"type": "boolean"},
        "kind": {"enum": ["bill", "refund"]},
    },
    "required": ["vendor", "total", "paid"],
}
TASK = ("--prompt", "{{ text }}", "--schema", "schema.json")
CLEAN = "text,vendor,total,paid,kind\n007 billed 5,007,5,true,bill\nBolt wrote,Bolt,,false,\n"
ANSWERS = [
    {"vendor": "007", "total": 5, "paid": True, "kind": "bill"},
    {"vendor": "Bolt", "total": None, "paid": False},
]
ROWS = [{"text": text} for text in ("007 billed 5", "Bolt wrote")]
FORMS = {
    "clean.csv": CLEAN,
    "sheet.csv": "My labels\n\nText;Vendor;Total;Paid;Kind\n007 billed 5;007 ;5;TRUE;Bill\n;;;;\n"
    "Bolt wrote;Bolt;;FALSE;\n",
    "flat.jsonl": "\n".join(
        json.dumps(row | each) for row, each in zip(ROWS, ANSWERS, strict=True)
    ),
    "array.json": json.dumps(
        [row | x for row, x in zip(ROWS, ANSWERS, strict=True)], indent=2
    ).replace("null", "NaN"),
    "office.csv": "text;vendor;total;paid;kind\n;;EUR;;\n007 billed 5;007;5 €;yes;bill\n"
    "Bolt wrote;BOLT;N/A;no;-\nTotal;;5 €;;\n",
    "whole.jsonl": "\n".join(
        json.dumps(row | {"kind": "other", "label": each})
        for row, each in zip(ROWS, ANSWERS, strict=True)
    ),
}


@pytest.fixture(autouse=True)
def files(cli):
    for name, text in {
        **FORMS,
        "schema.json": json.dumps(SCHEMA),
        "in.csv": "text\nBolt\n",
    }.items():
        Path(name).write_text(text, "utf-8")


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_same_examples(cli, name):
    run = cli("batch", "in.csv", *TASK, "--examples", name, replies=[ANSWERS[1]])
    turns = [each["content"] for each in run.engine.requests[0].prompt.messages[1:]]
    assert turns == [
        ROWS[0]["text"],
        json.dumps(ANSWERS[0]),
        ROWS[1]["text"],
        json.dumps(ANSWERS[1]),
        "Bolt",
    ]


def test_eval_prints_the_scores_and_the_mistakes(cli):
    replies = [ANSWERS[0], ANSWERS[1] | {"total": 3}]
    arguments = ("eval", "sheet.csv", *TASK, "--concurrency", "1")
    run = cli(*arguments, replies=replies)
    lines = [line.split() for line in run.out.splitlines()]
    assert run.code == 0
    assert ["/total", "0.50", "1.00", "0.67", "0.50"] in lines
    assert ["sheet.csv,", "line", "6", "/total", "null", "3", "1.00"] in lines
    report = json.loads(cli(*arguments, "--json", replies=replies).out)
    assert (report["recall"], report["fields"]["/total"]["precision"]) == (1, 0.5)
    assert report["thresholds"] == dict.fromkeys(["0.8", "0.9", "0.95", "0.99"])  # Too few rows.
    assert report["row_thresholds"] == report["thresholds"]
    assert [(x["file"], x["row"], x["actual"]) for x in report["mistakes"]] == [("sheet.csv", 6, 3)]


def test_eval_takes_labels_from_a_named_column(cli):
    flags = ("--prompt", "{{ text }}", "--choice", "bill", "--choice", "refund", "--json")
    Path("kinds.csv").write_text("text,Kind\na,Bill\nb,refund\n")
    run = cli("eval", "kinds.csv", *flags, "--label", "kind", replies=["bill", "bill"])
    assert json.loads(run.out)["accuracy"] == 0.5


def test_batch_adds_columns_that_eval_can_read_back(cli):
    cli("batch", "in.csv", "-o", "out.csv", *TASK, "--evidence", replies=[ANSWERS[1]])
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert list(row)[:6] == [
        "text",
        "vendor",
        "vendor_probability",
        "vendor_span",
        "total",
        "total_probability",
    ]
    assert (row["vendor_probability"], row["vendor_span"], row["kind_probability"]) == (
        "1.0",
        "[0, 4]",
        "",
    )
    assert "total_span" not in row
    assert json.loads(cli("eval", "out.csv", *TASK, "--json", replies=[ANSWERS[1]]).out)["f1"] == 1


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        (
            ("eval",),
            CLEAN.replace(",5,", ",five,"),
            "line 2: 'five' in the column 'total' does not fit",
        ),
        (("eval",), "text,vendor\na,a\n", "no column 'total'"),
        (("eval",), "text,other\na,a\n", "Name one with --label"),
        (
            ("eval",),
            "text,vendor,total,paid,kind,error\na,,,,,TimeoutError: late\n",
            "failed on it",
        ),
        (("eval",), "text,label\n", "has no rows"),
        (("batch", "in.csv", "--examples"), CLEAN.replace(",Bolt", ",Acme"), "line 3: 'Acme' in"),
    ],
)
def test_a_bad_file_is_named_before_the_model_loads(cli, command, text, cause):
    Path("bad.csv").write_text(text)
    run = cli(*command, "bad.csv", *TASK)
    assert (run.code, run.started) == (2, False)
    assert cause in run.err


@pytest.mark.parametrize("flag", [("--nearest", "2"), ("--label", "kind")])
def test_a_flag_that_needs_examples_says_so(cli, flag):
    assert "needs --examples" in cli("batch", "in.csv", *TASK, *flag).err


def test_a_dry_run_and_explain_show_the_whole_prompt(cli):
    flags = ("--examples", "clean.csv", "--nearest", "1", "--system", "Read it.", "--dry-run")
    run = cli("batch", "in.csv", *TASK, *flags)
    whole = json.loads(run.out)["whole_prompt"]
    assert not run.started
    assert whole.startswith("[system]\nRead it.")
    assert whole.endswith(
        f"[user]\nBolt wrote\n\n[assistant]\n{json.dumps(ANSWERS[1])}\n\n[user]\nBolt"
    )
    explained = cli("explain", "--choice", "bill", "--system", "Read it.", "--prompt", "Bolt").out
    assert '[system]\nRead it.\n\n[user]\n"Bolt"\n' in explained


def test_the_answer_is_the_result_that_batch_added(cli):
    Path("out.csv").write_text("text,result,result_result\na,old,new\n")
    run = cli("eval", "out.csv", "--prompt", "{{ text }}", "--json", replies=["new"])
    assert json.loads(run.out)["f1"] == 1


def test_one_error_names_the_bad_cells_of_every_file(cli):
    Path("a.csv").write_text("text,vendor,total,paid,kind\nBolt,Acme,five,maybe,gift\nb,b,1,,\n")
    Path("b.json").write_text('[{"text": "a", "vendor": "a", "total": [1], "paid": true}]')
    Path("c.csv").write_text("text,vendor,total,paid,kind\n\na,a,#REF!,true,bill\n")
    run = cli("eval", "c.csv", *TASK, "--examples", "a.csv", "--examples", "b.json")
    assert (run.code, run.started) == (2, False)
    heading, *lines = run.err.splitlines()
    assert heading == "Error: There are 7 problems."
    assert sorted(line.partition(" in the column ")[0] for line in lines) == [
        *(f"a.csv, line 2: {cell!r}" for cell in ("Acme", "five", "gift", "maybe")),
        "a.csv, line 3: the empty cell",
        "b.json, item 1: [1]",
        "c.csv, line 3: '#REF!'",
    ]


def test_a_long_list_of_bad_cells_ends_with_a_count(cli):
    Path("bad.csv").write_text("text,label\n" + "a,maybe\n" * 50)
    lines = cli("eval", "bad.csv", "-p", "{{ text }}", "--choice", "yes").err.splitlines()
    assert (len(lines), lines[-1]) == (22, "... and 30 more.")


def test_chosen_rows_are_read_whatever_the_others_hold():
    Path("out.csv").write_text(CLEAN + "odd,?,?,?,?\n")
    with open_table(Path("out.csv")) as table:
        templates = Templates("{{ text }}", None)
        checked = {3: dict(table.with_lines())[3]}
        (row,) = labels_in(table, templates, SCHEMA, checked=checked)
    assert (row.prompt, row.value, row.place) == ("Bolt wrote", ANSWERS[1], "out.csv, line 3")
