"""vLLM's CPU worker, with fixes to its sampling and speed-ups for eager mode.

Importing this module patches vLLM, so only worker processes import it.
"""

from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend
from vllm.v1.worker.cpu_worker import CPUWorker

from asyncsdk.plugin.cpu import layer_loop, products, sampling
from asyncsdk.support import heap

sampling.install()

# vLLM's CPU attention has a kernel for blocks of 16 tokens, but does not list that size.
CPUAttentionBackend.get_supported_kernel_block_sizes = staticmethod(
    lambda kv_cache_spec=None: [MultipleOf(16)]
)


class TunedWorker(CPUWorker):  # type: ignore[misc]
    """In eager mode, swaps in faster operations once the model has loaded."""

    def load_model(self, *arguments: Any, **keywords: Any) -> None:
        if not self.model_config.enforce_eager:
            super().load_model(*arguments, **keywords)
            return
        self._choose_products()
        super().load_model(*arguments, **keywords)
        model = self.get_model()
        for layer in model.modules():
            if type(layer) is RMSNorm and layer.has_weight and not layer.variance_size_override:
                layer.forward = partial(_rms_norm, layer)

        # Convert logits to float32 once. vLLM converts them there and back to mask, then again.
        compute_logits = model.compute_logits

        def float32_logits(*arguments: Any, **keywords: Any) -> Any:
            logits = compute_logits(*arguments, **keywords)
            return logits if logits is None else logits.float()

        model.compute_logits = float32_logits

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        heap.trim()  # Weights that were replaced by packed ones would add to the peak.
        super().initialize_from_config(kv_cache_config)  # This allocates the KV cache.
        layer_loop.install(self.get_model(), self.vllm_config, kv_cache_config)

    def _choose_products(self) -> None:
        products.install(products.fastest_16_bit())


class Int8Worker(TunedWorker):
    def _choose_products(self) -> None:
        if method := self.model_config.quantization:
            raise ValueError(f'quantization="int8" is for plain weights, and these are {method}.')
        if self.model_config.dtype != torch.bfloat16:
            raise ValueError('quantization="int8" needs dtype="bfloat16" with this model.')
        products.install(products.fastest_int8(), products.fastest_16_bit())


def _suits_kernel(x: Any) -> bool:
    return bool(x.dim() == 2 and x.is_contiguous() and x.shape[1] % 32 == 0)


def _rms_norm(layer: Any, x: Any, residual: Any = None) -> Any:
    """Run one kernel instead of eight operations. Like vLLM's GPU path, it modifies its inputs."""
    weight = layer.weight.data
    inputs = (x,) if residual is None else (x, residual)
    if not all(_suits_kernel(tensor) and tensor.dtype == weight.dtype for tensor in inputs):
        return layer.forward_native(x, residual)
    if residual is None:
        output = torch.empty_like(x)
        torch.ops._C.rms_norm(output, x, weight, layer.variance_epsilon)
        return output
    torch.ops._C.fused_add_rms_norm(x, residual, weight, layer.variance_epsilon)
    return x, residual
