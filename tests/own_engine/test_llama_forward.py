import asyncio

import pytest

from asyncsdk import Client
from tests.models import SMALL
from tests.plugin.compared_forward import expecting_equal_steps

pytestmark = pytest.mark.slow


def save_random_llama(folder):
    """Unlike SmolLM2, it has biases, scaled positions, and heads wider than the hidden state."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 1e4}
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=80,  # No packed kernel takes this size.
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        attention_bias=True,
        mlp_bias=True,
        max_position_embeddings=512,
        rope_parameters={"rope_type": "llama3", "original_max_position_embeddings": 64, **scaling},
    )
    torch.manual_seed(0)
    model = LlamaForCausalLM(config).bfloat16()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


async def test_our_forward_pass_equals_vllms(tmp_path):
    save_random_llama(tmp_path)
    with expecting_equal_steps(tmp_path) as extra:
        # Long prompts take several steps, beside the other requests' answers.
        limits = {"max_num_batched_tokens": 64, "max_num_seqs": 4}
        async with Client(str(tmp_path), extra=extra, **limits) as client:
            prompts = ["one two three " * count for count in (1, 5, 40, 90)]
            await asyncio.gather(*(client.generate(prompt, max_tokens=8) for prompt in prompts))
