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

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        bias = bias if bias is None else bias.float()
        product.copy_(
            self._kernel(_rotated(rows), self._packed, self._scales, bias, rows.dtype, True)
        )


def _rotated(rows: Any) -> Any:
    return ops.onednn_mm(_hadamard(), rows.reshape(-1, _BLOCK), None).view(rows.shape)


@cache
def _hadamard() -> Any:
    smallest = torch.tensor([[1, 1], [1, -1]], dtype=torch.bfloat16)
    return ops.create_onednn_mm(reduce(torch.kron, [smallest] * (_BLOCK.bit_length() - 1)))
