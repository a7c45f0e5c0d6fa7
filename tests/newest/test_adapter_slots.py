"""Adapters for a mixture of experts under data parallelism, where vLLM unloads none."""

import pytest

from asyncsdk import LoRA, RequestError
from tests.adapters import random_weights, save_adapter
from tests.newest.clients import weightless_client

pytestmark = pytest.mark.newest

EXPERTS = {"architectures": ["MixtralForCausalLM"], "num_local_experts": 2}


async def test_each_version_of_an_adapter_keeps_its_slot(tmp_path):
    def saved(name, seed):
        return LoRA(save_adapter(tmp_path / name, random_weights(seed)))

    async def tokens(adapter):
        return (await client.generate("Go.", lora=adapter, max_tokens=2)).usage.completion_tokens

    async with weightless_client(
        enable_lora=True, max_loras=2, data_parallel_size=2, extra={"hf_overrides": EXPERTS}
    ) as client:
        assert await tokens(saved("changing", 0)) == 2
        assert await tokens(changed := saved("changing", 1)) == 2
        with pytest.raises(RequestError, match=r"cannot be used.*slots are full"):
            await tokens(saved("third", 2))
        assert await tokens(changed) == 2
