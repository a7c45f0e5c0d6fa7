"""Multiplies with vLLM's kernel for packed weights on every CPU that has AVX-512 BF16.

vLLM keeps that kernel for CPUs with AMX, and otherwise uses oneDNN. With the few tokens of a
decoding step, oneDNN takes up to twice as long. With many tokens they are about equal.
"""

from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers import utils
from vllm.platforms import current_platform

_stock_dispatch = utils.dispatch_cpu_unquantized_gemm


class PackedLinear:
    """Stands in for `torch.nn.functional.linear` with one weight."""

    def __init__(self, weight: Any) -> None:
        self._packed = torch.ops._C.convert_weight_packed(weight)
        self._outputs = len(weight)
        self._kernel = torch.ops._C.weight_packed_linear

    def __call__(self, x: Any, weight: Any, bias: Any) -> Any:
        rows = x.reshape(-1, x.shape[-1])
        product = x.new_empty(len(rows), self._outputs)
        self.into(product, rows, bias)
        return product.view(*x.shape[:-1], self._outputs)

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        """Multiply a matrix of inputs, and write the result to `product`."""
        self._kernel(product, rows, self._packed, bias if bias is None else bias.float(), True)


def is_faster() -> bool:
    """Whether the kernel beats what vLLM would choose. `is_zen_cpu` means that zentorch is used."""
    has_better = torch.cpu._is_amx_tile_supported() or current_platform.is_zen_cpu()
    return torch.cpu._is_avx512_bf16_supported() and not has_better


def install(kind: type[PackedLinear]) -> None:
    """Give a `kind` to each linear layer that loads from now on, if its weight suits the kernel."""
    utils.dispatch_cpu_unquantized_gemm = partial(_dispatch, kind)


def _dispatch(kind: type[PackedLinear], layer: Any, remove_weight: bool) -> None:
    weight = layer.weight
    is_matrix = weight.dim() == 2 and not weight.is_meta and weight.dtype == torch.bfloat16
    if not is_matrix or any(size % 32 for size in weight.shape):
        _stock_dispatch(layer, remove_weight)
        return
    layer.cpu_linear = kind(weight.data)
    if remove_weight:
        layer.weight = torch.nn.Parameter(weight.new_empty(0), requires_grad=False)
