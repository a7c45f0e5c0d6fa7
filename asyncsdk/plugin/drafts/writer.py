"""Makes vLLM's scheduler take our drafts, and finish an output whose rest is forced."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from vllm.platforms import current_platform

from asyncsdk.decoding.drafts.drafter import AcceptanceRates, Counts, Drafter, Effort
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.plugin.grammar import grammar_of, guide_of
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions

_logger = logging.getLogger(__name__)


def install_drafts(scheduler: Any, config: Any, vocabulary: Vocabulary) -> None:
    """Turn our drafts on, if the configuration asks for them and its runner can take them."""
    if not _verifies_our_drafts(config):
        return
    on_gpu = not current_platform.is_cpu()
    writer = DraftWriter(vocabulary, config.num_speculative_tokens, on_gpu=on_gpu)

    def update_draft_token_ids(empty_proposals: Any) -> None:
        for request, tokens in writer.write(scheduler.running):
            request.spec_token_ids = tokens

    scheduler.update_draft_token_ids = update_draft_token_ids
    # Without this table, vLLM pads a prompt that has one uncached token with dummy drafts, to suit
    # CUDA graphs.
    scheduler.dynamic_sd_lookup = [writer.max_tokens] * (config.scheduler_config.max_num_seqs + 1)
    _append_forced_endings(scheduler)


def _verifies_our_drafts(config: Any) -> bool:
    """The masks are built for our drafts, so the runner must verify those tokens and no others."""
    speculation = config.speculative_config
    # Under async scheduling, a step is planned before the tokens that a draft follows are known.
    if speculation is None or config.scheduler_config.async_scheduling:
        return False
    if vllm_versions.custom_speculative_method(speculation) == hook.DRAFT_METHOD:
        return True
    return speculation.model == hook.PROPOSER and not vllm_versions.uses_v2_runner(config)


class EmptyProposer:
    """Runs in the worker, and proposes nothing.

    vLLM's V1 model runner reads draft tokens from the scheduler, once it has any proposer.
    """

    def __init__(self, vllm_config: Any) -> None: ...

    def load_model(self, *arguments: Any) -> None: ...

    def propose(self, sampled: list[list[int]], *arguments: Any, **others: Any) -> list[list[int]]:
        return [[] for _ in sampled]


class DraftWriter:
    """Keeps a `Drafter` for each request, and writes drafts of up to `max_tokens` tokens."""

    def __init__(self, vocabulary: Vocabulary, max_tokens: int, *, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self.max_tokens = max_tokens
        self._vocabulary = vocabulary
        self._counts = Counts()
        self._drafters: WeakKeyDictionary[Any, Drafter] = WeakKeyDictionary()
        self._failed: WeakSet[Any] = WeakSet()

    def write(self, running: Sequence[Any]) -> Iterator[tuple[Any, list[int]]]:
        """Yield each request that has finished its prompt, with its draft for the next step."""
        effort = Effort.for_batch(len(running), on_gpu=self._on_gpu)
        for request in running:
            if not request.is_prefill_chunk:
                yield request, self._draft(request, effort)

    def _draft(self, request: Any, effort: Effort) -> list[int]:
        # A draft would not have been checked against a grammar of vLLM's own.
        has_stock_grammar = request.use_structured_output and guide_of(request) is None
        if has_stock_grammar or request in self._failed:
            return []
        try:
            limit = min(self.max_tokens, request.max_tokens - request.num_output_tokens - 1)
            drafter = self._drafters.get(request) or self._new_drafter(request)
            return drafter.draft(request.output_token_ids, limit, effort)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # It would end the core. A Rust panic is no `Exception`.
            _logger.exception("Drafting failed. Request %s goes on without.", request.request_id)
            self._failed.add(request)
            return []

    def _new_drafter(self, request: Any) -> Drafter:
        params = request.sampling_params
        greedy = params.temperature == 0
        owner = request.cache_salt or request.request_id
        self._drafters[request] = drafter = Drafter(
            self._vocabulary,
            AcceptanceRates(self._counts, (owner, greedy)),
            request.prompt_token_ids or (),
            guide_of(request),
            greedy=greedy,
            # Verifying a draft uses up random numbers, and guesses depend on other requests.
            # A seeded request must not, so it gets only forced text.
            guessing=greedy or params.seed is None,
        )
        return drafter


def _append_forced_endings(scheduler: Any) -> None:
    """Finish a request at once when the rest of its output is forced, which saves a model step."""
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
