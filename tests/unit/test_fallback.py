"""When a failed start is made again without the hook. Real engines show the rest."""

import asyncio

import pytest

from asyncsdk import Client, EngineDeadError, EngineStartError
from asyncsdk.engines.embedded import EmbeddedEngine, settings
from asyncsdk.engines.embedded.trial import HookError, may_be_the_hooks_fault

LOADING = 'Traceback\n  File "asyncsdk/decoding/hook/cpu_worker.py", line 27, in load_model'
IMPORTING = 'Traceback\n  File "asyncsdk/decoding/hook/cpu_worker.py", line 12, in <module>'


def failure(log="", trial=None):
    error = EngineStartError("No.", log=log)
    if trial is not None:
        error.__cause__ = HookError()
        error.__cause__.__cause__ = trial
    return error


@pytest.mark.parametrize(
    ("version", "error", "blamed"),
    [
        ("0.32.0", failure(LOADING), False),
        ("0.32.0", failure(IMPORTING), True),
        ("0.99.0", failure(), True),
        ("0.35.1", failure("Traceback", EngineDeadError()), True),
        ("0.35.1", failure("", EngineDeadError()), False),
    ],
)
def test_the_hook_is_blamed_only_with_cause(monkeypatch, version, error, blamed):
    monkeypatch.setattr(settings, "vllm_version", lambda: version)
    assert may_be_the_hooks_fault(error) is blamed


def scripted_starts(monkeypatch, *ends):
    """Each start takes the next end. Returns the `hook` of each."""
    hooks, ends = [], list(ends)

    async def start(self, args):
        hooks.append(args.hook)
        await asyncio.sleep(0)
        if end := ends.pop(0):
            raise end

    monkeypatch.setattr(EmbeddedEngine, "_start", start)
    return hooks


async def test_a_hook_that_has_worked_is_not_given_up(monkeypatch):
    hooks = scripted_starts(monkeypatch, None, failure(IMPORTING))
    async with Client("m") as client:
        pass
    with pytest.raises(EngineStartError):
        await client.start()
    assert hooks == ["auto", "auto"]


async def test_a_client_warns_once(monkeypatch):
    hooks = scripted_starts(monkeypatch, failure(IMPORTING), None, failure(IMPORTING), None)
    client = Client("m")
    with pytest.warns(RuntimeWarning, match="stock structured output") as warned:  # noqa: PT031
        for _ in range(2):
            async with client:
                pass
    assert len(warned) == 1
    assert hooks == ["auto", False] * 2
