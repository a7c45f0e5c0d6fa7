import os
import threading

import pytest

from asyncsdk import EngineArgs
from asyncsdk.engines.processes import environment, isolation


@pytest.fixture
def variables(monkeypatch):
    """Three are set and two are not. Return a function that reads them all."""
    for name in "ABCDE":
        monkeypatch.setenv(f"TEST_{name}", "old")
    del os.environ["TEST_D"], os.environ["TEST_E"]
    return lambda: [os.environ.get(f"TEST_{name}") for name in "ABCDE"]


def test_every_way_of_changing_a_variable_is_undone(variables):
    with isolation.restoring_environment():
        os.environ["TEST_A"] = "new"
        with isolation.restoring_environment():
            os.environ["TEST_A"] = "newer"
        assert os.environ["TEST_A"] == "new"
        del os.environ["TEST_B"]
        os.environb[b"TEST_C"] = b"new"
        os.environ.update(TEST_D="new")
        os.environ.setdefault("TEST_E", "new")
    assert variables() == ["old", "old", "old", None, None]


def test_another_threads_changes_are_kept(variables):
    def change():
        os.environ.update(TEST_A="theirs", TEST_D="theirs")
        del os.environ["TEST_B"]

    with isolation.restoring_environment():
        os.environ.update(TEST_A="ours", TEST_C="ours")
        (thread := threading.Thread(target=change)).start()
        thread.join()
    assert variables() == ["theirs", None, "old", "theirs", None]


def test_usage_reporting_is_off_unless_asked_for(monkeypatch):
    monkeypatch.delenv("VLLM_NO_USAGE_STATS", raising=False)
    assert environment.variables(EngineArgs(model="m"))["VLLM_NO_USAGE_STATS"] == "1"
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
    assert "VLLM_NO_USAGE_STATS" not in environment.variables(EngineArgs(model="m"))


def test_an_engine_that_spans_nodes_is_not_held_to_loopback():
    args = EngineArgs(model="m", distributed_executor_backend="ray")
    assert "VLLM_HOST_IP" not in environment.variables(args)
