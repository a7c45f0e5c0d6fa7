"""Mends how vLLM 0.32 samples at drafted places on a CPU."""

from typing import Any

import torch
from vllm.v1.sample import rejection_sampler

_stock_verify = rejection_sampler.RejectionSampler.forward
_stock_sample = rejection_sampler.sample_recovered_tokens


def install() -> None:
    rejection_sampler.RejectionSampler.forward = _verify
    rejection_sampler.expand_batch_to_tokens = _for_each_draft
    rejection_sampler.sample_recovered_tokens = _sample_after_rejection


def _verify(verifier: Any, drafts: Any, draft_odds: Any, logits: Any, sampling: Any) -> Any:
    """Sample a step with no drafts as usual. vLLM is slower at it, and dies if `top_k` is set."""
    if not any(drafts.num_draft_tokens):
        return verifier.sampler(logits=logits, sampling_metadata=sampling)
    return _stock_verify(verifier, drafts, draft_odds, logits, sampling)


def _for_each_draft(
    values: Any, ends: Any, total: int, replace_from: int = 0, replace_to: int = 0
) -> Any:
    """Repeat each request's temperature, `top_k` or `top_p` for each of its drafted tokens.

    vLLM's own kernel writes into a temporary copy, so drafts would be judged at a temperature
    read from uninitialised memory.
    """
    counts = ends.diff(prepend=ends.new_zeros(1))
    values = values.masked_fill(values == replace_from, replace_to)
    return values.repeat_interleave(counts, output_size=total)


def _sample_after_rejection(
    most: int, counts: list[int], ends: Any, drafts: Any, draft_odds: Any, odds: Any, *others: Any
) -> Any:
    """For each drafted token, a sample from the model's odds with that token struck out.

    vLLM draws noise for every token of the vocabulary and every request in the batch, which
    takes a fifth of a step. One uniform number for each draft gives the same odds.
    """
    if draft_odds is not None:
        return _stock_sample(most, counts, ends, drafts, draft_odds, odds, *others)
    metadata, device, *_ = others
    running = odds.scatter(1, drafts.long().unsqueeze(1), 0.0).cumsum_(1)
    totals = running[:, -1]
    generators = metadata.generators
    uniform = rejection_sampler.generate_uniform_probs(len(drafts), counts, generators, device)
    points = (uniform * totals).float().minimum(totals.nextafter(torch.zeros(())))
    chosen = torch.searchsorted(running, points.unsqueeze(1), right=True).squeeze(1)
    return chosen.clamp_(max=odds.shape[1] - 1).to(drafts.dtype)
