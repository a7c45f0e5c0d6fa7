"""Keeps a request's new tokens in the core until they make up its `stream_interval`.

vLLM sends each token to the host, and joins them only there.
"""

from typing import Any

from asyncsdk.plugin.grammar import grammar_of
from asyncsdk.support import vllm_versions


def install(scheduler: Any) -> None:
    # vLLM's statistics, which a server has on, and these extras expect an output at each step.
    has_extras = scheduler.return_sampling_mask or scheduler.aux_output_connector
    if has_extras or vllm_versions.collects_stats(scheduler):
        return
    stock_append = scheduler._update_request_with_output

    def append(request: Any, tokens: list[int], **others: Any) -> tuple[list[int], bool]:
        tokens, stopped = stock_append(request, tokens, **others)
        held: list[int] | None = getattr(request, "asyncsdk_held", None)
        if held is None:  # Holding starts after the first tokens, whose time is reported.
            if _may_wait(request):
                request.asyncsdk_held = []
            return tokens, stopped
        grammar = grammar_of(request)
        is_due = stopped or len(held) + len(tokens) >= request.sampling_params.stream_interval
        if not is_due and (grammar is None or grammar.accept_held(tokens)):
            held += tokens
            return [], False
        if grammar is not None:
            grammar.release_held(len(held))
        request.asyncsdk_held = []
        return held + tokens, stopped

    scheduler._update_request_with_output = append


def _may_wait(request: Any) -> bool:
    """The host looks for stop strings, and log-probabilities come from their own step's table."""
    params = request.sampling_params
    return (
        (params.stream_interval or 1) > 1
        and not params.stop
        and params.num_logprobs is None
        and not request.resumable
        and (grammar_of(request) is not None or not request.use_structured_output)
    )
