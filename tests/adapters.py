"""Writes real LoRA adapters for the small model, in PEFT's format, and checks their effect."""

import json
from functools import cache

import numpy as np
from safetensors.numpy import save_file

from asyncsdk import LoRA
from tests.models import SMALL

PROMPT = "The three largest cities of Portugal are"
TOKENS = 6
HIDDEN, INNER, KEYS, LAYERS, VOCABULARY = 576, 1536, 192, 30, 49152


def random_weights(seed, *, rank=8, hidden=HIDDEN, prefix="model.layers", ends=False):
    """Strong enough to change the output. With `ends`, the embedding and the head change too."""
    rng = np.random.default_rng(seed)

    def noise(*shape, size=0.09):
        return rng.normal(0, size, shape).astype(np.float32)

    shapes = {
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.v_proj": (hidden, KEYS),
        "mlp.down_proj": (INNER, hidden),
    }
    weights = {}
    for layer in range(0, LAYERS, 3):
        for name, (inputs, outputs) in shapes.items():
            weights[f"{prefix}.{layer}.{name}.lora_A.weight"] = noise(rank, inputs)
            weights[f"{prefix}.{layer}.{name}.lora_B.weight"] = noise(outputs, rank)
    if ends:
        weights["model.embed_tokens.lora_embedding_A"] = noise(rank, VOCABULARY, size=0.1)
        weights["model.embed_tokens.lora_embedding_B"] = noise(hidden, rank, size=0.1)
        weights["lm_head.lora_A.weight"] = noise(rank, hidden)
        weights["lm_head.lora_B.weight"] = noise(VOCABULARY, rank)
    return weights


def save_adapter(folder, weights, *, rank=8):
    folder.mkdir(exist_ok=True)
    config = {"r": rank, "lora_alpha": rank, "target_modules": ["q_proj", "v_proj", "down_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", **config}))
    named = {f"base_model.model.{name}": tensor for name, tensor in weights.items()}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


@cache
def reference():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(SMALL).encode(PROMPT)


def distance(result, weights):
    """The mean gap between the result's log-probabilities and those that `weights` should give."""
    import torch

    model, prompt = reference()
    base = dict(model.named_parameters(remove_duplicate=False))
    merged = {}
    for name, down in weights.items():
        if "_A" in name:
            change = torch.from_numpy(weights[name.replace("_A", "_B")] @ down)
            target = name.partition(".lora_")[0] + ".weight"
            merged[target] = base[target] + (change.T if "embed" in name else change)
    tokens = torch.tensor([[*prompt, *(entry.token_id for entry in result.logprobs)]])
    with torch.no_grad():
        logits = torch.func.functional_call(model, merged, tokens, tie_weights=False).logits
    expected = logits[0, len(prompt) - 1 :].log_softmax(-1)
    gaps = [
        abs(top.logprob - expected[place, top.token_id].item())
        for place, entry in enumerate(result.logprobs)
        for top in entry.top
    ]
    return np.mean(gaps)


async def ask(client, folder=None):
    return await client.generate(
        PROMPT,
        raw=True,
        lora=folder and LoRA(folder),
        temperature=0,
        max_tokens=TOKENS,
        logprobs=5,
        extra={"ignore_eos": True},
    )
