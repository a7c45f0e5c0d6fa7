import pytest

from asyncsdk import ConfigError, EngineError, LoRA
from asyncsdk.engines import rules
from asyncsdk.protocol.hook import Enforcement
from asyncsdk.types import Usage

FEATURES = {"priority", "thinking", "adapters", "no_speculation"}


@pytest.mark.parametrize(
    ("feature", "options", "name"),
    [
        ("priority", {"priority": 1}, "priority"),
        ("thinking", {"thinking": True}, "thinking"),
        ("adapters", {"lora": LoRA("folder")}, "lora"),
        ("no_speculation", {"min_p": 0.1}, "min_p"),
        ("no_speculation", {"extra": {"logit_bias": {1: 1.0}}}, "logit_bias"),
    ],
)
def test_option_is_refused_only_when_its_own_feature_is_missing(feature, options, name):
    rules.check_features(options, dict.fromkeys(FEATURES - {feature}, "another engine"))
    with pytest.raises(ConfigError, match=f"{name}.* needs another engine"):
        rules.check_features(options, {feature: "another engine"})


def test_options_that_are_switched_off_need_no_feature():
    options = {"priority": 0, "thinking": False, "min_p": 0}
    assert rules.check_features(options, dict.fromkeys(FEATURES, "another engine")) is None


def test_only_the_stock_backend_can_be_named_without_the_hook():
    assert rules.option_needing_hook({"backend": "xgrammar"}, "xgrammar") is None
    assert "xgrammar" in rules.option_needing_hook({"backend": "xgrammar"}, "llguidance")


def test_options_become_vllm_parameters_and_are_left_unchanged():
    extra = {"chat_template_kwargs": {"style": "brief"}, "min_tokens": 2}
    options = {"seed": -1, "stop": ("a",), "thinking": False, "timeout": 1, "extra": extra}
    assert rules.vllm_parameters(options) == {
        "max_tokens": 1024,
        "seed": 2**63 - 1,
        "stop": ["a"],
        "min_tokens": 2,
        "chat_template_kwargs": {"style": "brief", "thinking": False, "enable_thinking": False},
    }
    assert extra["chat_template_kwargs"] == {"style": "brief"}


@pytest.mark.parametrize("reason", ["error", "abort"])
def test_failed_finish_is_an_error(reason):
    with pytest.raises(EngineError, match=reason):
        rules.summarise(reason, Enforcement(), Usage())
