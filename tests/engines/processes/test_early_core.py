import os
from multiprocessing import get_context
from pathlib import Path

import psutil
import pytest

from asyncsdk.engines.processes import early_core

SPAWN = get_context("spawn")


def report(path, **others):
    Path(path).write_text(f"{os.environ.get('EARLY')} {os.environ.get('LATE')}")


@pytest.fixture
def waiting(monkeypatch):
    """The id of the process that stands by."""
    before = set(SPAWN.active_children())
    with early_core.standing_by({"EARLY": "1"}):
        (process,) = set(SPAWN.active_children()) - before
        monkeypatch.setenv("LATE", "2")
        yield process.pid
    assert not psutil.pid_exists(process.pid)


def run(path, name="EngineCore", **others):
    process = SPAWN.Process(target=report, name=name, kwargs={"path": path, **others})
    process.start()
    process.join()
    assert process.exitcode == 0
    return process.pid, path.read_text()


def test_the_core_runs_in_the_waiting_process_with_the_latest_variables(waiting, tmp_path):
    assert run(tmp_path / "report") == (waiting, "1 2")


@pytest.mark.parametrize("reason", ["another name", "a queue", "a new library", "it has ended"])
def test_what_the_waiting_process_cannot_run_is_spawned(waiting, tmp_path, monkeypatch, reason):
    others = {"another name": {"name": "Worker"}, "a queue": {"queue": SPAWN.Queue()}}
    if reason == "a new library":
        monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    if reason == "it has ended":
        os.kill(waiting, 9)
        os.waitid(os.P_PID, waiting, os.WEXITED | os.WNOWAIT)
    pid, variables = run(tmp_path / "report", **others.get(reason, {}))
    assert pid != waiting
    assert variables == "None 2"
