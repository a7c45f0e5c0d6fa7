"""Faster matrix products for x86 CPUs that have AVX2 but no kernel for 16-bit floats.

There PyTorch computes one dot product at a time, which is several times slower than converting the
weights to float32 on every step. Both ways add in float32, so the results agree up to rounding.
"""

import platform
from functools import partial
from typing import Any

import torch

_MIN_ROWS = 3
"""With fewer rows, converting the weights costs more than it saves."""
_BLOCK_ELEMENTS = 2**21


def install(model: Any) -> None:
    """Use `linear_in_float32` in each of the model's linear layers that lacks a kernel."""
    for layer in model.modules():
        # vLLM empties `weight` when it packs the weights for a kernel of its own.
        weight = getattr(layer, "weight", None) if "cpu_linear" in vars(layer) else None
        if weight is not None and weight.dim() == 2 and _lacks_kernel(weight.dtype):
            layer.cpu_linear = partial(linear_in_float32, layer.cpu_linear)


def linear_in_float32(stock: Any, x: Any, weight: Any, bias: Any) -> Any:
    """Compute `stock(x, weight, bias)`, converting the weights one block at a time."""
    if x.numel() < _MIN_ROWS * x.shape[-1]:
        return stock(x, weight, bias)
    x32 = x.float()
    product = x.new_empty(*x.shape[:-1], len(weight))
    step = max(1, _BLOCK_ELEMENTS // weight.shape[1])
    for start in range(0, len(weight), step):
        block = slice(start, start + step)
        part = torch.nn.functional.linear(x32, weight.data[block].float())
        product[..., block] = part if bias is None else part.add_(bias[block])
    return product


def _lacks_kernel(dtype: Any) -> bool:
    if platform.machine() != "x86_64" or torch.backends.cpu.get_cpu_capability() != "AVX2":
        return False
    if dtype == torch.bfloat16:
        return not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float16 and not torch.ops.mkldnn._is_mkldnn_fp16_supported()
