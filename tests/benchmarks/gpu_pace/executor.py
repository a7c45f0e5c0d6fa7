"""An executor with no model, which takes as long as a GPU would and writes known answers."""

import json
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput

from tests.newest.weightless import WeightlessExecutor, logprob_table

SCRIPT = "script.json"
"""In the model's folder: the costs of a step and a token, and the answer for each `seed`."""


class PacedExecutor(WeightlessExecutor):
    """As on a GPU, the forward pass runs while the masks are made, and sampling waits for both."""

    CACHE_BYTES = 2**25

    def _init_executor(self):
        super()._init_executor()
        script = json.loads(Path(self.model_config.model, SCRIPT).read_text())
        self._step_seconds, self._token_seconds, self._answers = script.values()
        self._rows = {}
        self._busy_until = 0.0
        self._device_masks = np.empty((0, 0), np.int32)

    def execute_model(self, step, non_block=False):
        for request in step.finished_req_ids:
            self._rows.pop(request, None)
        for new in step.scheduled_new_reqs:
            if (seed := new.sampling_params.seed) is not None:
                self._rows[new.req_id] = _Row(new, self._answers[seed])
        if not self._rows or not step.total_num_scheduled_tokens:  # Such as a start's trial.
            return super().execute_model(step, non_block)
        self._step = step
        cost = self._step_seconds + self._token_seconds * step.total_num_scheduled_tokens
        self._busy_until = max(self._busy_until, time.perf_counter()) + cost
        return _Later(None, 0) if non_block else None

    def sample_tokens(self, grammar_output, non_block=False):
        if not self._rows:
            return super().sample_tokens(grammar_output, non_block)
        if grammar_output is not None:
            self._copy_to_device(grammar_output.grammar_bitmask)
        counts, drafts = self._step.num_scheduled_tokens, self._step.scheduled_spec_decode_tokens
        rows = [self._rows[request] for request in counts]
        sampled = [row.advance(counts[row.id], drafts.get(row.id, ())) for row in rows]
        logprobs = logprob_table(sampled) if any(sampled) and rows[0].wants_logprobs else None
        self._busy_until = max(self._busy_until, time.perf_counter())
        output = ModelRunnerOutput(list(counts), sampled_token_ids=sampled, logprobs=logprobs)
        future = _Later(output, self._busy_until)
        return future if non_block else future.result()

    def take_draft_token_ids(self):
        return DraftTokenIds([], [])

    def _copy_to_device(self, masks):
        """vLLM's runner pays for this copy too."""
        if len(self._device_masks) < len(masks):
            self._device_masks = np.empty((1 << len(masks).bit_length(), masks.shape[1]), np.int32)
        self._device_masks[: len(masks)] = masks


class _Row:
    def __init__(self, request, answer):
        self.id = request.req_id
        self.wants_logprobs = request.sampling_params.logprobs is not None
        self._unread = len(request.prompt_token_ids) - request.num_computed_tokens
        self._answer = answer
        self._written = 0

    def advance(self, count, draft):
        """Return the drafted tokens that are the answer's, and one more."""
        self._unread -= count
        if self._unread > 0:
            return []
        start = end = self._written
        for token in draft:
            if self._answer[end : end + 1] != [token]:
                break
            end += 1
        self._written = end + 1
        # Async scheduling runs one step past the end.
        return self._answer[start : end + 1] or self._answer[-1:]


class _Later(Future):
    def __init__(self, value, ready_at):
        super().__init__()
        self.set_result(value)
        self._ready_at = ready_at

    def done(self):
        return time.perf_counter() >= self._ready_at

    def result(self, timeout=None):
        if (wait := self._ready_at - time.perf_counter()) > 0:
            time.sleep(wait)
        return super().result()
