from typing import get_type_hints

import pytest
from pydantic import ValidationError

from asyncsdk import Client, ConfigError, EngineArgs
from asyncsdk.engines.args import EngineKeywords


def test_keywords_mirror_the_fields_and_their_types():
    fields = get_type_hints(EngineArgs)
    keywords = {"model": str, **get_type_hints(EngineKeywords)}
    assert keywords == {name: fields[name] for name in EngineArgs.model_fields}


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
