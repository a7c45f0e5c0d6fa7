"""Fixes and speeds up log-probabilities in a batch with drafts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.sample.rejection_sampler import PLACEHOLDER_TOKEN_ID


@contextmanager
def listing_named_tokens(sampler: Any, sampling: Any, batch_size: int) -> Iterator[Any]:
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


def logprobs_of_accepted(
    sampler: Any, drafts: Any, logits: Any, sampled: Any, alternatives: int
) -> Any:
    """Compute log-probabilities for the accepted tokens alone, and pad them as `sampled` is padded.

    vLLM pads first, and so goes over the whole vocabulary for several times as many rows.
    """
    is_accepted = sampled != PLACEHOLDER_TOKEN_ID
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
