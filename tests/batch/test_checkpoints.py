import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

from asyncsdk import Client, ConfigError, Logprob, LoRA, Regex, RequestError, Result, Usage
from asyncsdk.batch import checkpoint as checkpoints
from asyncsdk.batch.digests import run_digest
from asyncsdk.testing import ScriptedEngine
from tests.batch import resumable
from tests.batch.scripts import HeldEngine, collect, echo, first_letter, joined, prompts, texts

ROOT = Path(__file__).parents[2]
VERSION_1 = Path(__file__).with_name("version_1.checkpoint")


class Visit(BaseModel):
    day: date


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


async def run(path, rows, *replies, model="scripted", defaults=None, **options):
    """Return the outcomes, and the prompts that reached the engine."""
    engine = ScriptedEngine(*replies, respond=echo)
    engine.model = str(model)
    async with Client(engine, defaults=defaults) as client:
        chain = client.chain(rows, joined, key=first_letter, checkpoint=path, **options)
        return await collect(chain), sorted(prompts(engine))


async def test_a_rerun_restores_typed_results(path):
    first, _ = await run(path, ["a"], {"day": "2025-03-14"}, schema=Visit)
    again, asked = await run(path, ["a"], schema=Visit)
    assert not asked
    assert again[0].result == first[0].result
    assert again[0].result.value == Visit(day=date(2025, 3, 14))
    assert (first[0].restored, again[0].restored) == (False, True)
    assert list(path.parent.iterdir()) == [path]


async def test_every_field_of_a_result_is_stored(path):
    top = Logprob(2, "é", float("-inf"))
    result = Result(
        value="\ud800 a",
        text="\ud800 a",
        reasoning="hm",
        finish_reason="length",
        usage=Usage(3, 2, 1),
        backend="xgrammar",
        attempts=2,
        closed_early=True,
        logprobs=(replace(top, logprob=-0.5, top=(top,)),),
        request_id="r",
        first_token_seconds=0.1,
        total_seconds=0.2,
    )
    async with checkpoints.open_in_thread(path) as checkpoint:
        await checkpoint.save(0, b"digest", result)
        assert await checkpoint.load(0, b"digest") == result


async def test_a_failed_row_is_retried_with_the_rows_that_depend_on_it(path):
    rows = ["a1", "a2", "a3"]
    first, _ = await run(path, rows, "a1", RequestError("once"))
    assert texts(first) == ["a1", None, "a1>a3"]
    _, asked = await run(path, rows)
    assert asked == ["a1>a2", "a1>a2>a3"]


async def test_a_changed_row_is_computed_again_and_the_old_result_is_kept(path):
    await run(path, ["a1", "b1", "a2", "b2", "a3"])
    assert (await run(path, ["a1", "b1", "aX", "b2", "a3"]))[1] == ["a1>aX", "a1>aX>a3"]
    assert (await run(path, ["a1", "b1", "a2", "b2", "a3"]))[1] == []


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0.5},
        {"system": "Be brief."},
        {"defaults": {"seed": 1}},
        {"schema": Regex("a")},
        {"model": "another"},
        {"lora": LoRA("some/adapter")},
    ],
    ids=str,
)
async def test_any_change_to_the_request_computes_it_again(path, change):
    await run(path, ["a"])
    assert len((await run(path, ["a"], **change))[1]) == 1
    assert not (await run(path, ["a"], **change))[1]


async def test_what_cannot_change_an_answer_does_not_count(path):
    await run(path, ["a"], schema=Regex("a"), temperature=0)
    same = {"timeout": 60, "retries": 2, "concurrency": 3, "defaults": {"temperature": 0.0}}
    assert not (await run(path, ["a"], schema=Regex("a"), **same))[1]


def test_engine_arguments_count_only_if_they_change_the_model():
    def digest(**arguments):
        return run_digest(Client("some/model", **arguments)._engine.identity(), None, {})

    assert digest() == digest(max_model_len=64, max_num_seqs=2) != digest(revision="v2")


@pytest.mark.parametrize("kind", ["model", "lora"])
async def test_local_weights_are_known_by_their_contents(path, tmp_path, kind):
    async def asked(folder):
        return (await run(path, ["a"], **{kind: LoRA(folder) if kind == "lora" else folder}))[1]

    (folder := tmp_path / "weights").mkdir()
    (folder / "adapter_model.safetensors").write_bytes(b"old")
    assert await asked(folder)
    moved = folder.rename(tmp_path / "moved")
    assert not await asked(moved)
    (moved / "adapter_model.safetensors").write_bytes(b"new")
    assert await asked(moved)


async def test_a_stored_text_that_no_longer_validates_is_computed_again(path):
    earliest = date.min

    class Recent(Visit):
        @field_validator("day")
        @classmethod
        def check(cls, day):
            assert day >= earliest
            return day

    await run(path, ["a"], {"day": "1999-01-01"}, schema=Recent)
    earliest = date(2000, 1, 1)
    outcomes, _ = await run(path, ["a"], {"day": "2025-01-01"}, schema=Recent)
    assert outcomes[0].result.value.day.year == 2025


async def test_a_file_of_format_version_1_still_resumes(path):
    """Never write this file anew: it stands for the checkpoints that users already have."""
    shutil.copy(VERSION_1, path)
    outcomes, asked = await run(path, ["a1", "b1", "a2"], schema=Regex(r"\S+"), temperature=0)
    assert not asked
    assert texts(outcomes) == ["olá", "b1", "olá>a2"]
    assert outcomes[0].result.usage == Usage(1, 1)


async def test_a_field_that_an_old_row_lacks_takes_its_default(path):
    (first,), _ = await run(path, ["a"])
    database(path, "UPDATE results SET result = json_remove(result, '$.request_id', '$.logprobs')")
    (again,), asked = await run(path, ["a"])
    assert not asked
    assert again.result == replace(first.result, request_id="")


@pytest.mark.parametrize(
    "damage",
    [
        "substr(result, 1, 20)",
        "'[]'",
        "''",
        "json_remove(result, '$.text')",
        "json_set(result, '$.text', 1)",
        "json_set(result, '$.usage.prompt_tokens', 'many')",
        "json_set(result, '$.logprobs', json('[{}]'))",
    ],
)
async def test_a_damaged_row_is_computed_again(path, damage):
    await run(path, ["a", "b"])
    database(path, f"UPDATE results SET result = {damage} WHERE position = 1")
    outcomes, asked = await run(path, ["a", "b"])
    assert (texts(outcomes), asked) == (["a", "b"], ["b"])


async def test_a_file_name_need_not_be_utf8(tmp_path):
    path = f"{tmp_path}/caf\udce9.checkpoint"
    await run(path, ["a"])
    assert not (await run(path, ["a"]))[1]


async def test_a_second_run_on_one_file_is_refused(path, monkeypatch):
    async with Client(engine := HeldEngine("a")) as client:
        first = client.map(["a", "b"], str, checkpoint=path)
        await anext(first)
        monkeypatch.setattr(checkpoints, "_LOCK_WAIT_SECONDS", 0.01)
        with pytest.raises(ConfigError, match="another run"):
            await run(path, ["c"])
        other = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
        assert "locked" in python("-c", other, path).stderr
        engine.released.add("b")
        assert texts(await collect(first)) == ["b"]


async def test_a_rerun_may_follow_a_break_at_once(path):
    async with Client(HeldEngine("a")) as client:
        async for _ in client.map(["a", "b"], str, checkpoint=path):
            break
        assert (await run(path, ["a", "b"]))[1] == ["b"]


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda it: it.write_text("file,text\n" * 100), "not an asyncsdk checkpoint"),
        (lambda it: it.write_text("x"), "not an asyncsdk checkpoint"),
        (lambda it: database(it, "CREATE TABLE results (a)"), "not an asyncsdk checkpoint"),
        (lambda it: database(shutil.copy(VERSION_1, it), "PRAGMA user_version = 2"), "newer"),
        (lambda it: it.write_bytes(VERSION_1.read_bytes()[:5000]), "damaged"),
    ],
)
async def test_a_file_that_cannot_be_used_is_left_as_it_is(path, make, cause):
    make(path)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=cause):
        await run(path, ["a"])
    assert path.read_bytes() == before


async def test_a_missing_folder_is_named(path):
    with pytest.raises(ConfigError, match="its folder"):
        await run(path / "deeper", ["a"])


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def events(lines, kind):
    return [tuple(map(int, it.split()[1:])) for it in lines if it.startswith(kind)]


def check_resumption(path, finished):
    lines = python("-m", resumable.__name__, path).stdout.splitlines()
    keys = resumable.KEYS
    sums = [(row, sum(range(row % keys, row + 1, keys))) for row in range(resumable.ROWS)]
    assert events(lines, "done") == sums
    assert not finished & {row for (row,) in events(lines, "asked")}


def test_a_run_killed_at_several_points_gives_each_row_once(path):
    finished = set()
    for last_words in ("asked 0\n", "done 5 ", "asked 60\n", "done 110 ", "asked 171\n"):
        command = [sys.executable, "-u", "-m", resumable.__name__, path]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line.startswith(last_words):
                    process.kill()
        asked = {row for (row,) in events(lines, "asked")}
        assert not finished & asked
        # A row is also finished once its successor has been asked for.
        finished |= {row for row, _ in events(lines, "done")}
        finished |= {row - resumable.KEYS for row in asked}
    assert len(finished) > 110
    check_resumption(path, finished)


def test_a_disk_that_takes_no_more_is_a_clear_error_and_loses_nothing(path):
    stopped = python("-m", resumable.__name__, path, 200_000)
    assert "ConfigError: The checkpoint" in stopped.stderr
    assert "full" in stopped.stderr
    finished = {row for row, _ in events(stopped.stdout.splitlines(), "done")}
    assert 0 < len(finished) < resumable.ROWS
    check_resumption(path, finished)
