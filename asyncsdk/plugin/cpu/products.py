"""Gives linear layers the matrix product that suits the CPU, in 16 bits or in 8-bit integers.

For integers, weights are quantized as the model loads. Each row of a weight gets its own scale, and
so does each token's input. A few channels of an input are far larger than the rest, and would leave
the rest too few levels. So both sides are first rotated, in blocks, which spreads those channels
out and leaves the product unchanged.
"""

import warnings
from abc import ABC, abstractmethod
from functools import cache, partial, reduce
from typing import Any

import torch
from vllm import _custom_ops as ops
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.platforms import current_platform

_BLOCK = 32
_LARGEST_7_BIT = 63

_stock_dispatch = utils.dispatch_cpu_unquantized_gemm


class Linear(ABC):
    """Stands in for `torch.nn.functional.linear` with one weight."""

    def __init__(self, weight: Any) -> None:
        self._outputs = len(weight)

    @staticmethod
    def suits(weight: Any) -> bool:
        return weight.dtype == torch.bfloat16 and not any(size % 32 for size in weight.shape)

    def __call__(self, x: Any, weight: Any, bias: Any) -> Any:
        rows = x.reshape(-1, x.shape[-1])
        product = x.new_empty(len(rows), self._outputs)
        self.into(product, rows, bias)
        return product.view(*x.shape[:-1], self._outputs)

    @abstractmethod
    def into(self, product: Any, rows: Any, bias: Any) -> None:
        """Multiply a matrix of inputs, and write the result to `product`."""


class PackedLinear(Linear):
    """vLLM's kernel for AVX-512 BF16, which it keeps for CPUs with AMX.

    With the few tokens of a decoding step, its other kernel, oneDNN's, takes up to twice as long.
    """

    def __init__(self, weight: Any) -> None:
        super().__init__(weight)
        self._packed = torch.ops._C.convert_weight_packed(weight)
        self._kernel = torch.ops._C.weight_packed_linear

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        self._kernel(product, rows, self._packed, bias if bias is None else bias.float(), True)


class WideningLinear(Linear):
    """FBGEMM's kernel, which widens float16 weights to float32 as it reads them.

    It is for CPUs with no 16-bit arithmetic. It computes as fast as float32 weights would, and has
    half as much to read. A bfloat16 weight becomes a float16 with an error under 3e-8.
    """

    def __init__(self, weight: Any) -> None:
        super().__init__(weight)
        torch.backends.quantized.engine = "fbgemm"
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None)
        self._kernel = torch.ops.quantized.linear_dynamic_fp16

    @staticmethod
    def suits(weight: Any) -> bool:
        return weight.dtype in (torch.bfloat16, torch.float16)

    def into(self, product: Any, rows: Any, bias: Any) -> None:
        wide = self._kernel(rows.float(), self._packed)
        product.copy_(wide if bias is None else wide.add_(bias))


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


def fastest_16_bit() -> type[Linear] | None:
    """Return `None` where vLLM's own choice is the best. `is_zen_cpu` means zentorch."""
    cpu = torch.cpu.get_capabilities()
    if cpu.get("amx_tile") or current_platform.is_zen_cpu():
        return None
    if cpu.get("avx512_bf16"):
        return PackedLinear
    return WideningLinear if cpu.get("avx2") else None


def fastest_int8() -> type[Linear]:
    cpu = torch.cpu.get_capabilities()
    if cpu.get("avx512_bf16"):
        return PackedInt8
    if cpu.get("avx_vnni") or cpu.get("avx512_vnni"):
        return VnniInt8
    return Avx2Int8


def install(*kinds: type[Linear] | None) -> None:
    """Give each linear layer that loads from now on the first kind that suits its weight."""
    utils.dispatch_cpu_unquantized_gemm = partial(_dispatch, list(filter(None, kinds)))


def _dispatch(kinds: list[type[Linear]], layer: Any, remove_weight: bool) -> None:
    weight = layer.weight
    is_matrix = weight.dim() == 2 and not weight.is_meta
    kind = next((kind for kind in kinds if is_matrix and kind.suits(weight)), None)
    if kind is None:
        _stock_dispatch(layer, remove_weight)
        return
    if type(layer) is VocabParallelEmbedding:  # Most are only looked up in, and need no copy.
        converted = cache(lambda: kind(layer.weight.data))
        layer.cpu_linear = lambda *arguments: converted()(*arguments)
        return
    layer.cpu_linear = kind(weight.data)
    if remove_weight:
        layer.weight = torch.nn.Parameter(weight.new_empty(0), requires_grad=False)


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
