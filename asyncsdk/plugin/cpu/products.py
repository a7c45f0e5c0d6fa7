"""Gives linear layers with 16-bit weights the matrix product that suits the CPU."""

from abc import ABC, abstractmethod
from functools import cache, partial
from typing import Any

import torch
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.platforms import current_platform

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


def fastest() -> type[Linear] | None:
    """Return `None` where vLLM's own choice is the best. `is_zen_cpu` means zentorch."""
    cpu = torch.cpu.get_capabilities()
    if cpu.get("amx_tile") or current_platform.is_zen_cpu():
        return None
    if cpu.get("avx512_bf16"):
        return PackedLinear
    return WideningLinear if cpu.get("avx2") else None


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
