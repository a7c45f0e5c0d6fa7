"""Checkpoints that earlier releases wrote still resume, with no request sent."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict

import pytest

from asyncsdk import Client
from asyncsdk.cli import main
from asyncsdk.testing import ScriptedEngine
from tests.batch import released_runs, second_release_runs
from tests.batch.released_runs import COMMAND_CHECKPOINT, LIBRARY_CHECKPOINT, RUNS


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("inputs"))
        released_runs.write_inputs()
    return folder


@pytest.fixture(autouse=True)
def beside_the_inputs(inputs, monkeypatch):
    monkeypatch.chdir(inputs)


def stored_results(path):
    with closing(sqlite3.connect(path)) as database:
        results = [json.loads(text) for (text,) in database.execute("SELECT result FROM results")]
    return {result["request_id"]: result for result in results}


@pytest.mark.parametrize("name", RUNS)
async def test_a_released_run_gives_every_stored_field_back(name, tmp_path):
    path = shutil.copy(LIBRARY_CHECKPOINT, tmp_path)
    stored = stored_results(path)
    outcomes = await RUNS[name].outcomes(engine := ScriptedEngine(), path)
    assert engine.requests == []
    assert [outcome.result.value for outcome in outcomes] == RUNS[name].values
    for outcome in outcomes:
        assert outcome.restored
        expected = stored[outcome.result.request_id]
        fields = {field: getattr(outcome.result, field) for field in expected}
        assert json.loads(json.dumps(fields, default=asdict)) == expected


def test_a_released_command_resumes(tmp_path, monkeypatch, capsys):
    engine = ScriptedEngine()
    monkeypatch.setattr("asyncsdk.cli.arguments.Client", lambda model: Client(engine))
    with pytest.raises(SystemExit, match="0"):
        main([*released_runs.COMMAND, "--checkpoint", shutil.copy(COMMAND_CHECKPOINT, tmp_path)])
    out, err = capsys.readouterr()
    assert (engine.requests, err) == ([], "0 computed, 3 restored, 0 failed.\n")
    results = [json.loads(line)["result"] for line in out.splitlines()]
    assert results == released_runs.COMMAND_REPLIES


async def test_a_released_row_that_is_not_valid_is_computed_again(tmp_path):
    path = shutil.copy(LIBRARY_CHECKPOINT, tmp_path)
    before = stored_results(path)
    (outcome,) = await released_runs.WRONGLY_ACCEPTED.outcomes(ScriptedEngine(["b"]), path)
    assert (outcome.restored, outcome.result.value) == (False, ["b"])
    assert len(stored_results(path)) == len(before)  # It has the same digest, so replaces the row.


@pytest.mark.parametrize("name", second_release_runs.RUNS)
async def test_a_run_of_the_second_release_is_restored(name, tmp_path):
    path = shutil.copy(second_release_runs.CHECKPOINT, tmp_path)
    run, _, value = second_release_runs.RUNS[name]
    stored = stored_results(path)
    async with Client(engine := ScriptedEngine(respond=lambda _: [])) as client:
        assert await run(client, path) == value
    # `extract` asks about no old piece, but adds one across each of their seams.
    bridges = [
        "met Ann. Then came Bob Lee.\nIt rained.",
        "came Bob Lee.\nIt rained. Later Ann left",
    ]
    asked = {request.prompt.user_text() for request in engine.requests}
    assert asked == set(bridges if name == "extract" else ())
    assert stored.items() <= stored_results(path).items()
