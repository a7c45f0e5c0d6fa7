"""A platform on which the V2 model runner, the one for GPUs, runs real weights with no GPU.

Triton's interpreter runs the runner's own kernels. PyTorch stands in for the compiled attention
kernel, which this build of vLLM has for CUDA only.
"""

import torch

ENVIRONMENT = {
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_USE_V2_MODEL_RUNNER": "1",
    "VLLM_PLUGINS": "asyncsdk,interpreted",
}


def interpreted():
    return f"{__name__}.InterpretedPlatform"


def __getattr__(name):
    """vLLM calls `interpreted` while it is half imported, so the class is made afterwards."""
    if name != "InterpretedPlatform":
        raise AttributeError(name)
    from vllm.platforms.cpu import CpuPlatform

    class InterpretedPlatform(CpuPlatform):
        @classmethod
        def import_kernels(cls):
            torch.ops._C.init_cpu_memory_env = lambda nodes: None

        @classmethod
        def get_attn_backend_cls(cls, *arguments, **others):
            _replace_kernels()
            return super().get_attn_backend_cls(*arguments, **others)

    return InterpretedPlatform


def _replace_kernels():
    from vllm import _cpu_ops as ops

    ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    ops.cpu_attn_reshape_and_cache = _store
    ops.cpu_attention_with_kv_cache = _attend


def _store(key, value, key_cache, value_cache, slots, *_, **__):
    size = key_cache.shape[2]
    used = slots >= 0
    blocks, offsets = slots[used] // size, slots[used] % size
    key_cache[blocks, :, offsets] = key[: len(slots)][used]
    value_cache[blocks, :, offsets] = value[: len(slots)][used]


def _attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **rest):
    starts = query_start_loc.tolist()
    for start, end, length, blocks in zip(starts, starts[1:], seq_lens, block_table, strict=False):
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        visible = torch.arange(length) <= torch.arange(length - end + start, length)[:, None]
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1),
            keys,
            values,
            visible,
            scale=rest["scale"],
            enable_gqa=True,
        ).transpose(0, 1)
