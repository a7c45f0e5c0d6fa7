"""Quantizes linear layers to 8-bit integers as the model loads.

Each row of a weight gets its own scale, and so does each token's input. A few channels of an input
are far larger than the rest, and would leave the rest too few levels. So both sides are first
rotated, in blocks, which spreads those channels out and leaves the product unchanged.
"""

from functools import cache, reduce
from typing import Any

import torch
from vllm import _custom_ops as ops
from vllm.model_executor.layers import utils

from asyncsdk.plugin.cpu.packed import suits_kernel

_BLOCK = 32

_stock_dispatch = utils.dispatch_cpu_unquantized_gemm


def install() -> None:
    utils.dispatch_cpu_unquantized_gemm = _dispatch


def _dispatch(layer: Any, remove_weight: bool) -> None:
    weight = layer.weight
    is_matrix = weight.dim() == 2 and not weight.is_meta
    if not (is_matrix and suits_kernel(len(weight), weight.shape[1], weight.dtype)):
        _stock_dispatch(layer, remove_weight)
        return
    layer.cpu_linear = Int8Linear(weight.data)
    if remove_weight:
        layer.weight = torch.nn.Parameter(weight.new_empty(0), requires_grad=False)


class Int8Linear:
    """Stands in for `torch.nn.functional.linear` with one weight."""

    def __init__(self, weight: Any) -> None:
        integers, scales, _ = ops.onednn_scaled_int8_quant(_rotated(weight))
        self._packed = torch.ops._C.convert_weight_packed(integers)
        # A Hadamard matrix times itself is `_BLOCK` times the identity.
        self._scales = scales.flatten() / _BLOCK

    def __call__(self, x: Any, weight: Any, bias: Any) -> Any:
        bias = bias if bias is None else bias.float()
        product = torch.ops._C.int8_scaled_mm_with_quant(
            _rotated(x), self._packed, self._scales, bias, x.dtype, True
        )
        return product.view(*x.shape[:-1], len(self._scales))


def _rotated(x: Any) -> Any:
    return ops.onednn_mm(_hadamard(), x.reshape(-1, _BLOCK), None).view(-1, x.shape[-1])


@cache
def _hadamard() -> Any:
    smallest = torch.tensor([[1, 1], [1, -1]], dtype=torch.bfloat16)
    return ops.create_onednn_mm(reduce(torch.kron, [smallest] * (_BLOCK.bit_length() - 1)))
