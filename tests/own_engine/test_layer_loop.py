import asyncio

import pytest

from asyncsdk import Client
from tests.models import SMALL
from tests.plugin.compared_forward import expecting_equal_steps

pytestmark = pytest.mark.slow

SCALING = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 1e4}
ROPE = {"rope_type": "llama3", "original_max_position_embeddings": 64, **SCALING}
MULTIPLIERS = {"embedding_multiplier": 12, "residual_multiplier": 0.26, "attention_multiplier": 0.1}
FAMILIES = {
    # Unlike SmolLM2, it has biases, scaled positions, and heads wider than the hidden state.
    "llama": {"head_dim": 64, "attention_bias": True, "mlp_bias": True, "rope_parameters": ROPE},
    "mistral": {"sliding_window": None},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
    "granite": MULTIPLIERS,
    "granitemoehybrid": {
        **MULTIPLIERS,
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "shared_intermediate_size": 96,
        "position_embedding_type": "rope",
    },
}


def save_random_model(folder, family):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=80,  # No packed kernel takes this size.
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        **FAMILIES[family],
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).bfloat16()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("family", FAMILIES)
async def test_our_forward_pass_equals_vllms(tmp_path, family):
    save_random_model(tmp_path, family)
    with expecting_equal_steps(tmp_path) as extra:
        # Long prompts take several steps, beside the other requests' answers.
        limits = {"max_num_batched_tokens": 64, "max_num_seqs": 4}
        async with Client(str(tmp_path), extra=extra, **limits) as client:
            prompts = ["one two three " * count for count in (1, 5, 40, 90)]
            await asyncio.gather(*(client.generate(prompt, max_tokens=8) for prompt in prompts))
