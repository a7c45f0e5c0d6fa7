"""Hands our drafts to vLLM's scheduler, in place of a proposer's."""

from typing import Any
from weakref import WeakKeyDictionary

from asyncsdk.decoding import wire
from asyncsdk.decoding.drafts.drafter import Drafter, least_chance
from asyncsdk.decoding.drafts.odds import Odds
from asyncsdk.decoding.hook.grammar import guide_of
from asyncsdk.decoding.vocabulary import Vocabulary


class NoProposer:
    """Turns vLLM's speculation on, and leaves the drafting to the hook."""

    def __init__(self, vllm_config: Any) -> None: ...

    def load_model(self, *arguments: Any) -> None: ...

    def propose(self, sampled: list[list[int]], *arguments: Any, **others: Any) -> list[list[int]]:
        return [[] for _ in sampled]


def takes_our_drafts(config: Any) -> bool:
    """Only the V1 runner, stepping in turn with the scheduler, takes draft ids from it.

    The V2 runner would verify tokens of its own against masks that were made for ours.
    """
    speculation = config.speculative_config
    ours = speculation is not None and speculation.model == wire.PROPOSER
    return ours and not config.use_v2_model_runner and not config.scheduler_config.async_scheduling


class Drafting:
    def __init__(self, scheduler: Any, vocabulary: Vocabulary, most: int) -> None:
        self._scheduler = scheduler
        self._vocabulary = vocabulary
        self._most = most
        self._odds = Odds()
        self._drafters: WeakKeyDictionary[Any, Drafter] = WeakKeyDictionary()
        scheduler.update_draft_token_ids = self._draft
        self._stock_append = scheduler._update_request_with_output
        scheduler._update_request_with_output = self._append
        # Or a prompt with one uncached token is padded with dummy drafts, for CUDA graphs' sake.
        scheduler.dynamic_sd_lookup = [most] * (scheduler.max_num_running_reqs + 1)

    def _draft(self, proposed: Any) -> None:
        running = self._scheduler.running
        bar = least_chance(len(running))
        for request in running:
            if not request.is_prefill_chunk:
                left = request.max_tokens - request.num_output_tokens - 1
                drafter = self._drafters.get(request) or self._new_drafter(request)
                tokens = drafter.draft(request.output_token_ids, min(self._most, left), bar)
                request.spec_token_ids = self._allowed(request, tokens)

    def _new_drafter(self, request: Any) -> Drafter:
        params = request.sampling_params
        greedy = params.temperature == 0
        self._drafters[request] = drafter = Drafter(
            self._vocabulary,
            self._odds,
            request.prompt_token_ids or (),
            guide_of(request),
            greedy=greedy,
            # Drafts use up random numbers, so a seed's output would hang on other requests.
            guessing=greedy or params.seed is None,
        )
        return drafter

    def _allowed(self, request: Any, tokens: list[int]) -> list[int]:
        under_stock_grammar = request.use_structured_output and guide_of(request) is None
        return [] if under_stock_grammar else tokens

    def _append(self, request: Any, tokens: list[int], **others: Any) -> Any:
        """Where the rest of the output is certain, write it with no further model step."""
        guide = guide_of(request)
        if guide is not None and request.sampling_params.num_logprobs is None:
            taken = guide.consume(tokens)
            ending = guide.only_ending() if taken == len(tokens) else []
            guide.rollback(taken)
            tokens = tokens + ending
        return self._stock_append(request, tokens, **others)
