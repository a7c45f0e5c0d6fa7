"""Writes drafts for vLLM's requests. Nothing here depends on the runner."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from asyncsdk.decoding.drafts.acceptance import AcceptanceRates, Counts
from asyncsdk.decoding.drafts.drafter import Drafter, Effort
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.plugin.grammar import guide_of

_logger = logging.getLogger(__name__)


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
        self._drafters[request] = drafter = Drafter(
            self._vocabulary,
            AcceptanceRates(self._counts, request.cache_salt or request.request_id),
            request.prompt_token_ids or (),
            guide_of(request),
            greedy=greedy,
            # Verifying a draft uses up random numbers, and guesses depend on other requests.
            # A seeded request must not, so it gets only forced text.
            guessing=greedy or params.seed is None,
        )
        return drafter
