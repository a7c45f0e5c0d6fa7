"""Quantizes linear layers to 8-bit integers as the model loads, for the kernel that the CPU has.

Each row of a weight gets its own scale, and so does each token's input. A few channels of an input
are far larger than the rest, and would leave the rest too few levels. So both sides are first
rotated, in blocks, which spreads those channels out and leaves the product unchanged.
"""

import warnings
from functools import cache, reduce
from typing import Any

import torch
from vllm import _custom_ops as ops

from asyncsdk.plugin.cpu.products import Linear

_BLOCK = 32
_LARGEST_7_BIT = 63


class PackedInt8(Linear):
    """vLLM's kernel for CPUs with AVX-512 BF16."""

    def __init__(self, weight: Any) -> None:
        super().__init__(weight)
        integers, self._scales = _quantized(_rotated(weight))
        self._packed = torch.ops._C.convert_weight_packed(integers)
        self._kernel = torch.ops._C.int8_scaled_mm_with_quant

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        bias = bias if bias is None else bias.float()
        x = _rotated(rows)
        product.copy_(self._kernel(x, self._packed, self._scales, bias, x.dtype, True))


class VnniInt8(Linear):
    """oneDNN's kernel, for other CPUs with VNNI. Without VNNI, it is slow and overflows."""

    def __init__(self, weight: Any) -> None:
        super().__init__(weight)
        integers, self._scales = _quantized(_rotated(weight.float()))
        self._handler = ops.create_onednn_scaled_mm(
            integers.t(), self._scales, weight.dtype, dynamic_quant=True, use_azp=False
        )

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        integers, scales, _ = ops.onednn_scaled_int8_quant(_rotated(rows.float()))
        ops.onednn_scaled_mm(self._handler, integers, product, scales, None, None, bias)


class Avx2Int8(Linear):
    """FBGEMM's kernel. AVX2 adds pairs of products in 16 bits, so inputs have only 7."""

    def __init__(self, weight: Any) -> None:
        super().__init__(weight)
        integers, scales = _quantized(_rotated(weight.float()))
        zeros = torch.zeros(len(weight), dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # A later PyTorch will drop this type.
            tensor = torch._make_per_channel_quantized_tensor(integers, scales.double(), zeros, 0)
        torch.backends.quantized.engine = "fbgemm"
        self._packed = torch.ops.quantized.linear_prepack(tensor, None)
        self._kernel = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        # The kernel has one scale for all rows, which would let a request change the others.
        x = _rotated(rows.float())
        largest = x.abs().amax(1, keepdim=True).clamp_(min=1e-30)
        wide = self._kernel(x.div_(largest), 1 / _LARGEST_7_BIT, _LARGEST_7_BIT, self._packed)
        wide.mul_(largest)
        product.copy_(wide if bias is None else wide.add_(bias))


def fastest() -> type[Linear]:
    cpu = torch.cpu.get_capabilities()
    if cpu.get("avx512_bf16"):
        return PackedInt8
    return VnniInt8 if cpu.get("avx_vnni") or cpu.get("avx512_vnni") else Avx2Int8


def _quantized(rotated_weight: Any) -> tuple[Any, Any]:
    integers, scales, _ = ops.onednn_scaled_int8_quant(rotated_weight)
    # A Hadamard matrix times itself is `_BLOCK` times the identity.
    return integers, scales.flatten() / _BLOCK


def _rotated(x: Any) -> Any:
    return ops.onednn_mm(_hadamard(x.dtype), x.reshape(-1, _BLOCK), None).view(-1, x.shape[-1])


@cache
def _hadamard(dtype: Any) -> Any:
    smallest = torch.tensor([[1, 1], [1, -1]], dtype=dtype)
    return ops.create_onednn_mm(reduce(torch.kron, [smallest] * (_BLOCK.bit_length() - 1)))
