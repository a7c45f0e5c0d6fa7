"""Connects our drafts to vLLM's speculative decoding, in place of a draft model.

`writer` produces the drafts in the scheduler. Each of vLLM's model runners must then be made to
verify them: `v1_runner` and `v2_runner` do that.
"""

from typing import Any

from vllm.platforms import current_platform

from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.plugin.drafts.endings import append_forced_endings
from asyncsdk.plugin.drafts.writer import DraftWriter
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions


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
    append_forced_endings(scheduler)


def _verifies_our_drafts(config: Any) -> bool:
    """The masks are built for our drafts, so the runner must verify those tokens and no others."""
    speculation = config.speculative_config
    # Under async scheduling, a step is planned before the tokens that a draft follows are known.
    if speculation is None or config.scheduler_config.async_scheduling:
        return False
    if vllm_versions.custom_speculative_method(speculation) == hook.DRAFT_METHOD:
        return True
    return speculation.model == hook.PROPOSER and not vllm_versions.uses_v2_runner(config)
