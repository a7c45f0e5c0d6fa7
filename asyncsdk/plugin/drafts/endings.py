"""Finishes a request at once when the rest of its output is forced, which saves a model step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncsdk.plugin.grammar import guide_of


def append_forced_endings(scheduler: Any) -> None:
    """Make the scheduler append each forced ending to the tokens that the model has written."""
    stock_append = scheduler._update_request_with_output
    stock_update = scheduler.update_from_output
    sampled_counts: dict[str, int] = {}

    def append(request: Any, tokens: list[int], **others: Any) -> Any:
        guide = guide_of(request)
        # Only the model can rank a token's alternatives.
        if guide is not None and not request.sampling_params.num_logprobs:
            consumed = guide.consume(tokens)
            ending = guide.forced_ending() if consumed == len(tokens) else []
            guide.rollback(consumed)
            if ending:
                sampled_counts[request.request_id] = len(tokens)
                tokens = tokens + ending
        return stock_append(request, tokens, **others)

    def update(scheduled: Any, sampled: Any) -> Any:
        sampled_counts.clear()
        outputs = stock_update(scheduled, sampled)
        for batch in outputs.values():
            for output in batch.outputs:
                count = sampled_counts.get(output.request_id)
                if count is not None and output.new_logprobs is not None:
                    ending = output.new_token_ids[count:]
                    output.new_logprobs = _with_ending(output.new_logprobs, count, ending)
        return outputs

    scheduler._update_request_with_output = append
    scheduler.update_from_output = update


def _with_ending(listed: Any, count: int, ending: Sequence[int]) -> Any:
    """Give each token of the ending a probability of 1.

    vLLM has cut one row for each token from the batch's table, so those after `count` are not
    this request's.
    """

    def extended(rows: Any, values: Any) -> Any:
        added = np.empty((len(ending), *rows.shape[1:]), rows.dtype)
        added.T[...] = values
        return np.concatenate([rows[:count], added])

    return listed._replace(
        logprob_token_ids=extended(listed.logprob_token_ids, ending),
        logprobs=extended(listed.logprobs, 0.0),
        sampled_token_ranks=extended(listed.sampled_token_ranks, 1),
    )
