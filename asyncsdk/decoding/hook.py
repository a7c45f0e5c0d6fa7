"""Every use of vLLM's scheduler and core.

vLLM calls `build_scheduler` in place of a scheduler class, and hands it the live manager of
structured output. None of this is public API, so `tests/engine` exercises each piece.
"""

import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import llguidance.hf
import torch
import xgrammar  # noqa: F401  # vLLM would import it in the middle of the first masked step.
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from asyncsdk.decoding import wire
from asyncsdk.decoding.backends.base import Compiled
from asyncsdk.decoding.drafts.drafter import Drafter, least_chance
from asyncsdk.decoding.drafts.odds import Odds
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.thinking import Thinking
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.result import Stats

T = TypeVar("T")

# A model step gives up the GIL at each of its thousand or so operations. At Python's usual 5 ms,
# a compile in another thread would hold it that long each time.
_SWITCH_SECONDS = 0.0001


def build_scheduler(*, vllm_config: Any, structured_output_manager: Any, **others: Any) -> Any:
    kind = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    scheduler = kind(
        vllm_config=vllm_config, structured_output_manager=structured_output_manager, **others
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    _Hook(scheduler, structured_output_manager, vllm_config)
    return scheduler


class _Hook:
    def __init__(self, scheduler: Any, manager: Any, config: Any) -> None:
        self._scheduler = scheduler
        self._manager = manager
        self._max_model_len: int = config.model_config.max_model_len
        vocabulary = _vocabulary(manager.tokenizer, config.model_config.get_vocab_size())
        self._router = Router(vocabulary)

        # The manager would ask a backend of its own for this, and it may never have one.
        rows = config.scheduler_config.max_num_seqs * (1 + config.num_speculative_tokens)
        manager._grammar_bitmask = torch.empty((rows, vocabulary.words), dtype=torch.int32)
        self._stock_grammar_init, manager.grammar_init = manager.grammar_init, self._grammar_init
        self._stock_update, scheduler.update_from_output = (
            scheduler.update_from_output,
            self._update,
        )
        setattr(EngineCore, wire.UTILITY, staticmethod(self._answer))
        if _takes_our_drafts(config):
            _Drafting(scheduler, vocabulary, config.num_speculative_tokens)

    def _grammar_init(self, request: Any) -> None:
        encoded = (request.sampling_params.extra_args or {}).get(wire.KEY)
        if encoded is None:
            self._stock_grammar_init(request)
            return
        guidance = wire.Guidance.decode(encoded)
        request.structured_output_request.grammar = _then(
            self._router.route(guidance),
            lambda compiled: _Grammar(self._guide(request, guidance, compiled)),
        )

    def _guide(self, request: Any, guidance: wire.Guidance, compiled: Compiled) -> Guide:
        params = request.sampling_params
        budget = min(params.max_tokens, self._max_model_len - request.num_prompt_tokens)
        thinking = None
        if guidance.thinking is not None:
            tokenizer = self._manager.tokenizer
            parser = self._manager.reasoner_cls(tokenizer, chat_template_kwargs=guidance.thinking)
            marker = tokenizer.encode(parser.reasoning_end_str or "", add_special_tokens=False)
            thinking = Thinking(
                request.prompt_token_ids,
                lambda tokens: bool(parser.is_reasoning_end_streaming(tokens, tokens[-1:])),
                marker,
            )
        return Guide(
            compiled,
            self._router.vocabulary,
            params.all_stop_token_ids,
            budget=budget if guidance.close else None,
            thinking=thinking,
        )

    def _update(self, scheduled: Any, sampled: Any) -> Any:
        """Attach our report to each request's last output."""
        requests = self._scheduler.requests.copy()  # The finished ones are about to be dropped.
        outputs = self._stock_update(scheduled, sampled)
        for batch in outputs.values():
            for output in batch.outputs:
                if output.finished and (report := _report(requests.get(output.request_id))):
                    output.stop_reason = report.encode()
                    if hasattr(output, "error"):
                        output.error = None  # 0.35 would raise this in the report's place.
        return outputs

    def _answer(self, question: str, argument: str = "") -> Future[str] | str:
        if question == "prepare":
            answer: Future[str] = Future()
            compiled = self._router.route(wire.Guidance.decode(argument))
            compiled.add_done_callback(lambda done: answer.set_result(_plan(done).encode()))
            return answer
        running, queued = self._scheduler.get_request_counts()
        cache = self._router.cache
        stats = Stats(
            in_flight=running + queued,
            queued=queued,
            cache_hits=cache.hits,
            cache_misses=cache.misses,
            cache_size=len(cache),
        )
        return wire.encode_stats(stats)


class NoProposer:
    """Turns vLLM's speculation on, and leaves the drafting to the hook."""

    def __init__(self, vllm_config: Any) -> None: ...

    def load_model(self, *arguments: Any) -> None: ...

    def propose(self, sampled: list[list[int]], *arguments: Any, **others: Any) -> list[list[int]]:
        return [[] for _ in sampled]


def _takes_our_drafts(config: Any) -> bool:
    """Only the V1 runner, stepping in turn with the scheduler, takes draft ids from it.

    The V2 runner would verify tokens of its own against masks that were made for ours.
    """
    speculation = config.speculative_config
    ours = speculation is not None and speculation.model == wire.PROPOSER
    return ours and not config.use_v2_model_runner and not config.scheduler_config.async_scheduling


class _Drafting:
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
            _guide_of(request),
            greedy=greedy,
            # Drafts use up random numbers, so a seed's output would hang on other requests.
            guessing=greedy or params.seed is None,
        )
        return drafter

    def _allowed(self, request: Any, tokens: list[int]) -> list[int]:
        under_stock_grammar = request.use_structured_output and _guide_of(request) is None
        return [] if under_stock_grammar else tokens

    def _append(self, request: Any, tokens: list[int], **others: Any) -> Any:
        """Where the rest of the output is certain, write it with no further model step."""
        guide = _guide_of(request)
        if guide is not None and request.sampling_params.num_logprobs is None:
            taken = guide.consume(tokens)
            ending = guide.only_ending() if taken == len(tokens) else []
            guide.rollback(taken)
            tokens = tokens + ending
        return self._stock_append(request, tokens, **others)


class _Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """A guide, as vLLM wants to see it."""

    def __init__(self, guide: Guide) -> None:
        self.guide = guide

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self.guide.consume(tokens) == len(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return self.guide.allowed_start(tokens)

    def rollback(self, num_tokens: int) -> None:
        self.guide.rollback(num_tokens)

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        self.guide.fill(bitmask.numpy()[batch_index])

    def is_terminated(self) -> bool:
        return self.guide.stopped

    def reset(self) -> None:
        raise NotImplementedError("vLLM makes a new grammar for each request.")


def _vocabulary(tokenizer: Any, size: int) -> Vocabulary:
    own = getattr(tokenizer, "llg_tokenizer", None)  # Mistral's tokenizers bring theirs.
    return Vocabulary(
        own or llguidance.hf.from_tokenizer(tokenizer, max(size, len(tokenizer))), size
    )


def _guide_of(request: Any) -> Guide | None:
    structured = request.structured_output_request
    return getattr(structured and structured.grammar, "guide", None)


def _report(request: Any) -> wire.Report | None:
    structured = request and request.structured_output_request
    grammar = structured and structured.grammar
    if isinstance(grammar, Exception):
        return wire.Report.of_failure(grammar)
    return grammar.guide.report() if isinstance(grammar, _Grammar) else None


def _plan(compiled: Future[Compiled]) -> wire.Report:
    if (error := compiled.exception()) is not None:
        return wire.Report.of_failure(error)
    return wire.Report(compiled.result().backend, compiled.result().program.unenforced)


def _then(source: Future[Compiled], function: Callable[[Compiled], T]) -> Future[T]:
    target: Future[T] = Future()

    def finish(done: Future[Compiled]) -> None:
        try:
            if (refusal := done.exception()) is not None:
                # A copy, as raising the cached error would add to its traceback each time.
                wire.Report.of_failure(refusal).raise_if_failed()
            target.set_result(function(done.result()))
        except BaseException as error:
            target.set_exception(error if isinstance(error, Exception) else RuntimeError(error))

    source.add_done_callback(finish)
    return target
