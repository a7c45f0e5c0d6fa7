"""Installs guided decoding in vLLM's core.

vLLM calls `build_scheduler` in place of a scheduler class, and hands it the live manager of
structured output.
"""

import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import llguidance.hf
import torch
import xgrammar  # noqa: F401  # vLLM would import it in the middle of the first masked step.
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore

from asyncsdk.decoding import wire
from asyncsdk.decoding.backends.base import Compiled
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.hook.drafting import Drafting, takes_our_drafts
from asyncsdk.decoding.hook.grammar import Grammar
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
        if takes_our_drafts(config):
            Drafting(scheduler, vocabulary, config.num_speculative_tokens)

    def _grammar_init(self, request: Any) -> None:
        encoded = (request.sampling_params.extra_args or {}).get(wire.KEY)
        if encoded is None:
            self._stock_grammar_init(request)
            return
        guidance = wire.Guidance.decode(encoded)
        router = Router(self._router.vocabulary) if guidance.spec == wire.TRIAL else self._router
        request.structured_output_request.grammar = _then(
            router.route(guidance),
            lambda compiled: Grammar(self._guide(request, guidance, compiled)),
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


def _vocabulary(tokenizer: Any, size: int) -> Vocabulary:
    own = getattr(tokenizer, "llg_tokenizer", None)  # Mistral's tokenizers bring theirs.
    return Vocabulary(
        own or llguidance.hf.from_tokenizer(tokenizer, max(size, len(tokenizer))), size
    )


def _report(request: Any) -> wire.Report | None:
    structured = request and request.structured_output_request
    grammar = structured and structured.grammar
    if isinstance(grammar, Exception):
        return wire.Report.of_failure(grammar)
    return grammar.guide.report() if isinstance(grammar, Grammar) else None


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
