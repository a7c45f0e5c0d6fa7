"""A platform and an executor with no model, under which the rest of vLLM runs for real.

The "model" writes a random token that the mask allows, and drafts tokens at random too.
"""

import json
import random
from collections import Counter
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import torch
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import DraftTokenIds, LogprobsLists, ModelRunnerOutput

from asyncsdk.decoding.vocabulary import unpack

LIKELY = range(17, 60)
"""Signs and digits, which end strings and lists soon enough."""


class WeightlessExecutor(Executor):
    CACHE_BYTES = 2**24

    def _init_executor(self):
        self._randoms = {}
        self._prompts_seen = Counter()
        self._spare_rows = self.vllm_config.num_speculative_tokens
        self._step = None
        self._drafts = {}

    @classmethod
    def supports_async_scheduling(cls):
        return True

    def check_health(self): ...

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        if method == "add_lora":  # Only its configuration can be read, with no model to hold it.
            json.loads(Path(args[0].lora_path, "adapter_config.json").read_text())
        answers = {
            "determine_available_memory": [self.CACHE_BYTES],
            "get_supported_tasks": [("generate",)],
            "get_supported_kv_cache_layouts": [["LBNHC"]],
            "add_lora": [True],
            "asyncsdk_load_adapter": [(1, "")],
            "compile_or_warm_up_model": [],
        }
        return _resolved(answers.get(method, [None]), non_block)

    def get_kv_cache_layer_configs(self):
        spec = AttentionSpec(block_size=16, num_kv_heads=1, head_size=8, dtype=torch.float16)
        return [{"layer": FullAttentionManager.layer_config(spec)}]

    def execute_model(self, scheduler_output, non_block=False):
        self._step = scheduler_output
        for new in scheduler_output.scheduled_new_reqs:
            # Each request draws by itself, so that timing does not change what it writes.
            self._prompts_seen[prompt := str(new.prompt_token_ids)] += 1
            self._randoms[new.req_id] = random.Random(f"{prompt} {self._prompts_seen[prompt]}")
        idle = not scheduler_output.total_num_scheduled_tokens
        return _resolved(ModelRunnerOutput(req_ids=[]) if idle else None, non_block)

    def sample_tokens(self, grammar_output, non_block=False):
        ids = list(self._step.num_scheduled_tokens)
        masked = grammar_output.structured_output_request_ids if grammar_output else []
        sampled = []
        for request in ids:
            drafts = self._step.scheduled_spec_decode_tokens.get(request, [])
            tokens = []
            for offset, draft in enumerate([*drafts, None]):
                allowed = np.array(LIKELY)
                if request in masked:
                    row = masked.index(request) * (self._spare_rows + 1) + offset
                    allowed = np.flatnonzero(unpack(grammar_output.grammar_bitmask[row]))
                if draft is None or draft not in allowed or self._randoms[request].random() < 0.3:
                    likely = allowed[allowed < LIKELY.stop]
                    tokens.append(
                        int(self._randoms[request].choice(likely if len(likely) else allowed))
                    )
                    break
                tokens.append(draft)
            sampled.append(tokens)
        self._drafts = {
            request: self._randoms[request].choices(LIKELY, k=self._spare_rows) for request in ids
        }
        output = ModelRunnerOutput(
            req_ids=ids, sampled_token_ids=sampled, logprobs=logprob_table(sampled)
        )
        return _resolved(output, non_block)

    def take_draft_token_ids(self):
        return DraftTokenIds(list(self._drafts), [list(drafts) for drafts in self._drafts.values()])


def logprob_of(token):
    return -(token + 1) / 1024


def logprob_table(sampled):
    """One row for each sampled token, with no alternatives."""
    tokens = np.array([[token] for each in sampled for token in each])
    starts = np.cumsum([0, *map(len, sampled)]).tolist()
    return LogprobsLists(tokens, logprob_of(tokens), np.ones(len(tokens), int), starts)


def _resolved(value, as_future):
    if not as_future:
        return value
    future = Future()
    future.set_result(value)
    return future
