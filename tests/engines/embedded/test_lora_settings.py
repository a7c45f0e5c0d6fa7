import pytest

from asyncsdk import ConfigError, EngineArgs
from asyncsdk.engines.embedded import settings
from asyncsdk.support import vllm_versions


@pytest.fixture(autouse=True)
def tuned_release(monkeypatch):
    monkeypatch.setattr(vllm_versions, "installed", lambda: f"{vllm_versions.TUNED}.0")


def arguments(**given):
    return settings.vllm_arguments(EngineArgs("model", enable_lora=True, **given), on_cpu=True)


@pytest.mark.parametrize("given", [{}, {"max_num_seqs": 500}, {"max_num_batched_tokens": 9000}])
def test_a_step_has_room_for_every_requests_draft(given):
    chosen = arguments(**given)
    each = 1 + chosen["speculative_config"]["num_speculative_tokens"]
    assert chosen["max_num_batched_tokens"] >= chosen["max_num_seqs"] * each
    assert given.items() <= chosen.items()


def test_drafts_give_way_to_a_small_step():
    assert arguments(max_num_batched_tokens=512)["speculative_config"] is None


def test_a_second_worker_extension_is_refused():
    with pytest.raises(ConfigError, match="worker_extension_cls"):
        arguments(extra={"worker_extension_cls": "own.Extension"})
