"""The newest vLLM, which claims to be a release that the SDK has never seen."""

import os

import pytest

from asyncsdk import EngineStartError
from asyncsdk.engines.embedded import EmbeddedEngine
from asyncsdk.support import vllm_versions
from tests.newest.clients import EXECUTOR, weightless_client
from tests.plugins import vllm_plugin
from tests.server.processes import Server

pytestmark = pytest.mark.newest

WARNING = "This is vLLM 0.99.0, and asyncsdk is tested with"


@pytest.fixture(autouse=True)
def untested(tmp_path, monkeypatch):
    (info := tmp_path / "vllm-0.99.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.99.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    vllm_versions.warn_if_untested.cache_clear()


@pytest.fixture
def hooks(monkeypatch):
    """The `hook` of each start that is made."""
    tried, stock = [], EmbeddedEngine._start

    async def start(engine, args):
        tried.append(args.hook)
        await stock(engine, args)

    monkeypatch.setattr(EmbeddedEngine, "_start", start)
    return tried


async def test_too_little_memory_fails_once(hooks):
    with (
        pytest.warns(RuntimeWarning, match=WARNING),
        pytest.raises(EngineStartError, match="KV cache"),
    ):
        await weightless_client(extra={"num_gpu_blocks_override": 4}).start()
    assert hooks == ["auto"]


async def test_a_changed_interface_gives_way_to_stock_vllm(hooks, tmp_path):
    with (
        vllm_plugin(tmp_path, "general", "tests.plugins:treat_the_hook_as_a_class"),
        pytest.warns(RuntimeWarning) as warned,
    ):
        async with weightless_client() as client:
            assert (await client.generate("Go.", max_tokens=3)).usage.completion_tokens == 3
    assert hooks == ["auto", False]
    assert sum(WARNING in str(it.message) for it in warned) == 1


def test_a_server_warns_once():
    flags = [f"--distributed-executor-backend={EXECUTOR}", "--max-model-len=1024"]
    with Server(*flags, "--enforce-eager") as server:
        assert server.log().count(WARNING) == 1
