"""vLLM's CPU worker, with its sampling mended and the savings that eager mode misses.

Importing this module changes vLLM, so only a worker process does.
"""

from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend
from vllm.v1.worker.cpu_worker import CPUWorker

from asyncsdk.decoding.hook import cpu_linear, cpu_sampling

cpu_sampling.install()

# Its attention has a kernel for blocks of 16 tokens, but does not offer it.
CPUAttentionBackend.get_supported_kernel_block_sizes = staticmethod(
    lambda kv_cache_spec=None: [MultipleOf(16)]
)


class TunedWorker(CPUWorker):  # type: ignore[misc]
    def load_model(self, *arguments: Any, **keywords: Any) -> None:
        super().load_model(*arguments, **keywords)
        if not self.model_config.enforce_eager:
            return
        model = self.get_model()
        cpu_linear.install(model)
        for layer in model.modules():
            if type(layer) is RMSNorm and layer.has_weight and not layer.variance_size_override:
                layer.forward = partial(_rms_norm, layer)

        # Masks apply to 32-bit logits. Others are converted there and back, then again to sample.
        compute_logits = model.compute_logits

        def wide_logits(*arguments: Any, **keywords: Any) -> Any:
            logits = compute_logits(*arguments, **keywords)
            return logits if logits is None else logits.float()

        model.compute_logits = wide_logits


def _suits_kernel(x: Any) -> bool:
    return bool(x.dim() == 2 and x.is_contiguous() and x.shape[1] % 32 == 0)


def _rms_norm(layer: Any, x: Any, residual: Any = None) -> Any:
    """One kernel in place of eight operations. Like vLLM's GPU path, it works in place."""
    weight = layer.weight.data
    inputs = (x,) if residual is None else (x, residual)
    if not all(_suits_kernel(it) and it.dtype == weight.dtype for it in inputs):
        return layer.forward_native(x, residual)
    if residual is None:
        output = torch.empty_like(x)
        torch.ops._C.rms_norm(output, x, weight, layer.variance_epsilon)
        return output
    torch.ops._C.fused_add_rms_norm(x, residual, weight, layer.variance_epsilon)
    return x, residual
