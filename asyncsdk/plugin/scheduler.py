"""Installs the hook: our guided decoding, inside vLLM's core process.

vLLM calls `build_scheduler` as if it were a scheduler class. The arguments include the core's
structured output manager, which gives us the chance to patch it.
"""

import math
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore

from asyncsdk.decoding.backends.base import Compiled
from asyncsdk.decoding.bans import Bans
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.preamble import Preamble
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.tokenizers import read_tokenizer
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.plugin import held_tokens, prefix_cache
from asyncsdk.plugin.drafts.writer import install_drafts
from asyncsdk.plugin.grammar import GuidedGrammar, guide_of
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions

T = TypeVar("T")

# A model step releases the GIL at each of its thousand or so operations. With Python's default
# interval, a compile in another thread would then keep the GIL for 5 ms each time.
_SWITCH_SECONDS = 0.0001


def build_scheduler(*, vllm_config: Any, structured_output_manager: Any, **others: Any) -> Any:
    """Build vLLM's usual scheduler, with the hook installed."""
    scheduler_class = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    scheduler = scheduler_class(
        vllm_config=vllm_config, structured_output_manager=structured_output_manager, **others
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    with hook.marking_failures():
        _Hook(scheduler, structured_output_manager, vllm_config)
        held_tokens.install(scheduler)
    return scheduler


class _Hook:
    """Patches the scheduler, the manager and the core. The patches keep this object alive."""

    def __init__(self, scheduler: Any, manager: Any, config: Any) -> None:
        self._scheduler = scheduler
        self._max_model_len: int = config.model_config.max_model_len
        vocabulary = read_tokenizer(manager.tokenizer, config.model_config.get_vocab_size())
        self._router = Router(vocabulary)
        self._compiling: dict[Any, Future[Compiled]] = {}
        """The compile that each waiting request needs."""
        self._preparing: dict[str, Future[Compiled]] = {}
        """The compile that each unanswered "prepare" needs, by its ticket."""

        # The manager gets this buffer from its own backend, which our requests never create.
        rows = config.scheduler_config.max_num_seqs * (1 + config.num_speculative_tokens)
        manager._grammar_bitmask = torch.empty((rows, vocabulary.mask_length), dtype=torch.int32)
        self._buffer = manager._grammar_bitmask.numpy()
        self._masks = list(self._buffer)
        self._stock_grammar_bitmask = manager.grammar_bitmask
        if not (config.speculative_config or config.model_config.is_diffusion):
            manager.grammar_bitmask = self._one_mask_each
        self._stock_grammar_init = manager.grammar_init
        manager.grammar_init = self._grammar_init
        self._stock_update_from_output = scheduler.update_from_output
        scheduler.update_from_output = self._update_from_output
        self._stock_finish_requests = scheduler.finish_requests
        scheduler.finish_requests = self._finish_requests
        setattr(EngineCore, hook.UTILITY, staticmethod(self._answer))
        prefix_cache.install()
        install_drafts(scheduler, config, vocabulary)

    def _grammar_init(self, request: Any) -> None:
        """Start compiling a request's constraint. A request with no `Guidance` is left to vLLM."""
        encoded = (request.sampling_params.extra_args or {}).get(hook.KEY)
        if encoded is None:
            self._stock_grammar_init(request)
            return
        guidance = hook.Guidance.decode(encoded)
        # A start-up trial gets its own router, to stay out of the cache's statistics.
        is_trial = guidance.spec in (hook.TRIAL, hook.DRAFT_TRIAL)
        router = Router(self._router.vocabulary) if is_trial else self._router
        request.structured_output_request.grammar = _then(
            _track(self._compiling, request, router.route(guidance, request.cache_salt)),
            lambda compiled: GuidedGrammar(
                self._new_guide(request, guidance, compiled), self._masks
            ),
        )

    def _new_guide(self, request: Any, guidance: hook.Guidance, compiled: Compiled) -> Guide:
        params = request.sampling_params
        return Guide(
            compiled,
            self._router.vocabulary,
            params.all_stop_token_ids,
            options=guidance.options,
            max_tokens=min(params.max_tokens, self._max_model_len - request.num_prompt_tokens),
            preamble=Preamble.of(guidance, compiled.vocabulary or self._router.vocabulary),
            bans=_bans(params, self._router.vocabulary),
        )

    def _one_mask_each(self, requests: Any, ids: list[str], drafts: Any) -> Any:
        """Fill a step's masks. For quick ones, vLLM's loop and threads cost more than they save."""
        found = (guide_of(requests[id_]) for id_ in ids)
        guides = [each for each in found if each and each.has_quick_masks and not each.stopped]
        if not guides or len(guides) < len(ids):
            return self._stock_grammar_bitmask(requests, ids, drafts)
        for guide, mask in zip(guides, self._masks, strict=False):
            guide.fill(mask)
        return self._buffer[: len(ids)]

    @hook.marking_failures()
    def _update_from_output(self, scheduled: Any, sampled: Any) -> Any:
        """Run vLLM's update, then add an `Enforcement` to each finished request's last output."""
        requests = self._scheduler.requests.copy()  # The finished ones are about to be dropped.
        outputs = self._stock_update_from_output(scheduled, sampled)
        for batch in outputs.values():
            for output in batch.outputs:
                if output.finished and (found := _enforcement_of(requests.get(output.request_id))):
                    output.stop_reason = found.encode()
                    vllm_versions.clear_error(output)
        return outputs

    def _finish_requests(self, *arguments: Any, **others: Any) -> Any:
        """Let vLLM abort requests, then give up the compiles that they were waiting for."""
        finished = self._stock_finish_requests(*arguments, **others)
        # Newest first, so that a thread that comes free does not start one that is about to go.
        for request, compiled in reversed(self._compiling.copy().items()):
            if request.is_finished():
                compiled.cancel()
        return finished

    def _answer(self, question: str, argument: str = "", ticket: str = "") -> Future[str] | str:
        """Answer one of the questions that `hook.UTILITY` lists."""
        if question == "prepare":
            answer: Future[str] = Future()
            guidance = hook.Guidance.decode(argument)
            compiled = _track(self._preparing, ticket, self._router.route(guidance))
            compiled.add_done_callback(lambda done: answer.set_result(_plan_of(done).encode()))
            return answer
        if question == "cancel":
            if unwanted := self._preparing.get(argument):
                unwanted.cancel()
            return ""
        running, queued = self._scheduler.get_request_counts()
        queued += len(self._preparing)  # vLLM has counted the requests that wait for a compile.
        return hook.encode_stats(self._router.cache.stats(running + queued, queued))


def _bans(params: Any, vocabulary: Vocabulary) -> Bans | None:
    words = params.bad_words_token_ids or []
    tokens = [token for token, bias in (params.logit_bias or {}).items() if bias == -math.inf]
    return Bans(vocabulary, words, tokens) if words or tokens else None


def _enforcement_of(request: Any) -> hook.Enforcement | None:
    """For a finished request. If its compile failed, vLLM keeps the error as its grammar."""
    structured = request and request.structured_output_request
    grammar = structured and structured.grammar
    if isinstance(grammar, Exception):
        return hook.Enforcement.of_failure(grammar)
    return grammar.guide.enforcement() if isinstance(grammar, GuidedGrammar) else None


def _plan_of(compiled: Future[Compiled]) -> hook.Enforcement:
    if compiled.cancelled():
        return hook.Enforcement()  # Nobody reads it, but vLLM's client waits for an answer.
    if (error := compiled.exception()) is not None:
        return hook.Enforcement.of_failure(error)
    return hook.Enforcement(compiled.result().backend, compiled.result().program.unenforced)


def _track(
    unfinished: dict[T, Future[Compiled]], key: T, future: Future[Compiled]
) -> Future[Compiled]:
    """Keep a future in `unfinished` until it is done, and return it."""
    unfinished[key] = future
    future.add_done_callback(lambda _: unfinished.pop(key, None))
    return future


def _then(first: Future[Compiled], function: Callable[[Compiled], T]) -> Future[T]:
    """Return a future of `function(first.result())`. It fails only with an `Exception`."""
    target: Future[T] = Future()

    def finish(done: Future[Compiled]) -> None:
        try:
            target.set_result(function(done.result()))
        except BaseException as error:
            target.set_exception(error if isinstance(error, Exception) else RuntimeError(error))

    first.add_done_callback(finish)
    return target
