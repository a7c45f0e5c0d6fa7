"""The review loop: `batch --precision`, and a person who corrects the output in place."""

import csv
import json
import math
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import openpyxl
import pytest
from pydantic import BaseModel

from asyncsdk import Delta, Logprob, Quote, RequestError
from asyncsdk.cli.review.stamps import checked_lines, is_resaved
from asyncsdk.cli.tables import open_table
from asyncsdk.tasks.evaluation.run import record_trained
from tests.batch.released_runs import COMMAND_CHECKPOINT


class Bill(BaseModel):
    vendor: Quote
    total: float | None


class Wider(Bill):
    paid: bool = False


TASK = ("--schema", f"{__name__}:Bill", "-p", "{{ text }}")
PLAIN = ("batch", "inbox.xlsx", "-o", "answers.xlsx", *TASK)
LOOP = (*PLAIN, "--examples", "checked.xlsx", "--precision", "0.9")
INBOX = ["Acme billed 10", "Bolt owes 20", "Core billed 30", "Bolt owes 20", "Dyna owes 40"]


def model(request):
    """It is sure and right about "billed". After "owes" it misses the total, and is unsure."""
    vendor, verb, total = request.prompt.user_text().split()
    if verb == "breaks":
        return RequestError("Too long.")
    total, chance = (total, 0.95) if verb == "billed" else ("null", 0.4)
    tokens = [(f'{{"vendor": "{vendor}"', 0.9), (f', "total": {total}', chance), ("}", 1)]
    return tuple(Delta(text=x, logprobs=(Logprob(0, x, math.log(p)),)) for x, p in tokens)


def save(name, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(name)


def save_inbox(texts):
    save("inbox.xlsx", ("id", "text"), *((f"{at:03}", text) for at, text in enumerate(texts)))


def save_checked(right, wrong):
    verbs = ["billed"] * right + ["owes"] * wrong
    rows = ((f"V{at} {verb} {at}", f"V{at}", at) for at, verb in enumerate(verbs))
    save("checked.xlsx", ("text", "vendor", "total"), *rows)


def read(name="answers.xlsx"):
    header, *rows = openpyxl.load_workbook(name).worksheets[0].iter_rows(values_only=True)
    return [dict(zip(header, row, strict=True)) for row in rows]


def column(name):
    return [row[name] for row in read()]


@contextmanager
def in_excel():
    """Yield the rows to change. They are saved as a new workbook."""
    yield (rows := read())
    names = list(dict.fromkeys(name for row in rows for name in row))
    save("answers.xlsx", names, *([row.get(name) for name in names] for row in rows))


def shown(request):
    messages = request.prompt.messages[:-1]
    return [each["content"] for each in messages if each["role"] == "user"]


@pytest.fixture
def run(cli):
    save_inbox(INBOX)
    save_checked(40, 20)

    def run(*argv, code=0):
        seen = cli(*argv, respond=model)
        assert seen.code == code, seen.err
        seen.asked = [request.prompt.user_text() for request in seen.engine.requests]
        return seen

    return run


def test_unsure_rows_name_their_least_sure_field_and_a_rerun_is_free(run):
    save_inbox([*INBOX, "Echo breaks 1", "V50 owes 50"])
    first = run(*LOOP, code=1)
    assert column("review") == [None, "total", None, "total", "total", "error", None]
    assert column("total")[-1] == 50  # From the checked row with that text.
    assert "total_probability" not in read()[0]
    assert "2 of 6 unchecked rows need no reading. With 90% confidence, at least 90%" in first.err
    assert all(x.prompt.user_text() not in shown(x) for x in first.engine.requests)
    assert run(*LOOP, code=1).asked == ["Echo breaks 1"]
    assert not Path("answers.xlsx.backups").exists()


@pytest.mark.parametrize(
    ("right", "wrong", "advice"), [(10, 5, "Add about 23 more"), (0, 30, "Even the surest")]
)
def test_it_says_why_no_row_can_go_unread(run, right, wrong, advice):
    save_checked(right, wrong)
    assert f"got {right} wholly right, cannot show 90%. {advice}" in run(*LOOP).err
    assert all(column("review"))


def test_repeats_of_a_checked_row_are_no_evidence(run):
    save("checked.xlsx", ("text", "vendor", "total"), *[("A billed 1", "A", 1)] * 50)
    assert "No row can go unread: 1 checked" in run(*LOOP).err


@pytest.mark.parametrize("command", [LOOP, PLAIN, (*PLAIN, "--no-resume")])
def test_a_persons_cells_outlast_every_rerun(run, command):
    run(*command)
    with in_excel() as rows:
        rows[1] |= {"total": "£20.50", "notes": "by phone"}
        rows[2] |= {"review": " OK"}
        rows[0] |= {"total": "10", "id": "first", "error": "see me"}  # Only retyped.
        rows[4] |= {"review": "ask Bob"}
        rows.reverse()
    rerun = run(*command)
    assert not {"Bolt owes 20", "Core billed 30"} & set(rerun.asked)
    assert "row 2: only ok confirms a row" in rerun.err
    acme = next(x for x in rerun.engine.requests if x.prompt.user_text() == "Acme billed 10")
    assert "Core billed 30" in shown(acme) or command == LOOP
    for _ in range(2):
        assert column("total") == [10, "£20.50", 30, 20.5, None]
        assert column("reviewed") == [None, "corrected", "ok", None, None]
        assert column("review") == [None, None, None, None, "ask Bob"]
        assert column("notes") == [None, "by phone", None, None, None]
        assert (column("id")[:2], column("error")[0]) == (["first", "001"], "see me")
        run(*command)
    assert read("answers.xlsx.backups/1.xlsx")[0]["review"] == "ask Bob"


def test_corrected_rows_are_examples_but_not_part_of_the_sample(run):
    save_inbox([*INBOX, "Dyna owes 41"])
    run(*LOOP)
    with in_excel() as rows:
        rows[4]["total"] = 40
    rerun = run(*LOOP)
    (near,) = (x for x in rerun.engine.requests if x.prompt.user_text() == "Dyna owes 41")
    assert shown(near)[-1] == "Dyna owes 40"
    assert "if the 60 checked rows are a random sample" in rerun.err
    other = ("batch", "inbox.xlsx", *TASK, "--examples", "answers.xlsx")
    assert "chosen at random" in run(*other, "--precision", "0.9", code=2).err
    again = run(*other)
    assert "Dyna owes 40" not in again.asked
    assert {text for each in again.engine.requests for text in shown(each)} == {"Dyna owes 40"}


def test_the_file_itself_says_which_rows_are_labels(run):
    def labels():
        with open_table(shutil.copy("answers.xlsx", Path("renamed.xlsx"))) as table:
            checked = checked_lines(table)
            return [row["id"] for line, row in table.with_lines() if line in checked]

    run(*PLAIN)
    assert "nobody has checked" in run(*PLAIN[:2], *TASK, "--examples", PLAIN[3], code=2).err
    with in_excel() as rows:
        rows[1]["total"], rows[2]["review"], rows[4]["notes"] = 20, "ok", "later"
    assert labels() == ["001", "002"]
    run(*PLAIN)
    assert labels() == ["001", "002"]  # Not the row that only has the same text.


def test_a_sort_that_leaves_the_hidden_column_behind_makes_no_labels(run):
    run(*PLAIN)
    with in_excel() as rows:
        stamps = [row["review_stamp"] for row in rows]
        rows[1]["total"] = 21
        rows.reverse()
        for row, stamp in zip(rows, stamps, strict=True):
            row["review_stamp"] = stamp
    assert run("eval", "answers.xlsx", *TASK).asked == ["Bolt owes 20"]
    run(*PLAIN)
    assert column("text") == INBOX
    assert column("reviewed") == [None, "corrected", None, None, None]


@pytest.mark.parametrize("change", [{"text": "Acme billed 11"}, {"total": 11}])
def test_a_copied_row_does_not_take_the_place_of_its_original(run, change):
    run(*PLAIN)
    with in_excel() as rows:
        rows.insert(1, rows[0] | change)
    for _ in range(2):
        run(*PLAIN)
        first, *_, copy = read()
        assert (first["text"], first["total"], len(read())) == ("Acme billed 10", 10, 6)
        assert change.items() <= copy.items()


def test_a_failed_row_can_be_filled_in_and_a_check_can_be_undone(run):
    save_inbox(["Echo breaks 1", "Acme billed 10"])
    run(*PLAIN, code=1)
    with in_excel() as rows:
        rows[0] |= {"vendor": "Echo", "total": 1, "reviewed": "by Ann"}
        rows[1]["total"] = 11
    run(*PLAIN)
    run(*PLAIN)
    assert [column(name)[0] for name in ("total", "error", "review")] == [1, None, "by Ann"]
    with in_excel() as rows:
        rows[1]["reviewed"] = None
    run(*PLAIN)
    assert column("total") == [1, 10]


def test_corrections_outlast_changes_to_the_input(run):
    run(*PLAIN)
    with in_excel() as rows:
        rows[1]["total"], rows[4]["total"] = 20, 40
        rows.append({"text": "a row of my own"})
    run(*PLAIN)
    save("inbox.xlsx", ("text", "city"), ("New billed 5", "Oslo"), ("Dyna owes 40", "Rome"))
    for _ in range(2):
        assert "2 rows that are not in the input" in run(*PLAIN).err
        assert [(row["text"], row["city"], row["total"], row["reviewed"]) for row in read()] == [
            ("New billed 5", "Oslo", 5, None),
            ("Dyna owes 40", "Rome", 40, "corrected"),
            ("Bolt owes 20", None, 20, "corrected"),
            ("a row of my own", None, None, None),
        ]


def test_rows_with_one_text_keep_their_different_corrections(run):
    save_inbox(["Bolt owes 20"] * 3)
    run(*PLAIN)
    with in_excel() as rows:
        rows[0]["total"], rows[1]["total"] = 1, 2
    run(*PLAIN)
    assert column("total") == [1, 2, None]


def test_every_bad_cell_is_named_and_nothing_is_changed(run):
    run(*PLAIN)
    with in_excel() as rows:
        rows[0]["total"], rows[2]["vendor"] = "lots", "Nobody"
    saved = Path("answers.xlsx").read_bytes()
    refused = run(*PLAIN, code=2)
    assert "row 2: 'lots'" in refused.err
    assert "row 4: 'Nobody'" in refused.err
    assert (refused.started, Path("answers.xlsx").read_bytes()) == (False, saved)


def test_other_answer_columns_are_refused_only_where_work_would_be_lost(run):
    wider = (*PLAIN[:4], "--schema", f"{__name__}:Wider", *TASK[2:])
    run(*wider, "--evidence")
    run(*PLAIN)
    assert list(read()[0])[:5] == ["id", "text", "vendor", "total", "error"]
    assert len(read()[0]) == 8
    with in_excel() as rows:
        rows[0]["paid"] = "I think so"
    assert "its added column 'paid'" in run(*wider, code=2).err
    with in_excel() as rows:
        rows[0]["review"] = "ok"
        for row in rows:
            del row["paid"]
    assert "this run needs vendor, total, paid" in run(*wider, code=2).err
    with in_excel() as rows:
        for row in rows:
            row["sum"] = row.pop("total")
    assert "renamed or deleted" in run(*PLAIN, code=2).err


def test_a_workbook_that_the_job_did_not_write_is_refused(run):
    run(*PLAIN)
    shutil.copy("inbox.xlsx", "other.xlsx")
    assert "did not write it" in run("batch", "other.xlsx", *PLAIN[2:], code=2).err
    shutil.copy("checked.xlsx", "answers.xlsx")
    assert "did not write it" in run(*PLAIN, code=2).err
    Path("answers.xlsx").write_bytes(b"PK\x03\x04 damaged")
    assert "--overwrite" in run(*PLAIN, code=2).err
    run(*PLAIN, "--overwrite")
    assert column("text") == INBOX


def test_other_sheets_are_backed_up(run):
    run(*PLAIN)
    book = openpyxl.load_workbook("answers.xlsx")
    book.copy_worksheet(book.active).title = "Mine"
    book.active["D3"] = 20
    book.save("answers.xlsx")
    assert "answers.xlsx.backups/1.xlsx" in run(*PLAIN).err
    assert column("total")[1] == 20
    assert "Mine" in openpyxl.load_workbook("answers.xlsx.backups/1.xlsx")


@pytest.mark.parametrize("flags", [(), LOOP[len(PLAIN) :]])
def test_a_csv_that_excel_has_saved_in_another_country(run, flags):
    save_inbox(["Acme billed 10.5", "Bolt owes 20.5", "Core billed 30"])
    command = ("batch", "inbox.xlsx", "-o", "out.csv", *TASK, *flags)
    run(*command)
    with open("out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    for row, total in zip(rows, ["10,5", "20,5", "30"], strict=True):
        row[0], row[3] = str(int(row[0])), total
    with open("out.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *reversed(rows)])
    for _ in range(2):
        run(*command)
        with open("out.csv", newline="") as file:
            assert [(x["id"], x["total"], x["reviewed"]) for x in csv.DictReader(file)] == [
                ("000", "10.5", ""),
                ("001", "20.5", "corrected"),
                ("002", "30.0", ""),
            ]


@pytest.mark.parametrize(
    ("written", "saved", "is_same"),
    [
        ("007", "7", True),
        ("7", "007", False),
        (True, "TRUE", True),
        ("12.50", "12,5", True),
        (100, "10", False),
        (1.25, "1,250", False),
        ("03/04/2026", "3/4/26", True),
        ("03/04/2026", "04/03/2026", False),
        ("2026-03-04", "04.03.2026", True),
        ("2026-03-04", "2026-04-03", False),
        ("1234567890123", "1.23457E+12", True),
        ("1234567890123", "1234567890124", False),
        ("acme", "Acme", False),
        (None, "0", False),
    ],
)
def test_what_saving_a_csv_does_to_a_cell_is_no_correction(written, saved, is_same):
    assert is_resaved(written, saved) == is_same


def test_in_a_workbook_any_change_to_text_is_a_correction(cli):
    save("in.xlsx", ("text",), ("3.1",), ("true",), ("007",))
    command = ("batch", "in.xlsx", "-o", "answers.xlsx", "-p", "{{ text }}")
    cli(*command)
    with in_excel() as rows:
        rows[0]["result"], rows[1]["result"], rows[2]["result"] = "3.10", "True", 7
    assert cli(*command).prompts == []
    assert column("result") == ["3.10", "True", 7]


def test_a_checked_rows_prompt_is_made_from_the_inputs_own_cells(cli):
    Path("in.jsonl").write_text('{"tags": ["a", "b"]}\n' * 2)
    command = ("batch", "in.jsonl", "-o", "answers.xlsx", "-p", "{{ tags | join('+') }}")
    cli(*command)
    with in_excel() as rows:
        rows[1]["result"] = "mine"
    assert (cli(*command).code, column("result")) == (0, ["mine", "mine"])


def test_an_output_that_cannot_say_which_rows_are_checked_gets_a_notice(run):
    run("batch", "inbox.xlsx", "-o", "out.csv", *TASK)
    Path("out.csv").write_text(Path("out.csv").read_text().replace("error", "error,notes"))
    assert "all of its rows count as checked" in run(*PLAIN, "--examples", "out.csv").err


def test_a_chain_goes_on_from_a_correction(cli):
    Path("in.csv").write_text("text\na\nb\nc\nd\n")
    command = ("batch", "in.csv", "-o", "out.jsonl", "-p", "{{ previous }}{{ text }}")
    cli(*command)
    Path("out.jsonl").write_text(Path("out.jsonl").read_text().replace('"ab"', '"X"'))
    rerun = cli(*command, "--fail-fast", "--progress")
    assert (rerun.code, rerun.prompts) == (0, ["Xc", "Xcd"])
    assert rerun.err.count("failed") == 1
    assert rerun.err.endswith("2 computed, 1 restored, 0 failed, 1 checked.\n")
    rows = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [row["result"] for row in rows] == ["a", "X", "Xc", "Xcd"]


def test_an_input_column_called_review_is_left_alone(cli):
    save("in.xlsx", ("review",), ("ok",), ("fine",))
    command = ("batch", "in.xlsx", "-o", "answers.xlsx", "-p", "{{ review }}")
    cli(*command)
    with in_excel() as rows:
        rows[1]["result_review"] = "ok"
    with open_table(Path("answers.xlsx")) as table:
        assert checked_lines(table) == {3}
    cli(*command)
    assert (column("review"), column("result_reviewed")) == (["ok", "fine"], [None, "ok"])


def test_a_version_1_checkpoint_keeps_its_version_and_its_rows(run):
    def contents():
        with closing(sqlite3.connect("old.checkpoint")) as database:
            version = database.execute("PRAGMA user_version").fetchone()
            return {version, *database.execute("SELECT * FROM results")}

    shutil.copy(COMMAND_CHECKPOINT, "old.checkpoint")
    before = contents()
    run(*LOOP, "--checkpoint", "old.checkpoint")
    assert before < contents()


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ((*PLAIN, "--precision", "0.9"), "--precision needs --examples"),
        ((*LOOP[:-1], "95"), "between 0 and 1"),
        ((*LOOP[:-1], "nan"), "between 0 and 1"),
        ((*LOOP, "-O", "evidence=false"), "needs probabilities"),
    ],
)
def test_a_bad_precision_is_refused_before_the_model_loads(run, argv, cause):
    refused = run(*argv, code=2)
    assert (refused.started, cause in refused.err) == (False, True)


def test_eval_scores_only_the_checked_rows_of_an_output(run):
    run(*PLAIN)
    with in_excel() as rows:
        rows[1]["total"], rows[2]["review"] = 20, "ok"
    assert sorted(run("eval", "answers.xlsx", *TASK).asked) == ["Bolt owes 20", "Core billed 30"]


def test_no_promise_rests_on_rows_that_the_adapter_has_learnt(run):
    (adapter := Path("adapter")).mkdir()
    (adapter / "adapter_config.json").write_text('{"r": 16}')
    texts = [row["text"] for row in read("checked.xlsx")]
    record_trained(adapter, texts[:35])
    seen = run(*LOOP, "--lora", "adapter")
    assert "trained on 35 of the checked rows, so only the other 25" in seen.err
    assert "No row can go unread" in seen.err
    assert not any(map(shown, seen.engine.requests))

    seen = run("eval", "checked.xlsx", *TASK, "--lora", "adapter", "--json")
    assert "trained on 35 of the 60 prompts" in seen.err
    assert json.loads(seen.out)["row_thresholds"]["0.9"] is None
    assert json.loads(run("eval", "checked.xlsx", *TASK, "--json").out)["row_thresholds"]["0.9"]

    record_trained(adapter, texts)
    assert "--precision needs others" in run(*LOOP, "--lora", "adapter", code=2).err


def test_corrections_alone_are_examples_only_once_they_have_every_label(run, cli):
    batch = (*PLAIN[:4], "-p", "{{ text }}", "--choice", "paid", "--choice", "due")

    def examples_after(row, column, cell):
        with in_excel() as rows:
            rows[row][column] = cell
        return [shown(x) for x in cli(*batch, respond=lambda _: "paid").engine.requests]

    cli(*batch, respond=lambda _: "paid")
    assert examples_after(1, "result", "due") == []
    assert [len(each) for each in examples_after(0, "review", "ok")] == [2, 2]


def test_stamps_are_those_that_users_already_have(cli):
    Path("in.csv").write_text("text\n007\n2026-03-04\ntrue\n1234567890123\nOlá\nOlá\n", "utf-8")
    cli("batch", "in.csv", "-o", "out.csv", "-p", "{{ text }}")
    with closing(sqlite3.connect("out.csv.checkpoint")) as database:
        stamps = [stamp for (stamp,) in database.execute("SELECT stamp FROM stamps")]
        ((output,),) = database.execute("SELECT hex(digest) FROM outputs")
    assert output == "6F76F3E39DFE57A1F555D5FBB462608FF69EBACC9859061C88E8B67853582146"
    assert stamps == [
        "sqz67wy-5fvoylwrqnmh-0-62rbjmkpuzoxbvl",
        "sqz67wy-f7c6zxwwnnv3-0-62rbjdb5xd6gp33kuw3a4bcem",
        "sqz67wy-hvccyh3ax5ny-0-62rbjww7ki6o3n4",
        "sqz67wy-acrlq5mlciur-0-62rbjxsrliqbszbdvrqg",
        "sqz67wy-wupjc52vyge3-0-62rbjkji4h",
        "sqz67wy-wupjc52vyge3-1-62rbjkji4h",
    ]
