import asyncio
import csv
import json
import re
import shlex
from pathlib import Path
from unittest.mock import ANY

import pytest
from pydantic import BaseModel

from asyncsdk import Client, EngineDeadError, RequestError
from asyncsdk.testing import ScriptedEngine
from tests.batch.scripts import prompts
from tests.cli.ocr import DOCS, example, sample_lines

BATCH = ("batch", "in.csv", "-o", "out.csv")
ECHO = (*BATCH, "-p", "{{ text }}")


class Verdict(BaseModel):
    text: str
    items: list[int]
    error: bool = False


VERDICT = ("--schema", f"{__name__}:Verdict", "-O", "show_schema=false")


@pytest.fixture(autouse=True)
def source(cli):
    Path("in.csv").write_text("File Name,Text\na1,one\na2,two\nb1,007\na3,four\n")


def written(name="out.csv"):
    with open(name, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def files():
    return sorted(path.name for path in Path().iterdir())


def test_the_output_has_the_inputs_columns_the_result_and_the_error(cli):
    run = cli(*BATCH, "-p", "{{ file_name }} {{ row['Text'] }} {{ next.text if next else 'end' }}")
    assert (run.code, run.out, run.err) == (0, "", "4 computed, 0 restored, 0 failed.\n")
    assert written() == [
        ["File Name", "Text", "result", "error"],
        ["a1", "one", "a1 one two", ""],
        ["a2", "two", "a2 two 007", ""],
        ["b1", "007", "b1 007 four", ""],
        ["a3", "four", "a3 four end", ""],
    ]
    assert files() == ["in.csv", "out.csv", "out.csv.checkpoint"]


@pytest.mark.parametrize(
    ("flags", "last"),
    [
        ((), "one/two/007/four/"),
        (("--group-by", "file_name[0]"), "one/two/four/"),
        (("--group-by", "file_name[0]", "--adjacent"), "four/"),
    ],
)
def test_groups(cli, flags, last):
    cli(*BATCH, "-p", "{{ previous }}{{ text }}/", *flags)
    assert written()[-1][2] == last


def test_fields_get_columns_that_never_overwrite_the_inputs(cli):
    rows = b'{"text": "a", "n": null}\n{"text": "b", "n": 2}\n'
    replies = [{"text": "x", "items": [1]}, {"text": "y", "items": []}]
    run = cli(
        "batch",
        "-",
        "-p",
        "{{ text }}{{ n }}{{ previous.items }}",
        *VERDICT,
        replies=replies,
        stdin=rows,
    )
    assert run.prompts == ["a", "b2[1]"]
    assert json.loads(run.out.splitlines()[0]) == {
        "text": "a",
        "n": None,
        "result_text": "x",
        "items": [1],
        "error": False,
        "result_error": None,
    }


def test_a_failed_row_sets_the_exit_code_and_only_it_is_retried(cli):
    run = cli(*ECHO, "--concurrency", "1", replies=["1", RequestError("Too long.")])
    assert run.code == 1
    assert "row 2: Too long." in run.err
    assert written()[2][2:] == ["", "RequestError: Too long."]
    run = cli(*ECHO)
    assert (run.code, run.prompts) == (0, ["two"])
    assert [row[2] for row in written()[1:]] == ["1", "two", "007", "four"]
    assert len(cli(*ECHO, "--no-resume", "--overwrite").prompts) == 4


@pytest.mark.parametrize(
    ("flags", "error", "code"),
    [((), EngineDeadError("Gone."), 3), (("--fail-fast",), RequestError("Gone."), 1)],
)
def test_a_run_that_stops_leaves_the_old_output(cli, flags, error, code):
    Path("out.csv").write_text("old")
    run = cli(*ECHO, "--concurrency", "1", "--overwrite", *flags, replies=["1", error])
    assert (run.code, written()) == (code, [["old"]])
    assert "Error: Gone." in run.err
    assert files() == ["in.csv", "out.csv", "out.csv.checkpoint"]
    assert cli(*ECHO, "--overwrite").prompts == ["two", "007", "four"]


def test_text_never_becomes_a_formula_unless_asked(cli):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    Path("in.csv").write_text("\n".join(["text,=head", *(f"{it},-1.5" for it in cells)]))
    cli(*ECHO)
    assert written()[0][1] == "'=head"
    assert written()[1:] == [[f"'{it}", "-1.5", f"'{it}", ""] for it in cells]
    cli(*ECHO, "--verbatim")
    assert written()[1:] == [[it, "-1.5", it, ""] for it in cells]
    cli(*ECHO, "-o", "out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["result"] for line in lines] == cells


def test_cells_are_never_templates(cli):
    Path("in.csv").write_text("text\n{{ 6 * 7 }}\n{% if %}\n")
    assert cli(*BATCH, "-p", "{{ previous }}{{ text }}").prompts[1] == "{{ 6 * 7 }}{% if %}"


def test_a_row_that_breaks_the_template_fails_alone(cli):
    assert cli(*BATCH, "-p", "{{ text[3] }}").code == 1
    assert [row[2] for row in written()[1:]] == ["", "", "", "r"]
    run = cli(*BATCH, "-p", "{{ text[3] }}", "--fail-fast")
    assert run.code == 1
    assert run.err.startswith("Error: The prompt template fails: str object has no element 3")


def members(*names):
    return {"type": "object", "properties": {name: {} for name in names}}


@pytest.mark.parametrize(
    ("schema", "reply", "whole"),
    [
        ({"$ref": "#/$defs/it", "$defs": {"it": members("a")}}, '{"a": 1}', False),
        ({"$ref": "#/$defs/it", "$defs": {"it": True}}, '{"a": 1}', True),
        ({"$ref": "#/anyOf/0", "anyOf": [members("a")]}, '{"a": 1}', True),
        (
            {"$ref": "#/$defs/it", "$defs": {"it": members("a")}, **members("b")},
            '{"a": 1, "b": 2}',
            True,
        ),
        ({"unevaluatedProperties": True, **members("a")}, '{"a": 1, "b": 2}', True),
        ({"type": "object"}, '{"\\ud83d": 1}', True),
        ({"type": "array"}, "[" * 300 + "]" * 300, True),
    ],
    ids=lambda it: f"{it!s:.24}",
)
def test_no_part_of_a_valid_answer_is_lost(cli, schema, reply, whole):
    Path("schema.json").write_text(json.dumps(schema))
    flags = ("-p", "{{ text }}", "--schema", "schema.json")
    run = cli("batch", "-", *flags, replies=[reply], stdin=b"text\none")
    cells = {"result": json.loads(reply)} if whole else json.loads(reply)
    assert json.loads(run.out) == {"text": "one", **cells, "error": None}


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ((*BATCH, "-p", "{{ txet }}"), "no column 'txet'"),
        ((*BATCH, "-p", "{% if text == 'x' %}{{ next.nope }}{% endif %}"), "no column 'nope'"),
        ((*BATCH, "-p", "{{ previous.nope }}", *VERDICT), "no field 'nope'"),
        ((*BATCH, "-p", "{text}"), "uses no column"),
        ((*BATCH, "-p", "{{ text"), "wrong at line 1"),
        ((*BATCH, "-p", "{{ text | nope }}"), "No filter"),
        ((*BATCH, "-p", "{{ text.__class__.__mro__ }}"), "unsafe"),
        ((*BATCH, "-p", "{{ previous }}", "--group-by", "page"), "no column 'page'"),
        ((*BATCH, "-p", "{{ previous }}", "--group-by", "text[3]"), "fails on row 1"),
        (BATCH, "--prompt"),
        ((*BATCH, "--prompt-file", "nope.jinja"), "nope.jinja cannot be read"),
        (("batch", "nope.csv", "-p", "{{ text }}"), "nope.csv cannot be read"),
        ((*ECHO, "-o", "in.csv"), "the same file"),
        ((*ECHO, "-o", "out.xls"), "must end in"),
        ((*ECHO, "-o", "nope/out.csv"), "cannot be written"),
        ((*ECHO, "--checkpoint", "notes.txt"), "not an asyncsdk checkpoint"),
        ((*ECHO, "--lora", "./nope"), "no such folder"),
        ((*ECHO, "--encoding", "nope"), "no text encoding"),
    ],
)
def test_mistakes_are_reported_before_the_model_loads(cli, argv, cause):
    Path("notes.txt").write_text("notes")
    run = cli(*argv)
    assert (run.code, run.started) == (2, False)
    assert cause in run.err
    assert files() == ["in.csv", "notes.txt"]


def test_a_dry_run_prints_the_prompts(cli):
    run = cli(*ECHO, "--dry-run")
    assert (run.code, run.started, files()) == (0, False, ["in.csv"])
    assert json.loads(run.out.splitlines()[2]) == {"prompt": "007"}


def test_the_documented_command_does_the_job_of_the_ocr_example(cli):
    manual = (DOCS / "cli.md").read_text(encoding="utf-8")
    command = re.search(r"^asyncsdk (batch docs/examples/.*?)\n```", manual, re.M | re.S)[1]
    Path("docs").symlink_to(DOCS)

    def unchanged(request):
        return re.findall("Linha: «(.*)»", request.prompt.text)[-1]

    run = cli(*shlex.split(command.replace("\\\n", "")), respond=unchanged)
    assert run.code == 0

    async def by_script(engine):
        async with Client(engine) as client:
            await example.correct(client, sample_lines(), None, "saved")

    asyncio.run(by_script(engine := ScriptedEngine(respond=unchanged)))
    assert len(run.prompts) == 12
    assert sorted(run.prompts) == sorted(prompts(engine))
    any_salt = {"cache_salt": ANY}  # Each job has its own.
    assert run.engine.requests[0].options == engine.requests[0].options | any_salt


GAPS = "id,text,note\n1,one,\n2, ,\n3,,x\n4,0,\n"


@pytest.mark.parametrize(
    ("flags", "asked"),
    [
        (("-p", "Fix: {{ text }}"), "14"),
        (("-p", "{{ row.text }} {{ row['note'] }}"), "134"),
        (("-p", "{{ previous }} {{ text }} {{ next.id }}", "--group-by", "id > '0'"), "14"),
        (("-p", "{{ row | tojson }}"), "1234"),
        (("-p", "Before {{ next.text }}"), "1234"),
        (("-p", "Fix: {{ text }}", "--all-rows"), "1234"),
    ],
)
def test_a_row_with_no_cell_for_the_prompt_is_written_with_no_answer(cli, flags, asked):
    Path("in.csv").write_text(GAPS)
    run = cli(*BATCH, *flags)
    _, *rows = written()
    assert (run.code, len(run.prompts)) == (0, len(asked))
    assert [(row[0], bool(row[3]), row[4]) for row in rows] == [(x, x in asked, "") for x in "1234"]
    assert (f"{4 - len(asked)} skipped" in run.err) == (len(asked) < 4)


def test_a_dry_run_shows_which_rows_are_skipped(cli):
    Path("in.csv").write_text(GAPS)
    run = cli("batch", "in.csv", "-p", "{{ text }}", "--dry-run")
    assert [json.loads(line) for line in run.out.splitlines()][1:3] == [{"skipped": True}] * 2
