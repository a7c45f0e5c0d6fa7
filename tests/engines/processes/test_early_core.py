import os
import signal
from contextlib import closing
from multiprocessing import active_children
from pathlib import Path

import pytest

from asyncsdk.engines.processes.early_core import EarlyCore


def write_variables(path, **others):
    Path(path).write_text(f"{os.environ.get('EARLY')} {os.environ.get('LATE')}")


@pytest.fixture
def early(monkeypatch, tmp_path):
    """The context, and the id of its waiting process."""
    for slow in ("vllm", "torchvision", "torchaudio", "torchcodec"):
        (tmp_path / f"{slow}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    before = set(active_children())
    with closing(EarlyCore({"EARLY": "1"})) as context:
        (process,) = set(active_children()) - before
        monkeypatch.setenv("LATE", "2")
        yield context, process.pid
    assert not os.path.exists(f"/proc/{process.pid}")


def run(context, path, name="EngineCore", **others):
    process = context.Process(target=write_variables, name=name, kwargs={"path": path, **others})
    assert (process.name, process.pid, process.exitcode) == (name, None, None)
    process.start()
    process.join()
    assert process.exitcode == 0
    return process.pid, path.read_text()


def test_the_first_core_runs_in_the_waiting_process_with_the_latest_variables(early, tmp_path):
    context, waiting = early
    assert run(context, tmp_path / "first") == (waiting, "1 2")
    assert run(context, tmp_path / "second")[1] == "None 2"


@pytest.mark.parametrize("reason", ["another name", "a queue", "a new library", "it has ended"])
def test_what_the_waiting_process_cannot_run_is_spawned(early, tmp_path, monkeypatch, reason):
    context, waiting = early
    others = {"another name": {"name": "Worker"}, "a queue": {"queue": context.Queue()}}
    if reason == "a new library":
        monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    if reason == "it has ended":
        os.kill(waiting, signal.SIGKILL)
        os.waitid(os.P_PID, waiting, os.WEXITED | os.WNOWAIT)
    pid, variables = run(context, tmp_path / "report", **others.get(reason, {}))
    assert pid != waiting
    assert variables == "None 2"
