"""Quantizes linear layers to 8-bit integers as the model loads.

Each row of a weight gets its own scale, and so does each token's input. A few channels of an input
are far larger than the rest, and would leave the rest too few levels. So both sides are first
rotated, in blocks, which spreads those channels out and leaves the product unchanged.
"""

from functools import cache, reduce
from typing import Any

import torch
from vllm import _custom_ops as ops

from asyncsdk.plugin.cpu.packed import PackedLinear

_BLOCK = 32


class Int8Linear(PackedLinear):
    def __init__(self, weight: Any) -> None:
        integers, scales, _ = ops.onednn_scaled_int8_quant(_rotated(weight))
        super().__init__(integers)
        # A Hadamard matrix times itself is `_BLOCK` times the identity.
        self._scales = scales.flatten() / _BLOCK
        self._kernel = torch.ops._C.int8_scaled_mm_with_quant

    def __call__(self, x: Any, weight: Any, bias: Any) -> Any:
        return self._multiply(x, bias).view(*x.shape[:-1], self._outputs)

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        product.copy_(self._multiply(rows, bias))

    def _multiply(self, x: Any, bias: Any) -> Any:
        bias = bias if bias is None else bias.float()
        return self._kernel(_rotated(x), self._packed, self._scales, bias, x.dtype, True)


def _rotated(x: Any) -> Any:
    return ops.onednn_mm(_hadamard(), x.reshape(-1, _BLOCK), None).view(-1, x.shape[-1])


@cache
def _hadamard() -> Any:
    smallest = torch.tensor([[1, 1], [1, -1]], dtype=torch.bfloat16)
    return ops.create_onednn_mm(reduce(torch.kron, [smallest] * (_BLOCK.bit_length() - 1)))
