"""Finishes a request at once when the rest of its output is forced, which saves a model step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from asyncsdk.plugin.grammar import grammar_of


def append_forced_endings(scheduler: Any) -> None:
    """Make the scheduler append each forced ending to the tokens that the model has written."""
    stock_append = scheduler._update_request_with_output
    stock_update = scheduler.update_from_output
    table: _LogprobTable | None = None

    def append(request: Any, tokens: list[int], **others: Any) -> Any:
        grammar = grammar_of(request)
        # Only the model can rank a token's alternatives.
        alternatives = request.sampling_params.num_logprobs
        may_end = grammar and not alternatives and grammar.accept_early(tokens)
        if grammar and may_end and (ending := grammar.guide.forced_ending()):
            if table is not None and alternatives is not None:
                table.add_ending(request.request_id, len(tokens), ending)
            tokens = tokens + ending
        return stock_append(request, tokens, **others)

    def update(scheduled: Any, sampled: Any) -> Any:
        nonlocal table
        table = None
        if sampled.logprobs is not None:
            table = _LogprobTable(sampled.logprobs, sampled.req_ids)
            sampled = replace(sampled, logprobs=table)
        return stock_update(scheduled, sampled)

    scheduler._update_request_with_output = append
    scheduler.update_from_output = update


class _LogprobTable:
    """Stands in for a step's `LogprobsLists`, which has no rows for the tokens of an ending.

    vLLM reads one row for each of a request's new tokens, so it would read on into those of the
    next request, or past the end.
    """

    def __init__(self, lists: Any, request_ids: list[str]) -> None:
        self._lists = lists
        self._request_ids = request_ids

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lists, name)

    def add_ending(self, request_id: str, count: int, ending: Sequence[int]) -> None:
        """Move a request's `count` rows to the end, and add its ending with a probability of 1."""
        lists, index = self._lists, self._request_ids.index(request_id)
        starts = list(lists.cu_num_generated_tokens or range(len(self._request_ids)))
        start, starts[index] = starts[index], len(lists.logprobs)

        def extended(rows: Any, values: Any) -> Any:
            added = np.empty((len(ending), *rows.shape[1:]), rows.dtype)
            added.T[...] = values
            return np.concatenate([rows, rows[start : start + count], added])

        self._lists = lists._replace(
            logprob_token_ids=extended(lists.logprob_token_ids, ending),
            logprobs=extended(lists.logprobs, 0.0),
            sampled_token_ranks=extended(lists.sampled_token_ranks, 1),
            cu_num_generated_tokens=starts,
        )
