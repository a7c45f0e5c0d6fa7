"""Matrix products for x86 CPUs that have no kernel for 16-bit floats, such as those with AVX2.

PyTorch then takes one dot product at a time, which is several times slower than widening the
weights to 32 bits on every step. Both ways add in 32 bits, so the results agree up to rounding.
"""

import platform
from functools import partial
from typing import Any

import torch

_FEWEST_ROWS = 3
"""For fewer, widening costs more than it saves."""
_WIDENED_AT_ONCE = 2**21


def install(model: Any) -> None:
    for layer in model.modules():
        # Where vLLM has packed the weights for a kernel of its own, it has emptied `weight`.
        weight = getattr(layer, "weight", None) if "cpu_linear" in vars(layer) else None
        if weight is not None and weight.dim() == 2 and _lacks_kernel(weight.dtype):
            layer.cpu_linear = partial(widened, layer.cpu_linear)


def widened(stock: Any, x: Any, weight: Any, bias: Any) -> Any:
    if x.numel() < _FEWEST_ROWS * x.shape[-1]:
        return stock(x, weight, bias)
    wide = x.float()
    blocks = weight.data.split(max(1, _WIDENED_AT_ONCE // weight.shape[1]))
    products = [torch.nn.functional.linear(wide, block.float()) for block in blocks]
    product = products[0] if len(products) == 1 else torch.cat(products, dim=-1)
    return (product if bias is None else product.add_(bias)).to(x.dtype)


def _lacks_kernel(dtype: Any) -> bool:
    if platform.machine() != "x86_64" or torch.backends.cpu.get_cpu_capability() != "AVX2":
        return False
    if dtype == torch.bfloat16:
        return not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float16 and not torch.ops.mkldnn._is_mkldnn_fp16_supported()
