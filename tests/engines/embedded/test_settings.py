import pytest

from asyncsdk import Client, ConfigError, EngineArgs
from asyncsdk.engines import settings
from asyncsdk.support import vllm_versions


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
    monkeypatch.setattr(settings, "cpu_flags", lambda: [flag])
    with pytest.raises(ConfigError, match=need):
        settings.vllm_arguments(EngineArgs("m", quantization="int8", **keywords), on_cpu=on_cpu)


@pytest.fixture
def with_lora(monkeypatch):
    monkeypatch.setattr(vllm_versions, "installed", lambda: f"{vllm_versions.TUNED}.0")
    return lambda **given: settings.vllm_arguments(
        EngineArgs("model", enable_lora=True, **given), on_cpu=True
    )


@pytest.mark.parametrize("given", [{}, {"max_num_seqs": 500}, {"max_num_batched_tokens": 9000}])
def test_a_step_has_room_for_every_requests_draft(with_lora, given):
    chosen = with_lora(**given)
    each = 1 + chosen["speculative_config"]["num_speculative_tokens"]
    assert chosen["max_num_batched_tokens"] >= chosen["max_num_seqs"] * each
    assert given.items() <= chosen.items()


def test_drafts_give_way_to_a_small_step(with_lora):
    assert with_lora(max_num_batched_tokens=512)["speculative_config"] is None


def test_a_second_worker_extension_is_refused(with_lora):
    with pytest.raises(ConfigError, match="worker_extension_cls"):
        with_lora(extra={"worker_extension_cls": "own.Extension"})
