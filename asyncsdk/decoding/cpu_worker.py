"""vLLM's CPU worker, with the savings that its eager mode leaves to a compiler.

The model's arithmetic and odds stay the same. Importing this module changes vLLM, so only a
worker process does.
"""

from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend
from vllm.v1.sample import rejection_sampler
from vllm.v1.worker.cpu_worker import CPUWorker

# Its attention has a kernel for blocks of 16 tokens, but does not offer it.
CPUAttentionBackend.get_supported_kernel_block_sizes = staticmethod(
    lambda kv_cache_spec=None: [MultipleOf(16)]
)


class TunedWorker(CPUWorker):  # type: ignore[misc]
    def load_model(self, *arguments: Any, **keywords: Any) -> None:
        super().load_model(*arguments, **keywords)
        model = self.get_model()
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


def _sample_after_rejection(
    most: int, counts: list[int], ends: Any, drafts: Any, draft_odds: Any, odds: Any, *others: Any
) -> Any:
    """For each drafted token, a sample from the model's odds with that token struck out.

    vLLM draws noise for every token of the vocabulary, for every request in the batch, which
    takes longer than the model does. One uniform number for each draft gives the same odds.
    """
    if draft_odds is not None:
        return _stock_sample(most, counts, ends, drafts, draft_odds, odds, *others)
    metadata, device, *_ = others
    running = odds.scatter(1, drafts.long().unsqueeze(1), 0.0).cumsum_(1)
    totals = running[:, -1]
    uniform = rejection_sampler.generate_uniform_probs(
        len(drafts), counts, metadata.generators, device
    )
    points = (uniform * totals).float().minimum(totals.nextafter(torch.zeros(())))
    chosen = torch.searchsorted(running, points.unsqueeze(1), right=True).squeeze(1)
    return chosen.clamp_(max=odds.shape[1] - 1).to(drafts.dtype)


_stock_sample = rejection_sampler.sample_recovered_tokens
rejection_sampler.sample_recovered_tokens = _sample_after_rejection
