import asyncio
import io
import sys
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from asyncsdk import Client, ConfigError, EngineArgs
from asyncsdk.engines.args import EngineKeywords
from asyncsdk.engines.embedded import installation, settings
from asyncsdk.engines.embedded.progress import show_progress
from asyncsdk.support import vllm_versions


def test_keywords_mirror_the_fields():
    assert {"model", *EngineKeywords.__annotations__} == EngineArgs.model_fields.keys()


def test_args_are_frozen_and_distrust_remote_code():
    args = EngineArgs(model="m")
    assert args.trust_remote_code is False
    with pytest.raises(ValidationError):
        args.seed = 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_model_length": 1}, "Did you mean 'max_model_len'"),
        ({"tensor_parallel_size": 0}, "'tensor_parallel_size'.*greater than 0"),
        ({"backend": "guidence"}, "'backend'.*llguidance"),
        ({"extra": {"dtype": "half"}}, "move it out"),
        ({"extra": {"scheduler_cls": "x"}}, "is taken"),
        ({"max_loras": 2}, "enable_lora"),
        ({"defaults": {"max_token": 1}}, "Did you mean 'max_tokens'"),
        ({"max_in_flight": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_named(keywords, message):
    with pytest.raises(ConfigError, match=message):
        Client("m", **keywords)


def test_keywords_beside_whole_args_are_refused():
    with pytest.raises(ConfigError, match="seed"):
        Client(EngineArgs(model="m"), seed=1)


@pytest.mark.parametrize(
    ("old", "warning", "new"),
    [
        ({"swap_space": 4}, "`swap_space` is dropped", {}),
        ({"max_context_len_to_capture": 8192}, "is dropped", {}),
        ({"disable_log_requests": False}, "translated", {"enable_log_requests": True}),
        ({"guided_decoding_backend": "outlines"}, "translated", {"backend": "outlines"}),
        ({"guided_decoding_backend": "guidance"}, "translated", {"backend": "llguidance"}),
        ({"tokenizer_mode": "slow"}, "translated", {}),
    ],
)
def test_old_arguments_are_translated_or_dropped(old, warning, new):
    with pytest.warns(FutureWarning, match=warning):
        assert EngineArgs(model="m", **old) == EngineArgs(model="m", **new)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"backend": "outlines"}, "llguidance or xgrammar"),
        ({"enable_lora": True}, "enable_lora=True needs the hook"),
        ({"drafts": True}, "speculation needs the hook"),
        ({"speculative_config": {"method": "ngram"}}, "speculation needs the hook"),
        ({"extra": {"structured_outputs_config": {}}}, "is taken"),
    ],
)
def test_arguments_that_need_the_hook_are_refused_without_it(keywords, message):
    with pytest.raises(ConfigError, match=message):
        settings.vllm_arguments(EngineArgs("m", hook=False, **keywords), on_cpu=True)


def test_without_the_hook_none_of_our_code_runs_in_the_core():
    args = EngineArgs("m", hook=False, extra={"scheduler_cls": "own.Scheduler"})
    arguments = settings.vllm_arguments(args, on_cpu=True)
    assert "asyncsdk" not in repr(arguments)
    assert arguments["scheduler_cls"] == "own.Scheduler"


def test_disable_log_stats_is_kept():
    args = EngineArgs(model="m", disable_log_stats=False)
    assert settings.vllm_arguments(args, on_cpu=False)["disable_log_stats"] is False


def test_cpu_defaults_are_modest_and_give_way():
    modest = settings.vllm_arguments(EngineArgs(model="m"), on_cpu=True)
    assert (modest["kv_cache_memory_bytes"], modest["enforce_eager"]) == (2**30, True)
    own = EngineArgs(model="m", gpu_memory_utilization=0.5, enforce_eager=False)
    assert "kv_cache_memory_bytes" not in settings.vllm_arguments(own, on_cpu=True)
    assert settings.vllm_arguments(own, on_cpu=True)["enforce_eager"] is False
    assert "enforce_eager" not in settings.vllm_arguments(EngineArgs(model="m"), on_cpu=False)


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
    task = asyncio.create_task(show_progress("org/name", lambda: "Loading"))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert "Downloading org/name: 3 MB" in terminal.getvalue()


def speculation(*, on_cpu, defaults=None, **keywords):
    args = Client("m", defaults=defaults, **keywords)._engine.args
    return settings.vllm_arguments(args, on_cpu=on_cpu).get("speculative_config", {}).get("method")


def test_drafts_are_on_for_cpu_and_opt_in_for_gpu():
    assert speculation(on_cpu=True) == "custom_class"
    assert speculation(on_cpu=True, drafts=False) is None
    assert speculation(on_cpu=False) is None
    assert speculation(on_cpu=False, drafts=True) == "ngram"


def test_the_users_own_speculation_wins():
    assert speculation(on_cpu=True, drafts=True, speculative_config={"method": "eagle"}) == "eagle"
    assert speculation(on_cpu=True, extra={"spec_method": "eagle"}) is None


@pytest.mark.parametrize("defaults", [{"min_p": 0.1}, {"extra": {"logit_bias": {1: 1.0}}}])
def test_defaults_that_speculation_refuses_keep_drafts_off(defaults):
    assert speculation(on_cpu=True, defaults=defaults) is None
    with pytest.raises(ConfigError, match="drafts=False"):
        speculation(on_cpu=True, defaults=defaults, drafts=True)


@pytest.mark.parametrize(
    ("keywords", "method"),
    [
        ({"drafts": True}, "asyncsdk"),
        ({}, None),
        ({"drafts": True, "hook": False}, "ngram"),
        ({"drafts": True, "pipeline_parallel_size": 2}, "ngram"),
        ({"drafts": True, "extra": {"async_scheduling": True}}, "ngram"),
    ],
)
def test_the_v2_runner_gets_our_drafts_where_it_can_verify_them(monkeypatch, keywords, method):
    monkeypatch.setattr(vllm_versions, "release", lambda: vllm_versions.NEWEST)
    assert speculation(on_cpu=False, **keywords) == method


@pytest.mark.parametrize(
    ("flag", "on_cpu", "keywords", "need"),
    [
        ("neon", True, {}, "AVX2"),
        ("avx2", False, {}, "an x86 CPU"),
        ("avx2", True, {"hook": False}, "the hook"),
        ("avx2", True, {"enforce_eager": False}, "eager mode"),
        ("avx2", True, {"dtype": "float32"}, "bfloat16"),
    ],
)
def test_int8_names_what_it_lacks(monkeypatch, flag, on_cpu, keywords, need):
    monkeypatch.setattr(installation, "cpu_flags", lambda: [flag])
    with pytest.raises(ConfigError, match=need):
        settings.vllm_arguments(EngineArgs("m", quantization="int8", **keywords), on_cpu=on_cpu)
