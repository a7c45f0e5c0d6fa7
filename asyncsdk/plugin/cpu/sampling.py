"""Fixes and speeds up how vLLM 0.32 masks logits, samples tokens and verifies drafts on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import LogprobsTensors, SamplerOutput
from vllm.v1.sample import rejection_sampler
from vllm.v1.sample.logits_processor import MoveDirectionality
from vllm.v1.sample.sampler import Sampler
from vllm.v1.sample.thinking_budget_state import ThinkingBudgetStateHolder
from vllm.v1.structured_output import utils

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_CEILINGS = np.where(_BITS, np.float32("nan"), np.float32("-inf"))
"""For each byte of a mask, the highest logits of its eight tokens. `fmin` ignores a NaN."""

_stock_forward = Sampler.forward
_stock_sync = ThinkingBudgetStateHolder.sync_batch
_stock_verify = rejection_sampler.RejectionSampler.forward
_stock_sample = rejection_sampler.sample_recovered_tokens


def install() -> None:
    utils.xgr = SimpleNamespace(apply_token_bitmask_inplace=apply_masks)
    Sampler.forward = _sample_one_each
    ThinkingBudgetStateHolder.sync_batch = _sync_budgets
    rejection_sampler.RejectionSampler.forward = _verify
    rejection_sampler.expand_batch_to_tokens = _repeat_for_each_draft
    rejection_sampler.sample_recovered_tokens = _sample_after_rejection


def apply_masks(logits: Any, masks: Any, indices: list[int] | None = None) -> None:
    """Set the logits of forbidden tokens to minus infinity, in all rows or those of `indices`.

    The kernel that vLLM takes from xgrammar is slower. It visits the forbidden tokens one by one,
    and most masks forbid nearly all of them.
    """
    mask_bytes = masks.numpy().astype("<i4", copy=False).view(np.uint8)
    width = min(logits.shape[1], 8 * mask_bytes.shape[1])
    rows = logits.numpy()[:, :width]
    for index in range(len(rows)) if indices is None else indices:
        ceilings = _CEILINGS.take(mask_bytes[index], axis=0).ravel()
        np.fmin(rows[index], ceilings[:width], out=rows[index])


def _sample_one_each(sampler: Any, logits: Any, sampling_metadata: Any, **keywords: Any) -> Any:
    """Sample from logits that have one row for each request.

    In `in_spec_mode`, the thinking budget finds a request's row by counting the drafts before it.
    In a step with no drafts, it would force the end of thinking on the batch's first request. The
    verifier begins each step with drafts by calling this for the bonus tokens.
    """
    if (budgets := sampling_metadata.thinking_budget_state_holder) is not None:
        budgets.in_spec_mode = keywords.get("predict_bonus_token", False)
    with _listing_named_tokens(sampler, sampling_metadata, len(logits)) as sampling:
        return _stock_forward(sampler, logits, sampling, **keywords)


def _sync_budgets(budgets: Any, update: Any) -> None:
    """Clear a row of the batch before another request moves into it.

    vLLM fills a finished request's row with the batch's last request, and does not list the row
    as removed. A request with no thinking budget would inherit that of the finished one.
    """
    if update is None:
        return
    _stock_sync(budgets, replace(update, moved=()))
    for move in update.moved:
        _, target, direction = move
        overwritten = () if direction is MoveDirectionality.SWAP else (target,)
        _stock_sync(budgets, replace(update, removed=overwritten, added=(), moved=(move,)))


def _verify(verifier: Any, drafts: Any, draft_probs: Any, logits: Any, sampling: Any) -> Any:
    """Use the plain sampler if no request has a draft.

    vLLM's verifier is slower for such a step, and crashes on it if `top_k` is set.
    """
    if not any(drafts.num_draft_tokens):
        return verifier.sampler(logits=logits, sampling_metadata=sampling)
    alternatives = sampling.max_num_logprobs
    is_raw = verifier.sampler.logprobs_mode == "raw_logprobs"
    if sampling.logprob_token_ids or (alternatives is not None and not is_raw):
        batch_size = len(drafts.num_draft_tokens)
        with _listing_named_tokens(verifier.sampler, sampling, batch_size) as sampling:
            return _stock_verify(verifier, drafts, draft_probs, logits, sampling)
    if alternatives is None:
        return SamplerOutput(_accept(verifier, drafts, draft_probs, logits.float(), sampling), None)
    without_logprobs = replace(sampling, max_num_logprobs=None)
    scratch = logits.to(torch.float32, copy=True)
    tokens = _accept(verifier, drafts, draft_probs, scratch, without_logprobs)
    logprobs = _logprobs_of_accepted(verifier.sampler, drafts, logits, tokens, alternatives)
    return SamplerOutput(tokens, logprobs)


def _accept(verifier: Any, drafts: Any, draft_probs: Any, logits: Any, sampling: Any) -> Any:
    """Return each request's accepted drafts and one more token. This overwrites `logits`.

    vLLM makes two more copies of the drafts' logits, for log-probabilities that no one may want.
    In a large batch, those copies would set the engine's peak memory.
    """
    bonus = verifier.sampler(
        logits[drafts.bonus_logits_indices], sampling, predict_bonus_token=True
    )
    drafted = _move_to_top(logits.contiguous(), drafts.target_logits_indices.tolist())
    drafted = verifier.apply_logits_processors(drafted, sampling, drafts)
    ends = drafts.cu_num_draft_tokens
    return rejection_sampler.rejection_sample(
        drafts.draft_token_ids,
        drafts.num_draft_tokens,
        drafts.max_spec_len,
        ends,
        draft_probs,
        rejection_sampler.apply_sampling_constraints(drafted, ends, sampling),
        bonus.sampled_token_ids,
        sampling,
        synthetic_mode=verifier.synthetic_mode,
        synthetic_conditional_rates=verifier.synthetic_conditional_rates,
        use_fp64_gumbel=verifier.use_fp64_gumbel,
    )


def _move_to_top(matrix: Any, rows: list[int]) -> Any:
    """Return `matrix[rows]`, for ascending rows, in the matrix's own memory."""
    for target, row in enumerate(rows):
        matrix[target] = matrix[row]
    return matrix[: len(rows)]


def _repeat_for_each_draft(
    values: Any, ends: Any, total: int, replace_from: int = 0, replace_to: int = 0
) -> Any:
    """Repeat each request's temperature, `top_k` or `top_p` for each of its drafted tokens.

    vLLM's own kernel writes into a temporary copy, so drafts would be verified at a temperature
    read from uninitialised memory.
    """
    counts = ends.diff(prepend=ends.new_zeros(1))
    values = values.masked_fill(values == replace_from, replace_to)
    return values.repeat_interleave(counts, output_size=total)


def _sample_after_rejection(
    max_drafts: int,
    counts: list[int],
    ends: Any,
    drafts: Any,
    draft_probs: Any,
    probs: Any,
    *others: Any,
) -> Any:
    """Sample a replacement for each drafted token, from the model's other tokens.

    vLLM draws noise for every token of the vocabulary and every request in the batch, which
    takes a fifth of a step. One uniform number for each draft gives the same distribution.
    """
    if draft_probs is not None:
        return _stock_sample(max_drafts, counts, ends, drafts, draft_probs, probs, *others)
    metadata, device, *_ = others
    cumulative = probs.scatter(1, drafts.long().unsqueeze(1), 0.0).cumsum_(1)
    totals = cumulative[:, -1]
    generators = metadata.generators
    uniform = rejection_sampler.generate_uniform_probs(len(drafts), counts, generators, device)
    points = (uniform * totals).float().minimum(totals.nextafter(torch.zeros(())))
    chosen = torch.searchsorted(cumulative, points.unsqueeze(1), right=True).squeeze(1)
    return chosen.clamp_(max=probs.shape[1] - 1).to(drafts.dtype)


@contextmanager
def _listing_named_tokens(sampler: Any, sampling: Any, batch_size: int) -> Iterator[Any]:
    """Yield the metadata to sample with, in which no request names any tokens.

    vLLM then lists the likeliest tokens for all, and the named ones are written over those.
    Otherwise its verifier ignores `logprob_token_ids`, and crashes if another request wants
    log-probabilities, and its plain sampler gives all other requests empty alternatives.
    """
    named: dict[int, list[int]] | None = sampling.logprob_token_ids
    if not named:
        yield sampling
        return
    stock_gather = sampler.gather_logprobs

    def gather(logprobs: Any, *arguments: Any, **keywords: Any) -> Any:
        listed = stock_gather(logprobs, *arguments, **keywords)
        rows_each = len(logprobs) // batch_size  # The verifier pads to the longest draft.
        for request, token_ids in named.items():
            rows = slice(request * rows_each, (request + 1) * rows_each)
            columns = slice(1, 1 + len(token_ids))  # The sampled token comes first.
            listed.logprob_token_ids[rows, columns] = torch.tensor(token_ids)
            listed.logprobs[rows, columns] = logprobs[rows, token_ids]
        return listed

    width = max(sampling.max_num_logprobs or 0, *map(len, named.values()))
    sampler.gather_logprobs = gather
    try:
        yield replace(sampling, logprob_token_ids=None, max_num_logprobs=width)
    finally:
        del sampler.gather_logprobs


def _logprobs_of_accepted(
    sampler: Any, drafts: Any, logits: Any, sampled: Any, alternatives: int
) -> Any:
    """Compute log-probabilities for the accepted tokens alone, and pad them as `sampled` is padded.

    vLLM pads first, and so goes over the whole vocabulary for several times as many rows.
    """
    is_accepted = sampled != rejection_sampler.PLACEHOLDER_TOKEN_ID
    requests, positions = is_accepted.nonzero(as_tuple=True)
    ends = drafts.cu_num_sampled_tokens
    starts = torch.cat([ends.new_zeros(1), ends[:-1]])
    logprobs = sampler.compute_logprobs(logits[starts[requests] + positions])
    listed = sampler.gather_logprobs(logprobs, alternatives, sampled[is_accepted].long())

    def padded(rows: Any) -> Any:
        result = rows.new_zeros(sampled.numel(), *rows.shape[1:])
        result[is_accepted.flatten()] = rows
        return result

    return LogprobsTensors(
        padded(listed.logprob_token_ids),
        padded(listed.logprobs),
        padded(listed.selected_token_ranks),
    )
