"""A default of ours that the CPU build's vLLM cannot take for every model."""

import json

import pytest

from asyncsdk import EngineArgs
from asyncsdk.engines import settings


def test_a_model_that_states_no_context_gets_vllms_default(tmp_path):
    from vllm import AsyncEngineArgs

    from asyncsdk.engines.vllm_api import unsuited_defaults

    config = {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    arguments = settings.vllm_arguments(EngineArgs(tmp_path), on_cpu=True)
    with pytest.raises(ValueError, match="max_model_len"):
        AsyncEngineArgs(**arguments).create_model_config()
    arguments |= unsuited_defaults(arguments, drafts_optional=False)
    assert AsyncEngineArgs(**arguments).create_model_config().max_model_len == 2048
