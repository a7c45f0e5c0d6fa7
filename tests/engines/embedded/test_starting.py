"""What a start reports, and when it is repeated without the hook.

`test_hookless.py` covers real engines.
"""

import asyncio
import io
import sys
import traceback
import warnings
from types import SimpleNamespace

import pytest

from asyncsdk import Client, EngineDeadError, EngineStartError
from asyncsdk.engines.embedded import EmbeddedEngine
from asyncsdk.engines.embedded.engine import _show_progress, _start_failure_message
from asyncsdk.engines.embedded.trial import HookError, may_be_the_hooks_fault
from asyncsdk.plugin import entry_points
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions

LOADING = 'Traceback\n  File "asyncsdk/plugin/cpu/worker.py", line 27, in load_model'
IMPORTING = f"Traceback\nImportError: No.\n{hook.FAILURE_MARK}"
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
NO_TORCHVISION = ImportError("The processor requires the Torchvision library")
NEW_ARGUMENT = "TypeError: _extra_keys() takes 4 positional arguments but 5 were given"


def failure(log="", trial=None, cause="RuntimeError: No."):
    error = EngineStartError(f"The engine could not start 'm': {cause}", log=log)
    if trial is not None:
        error.__cause__ = HookError()
        error.__cause__.__cause__ = trial
    return error


@pytest.mark.parametrize(
    ("version", "error", "blamed"),
    [
        ("0.32.0", failure(LOADING), False),
        ("0.32.0", failure(IMPORTING), True),
        ("0.32.0", failure(IMPORTING, cause="MemoryError: std::bad_alloc"), False),
        ("0.99.0", failure(), False),
        ("0.99.0", failure(cause="OSError: m is not a local folder"), False),
        ("0.99.0", failure(cause=NO_MEMORY), False),
        ("0.99.0", failure(IMPORTING), True),
        ("0.99.0", failure(cause=NEW_ARGUMENT), True),
        ("0.36.1", failure(cause=NEW_ARGUMENT), False),
        ("0.36.1", failure("Traceback", EngineDeadError(), NO_MEMORY), False),
        ("0.36.1", failure("Traceback", EngineDeadError()), True),
        ("0.36.1", failure("", EngineDeadError()), False),
    ],
)
def test_the_hook_is_blamed_only_with_cause(monkeypatch, version, error, blamed):
    monkeypatch.setattr(vllm_versions, "installed", lambda: version)
    assert may_be_the_hooks_fault(error) is blamed


@pytest.mark.parametrize("source", ["from os import renamed", "import os; os.renamed"])
def test_a_plugin_module_that_cannot_be_imported_is_blamed(monkeypatch, tmp_path, source):
    (tmp_path / "outdated_worker.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(entry_points._LOCATIONS, "TunedWorker", "outdated_worker:TunedWorker")
    monkeypatch.setattr(vllm_versions, "installed", lambda: "0.32.0")
    with pytest.raises(ImportError) as caught:
        getattr(entry_points, "TunedWorker", None)  # As vLLM looks up a proposer.
    log = "".join(traceback.format_exception(caught.value))
    assert "renamed" in log
    assert may_be_the_hooks_fault(failure(log))


def scripted_starts(monkeypatch, *outcomes):
    """Make each start raise the next outcome, or succeed on `None`. Return each start's `hook`."""
    hooks, outcomes = [], list(outcomes)

    async def start(self, args):
        hooks.append(args.hook)
        await asyncio.sleep(0)
        if outcome := outcomes.pop(0):
            raise outcome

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


async def test_the_warning_blames_a_tokenizer_that_cannot_be_read(monkeypatch):
    scripted_starts(monkeypatch, failure(f"{hook.TOKENIZER_MARK}\n{hook.FAILURE_MARK}"), None)
    with pytest.warns(RuntimeWarning, match="because no backend can read this model's tokenizer"):
        async with Client("m"):
            pass


@pytest.mark.parametrize(("version", "count"), [("0.35.0", 1), ("0.36.2", 0), ("0.32.0+cpu", 0)])
async def test_an_untested_vllm_gets_one_warning(monkeypatch, recwarn, version, count):
    scripted_starts(monkeypatch, None, None)
    monkeypatch.setattr(vllm_versions, "installed", lambda: version)
    vllm_versions.warn_if_untested.cache_clear()
    warnings.simplefilter("always")
    for _ in range(2):
        async with Client("m"):
            pass
    assert sum(f"This is vLLM {version}" in str(it.message) for it in recwarn) == count


def test_a_hidden_torchvision_comes_with_the_command_that_replaces_it(monkeypatch):
    assert "pip install" not in _start_failure_message("a/model", NO_TORCHVISION, None)
    monkeypatch.setenv("ASYNCSDK_HIDDEN_MODULES", "torchvision")
    assert "--no-deps torchvision==0." in _start_failure_message("a/model", NO_TORCHVISION, None)


async def test_progress_follows_a_download(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    blobs = tmp_path / "models--org--name" / "blobs"
    blobs.mkdir(parents=True)
    (blobs / "weights.incomplete").write_bytes(bytes(3_000_000))
    constants = SimpleNamespace(HF_HUB_CACHE=tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub.constants", constants)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    task = asyncio.create_task(_show_progress("org/name", lambda: "Loading"))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert "Downloading org/name: 3 MB" in terminal.getvalue()
