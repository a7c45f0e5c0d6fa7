"""One run at a time has a checkpoint, whatever else its process does."""

import multiprocessing
import shutil
import subprocess
import sys

import pytest

from asyncsdk import Client, ConfigError
from asyncsdk.batch.checkpoint import check_checkpoint, open_in_thread
from asyncsdk.testing import ScriptedEngine

OTHER_PROCESS = """
import sqlite3, sys
from asyncsdk.batch import checkpoint

checkpoint._LOCK_WAIT_SECONDS = 0
for enter in (
    lambda: checkpoint.check_checkpoint(sys.argv[1]),
    lambda: sqlite3.connect(sys.argv[1], 0).execute("SELECT * FROM results"),
):
    try:
        enter()
    except Exception as error:
        print(error)
"""


async def restored(path, prompt=str):
    async with Client(ScriptedEngine(respond=lambda _: "x")) as client:
        run = client.map(["a", "b", "c"], prompt, checkpoint=path, concurrency=1, on_error="raise")
        return [outcome.restored async for outcome in run]


async def test_a_copy_during_a_run_lets_nobody_in(tmp_path):
    path = tmp_path / "run ?#%.checkpoint"
    refusals = []

    def prompt(row):
        if row == "b":
            shutil.copy(path, tmp_path / "backup")
            command = [sys.executable, "-c", OTHER_PROCESS, path]
            refusals.extend(subprocess.check_output(command, text=True).splitlines())
        return row

    assert await restored(path, prompt) == [False] * 3
    assert refusals == [
        f"The checkpoint {path} cannot be used: another run is using it.",
        "database is locked",
    ]
    assert await restored(path) == [True] * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_child_does_not_keep_the_lock(tmp_path):
    context = multiprocessing.get_context("fork")
    done = context.Event()
    child = context.Process(target=done.wait)
    async with open_in_thread(tmp_path / "run"):
        child.start()
    try:
        assert await restored(tmp_path / "run") == [False] * 3
    finally:
        done.set()
        child.join()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ConfigError, match="its folder exists"):
        check_checkpoint(tmp_path / "missing" / "run")


async def test_a_checkpoint_is_readable_by_its_owner_alone(tmp_path):
    path = tmp_path / "run"
    async with Client(ScriptedEngine(respond=lambda _: "An answer")) as client:
        for row in ("new", "from a release that let anyone read it"):
            async for _ in client.map([row, row], str, checkpoint=path, lookahead=1):
                assert {file.stat().st_mode & 0o077 for file in tmp_path.iterdir()} == {0}
            path.chmod(0o644)
