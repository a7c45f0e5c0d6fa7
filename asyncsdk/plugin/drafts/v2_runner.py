"""Makes vLLM's V2 model runner verify the scheduler's drafts.

That runner takes only each draft's length from the scheduler. It reads the tokens from a table on
the device, which a speculator fills after each step. Ours leaves zeros there, and the scheduler's
tokens are copied over them before the next step.

Importing this module patches vLLM, so only worker processes import it.
"""

from typing import Any

import torch
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator


class EmptySpeculator(BaseSpeculator):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: Any, req_states: Any) -> None:
        self._states = req_states

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None: ...

    def capture(self) -> None: ...

    def propose(self, input_batch: Any, *arguments: Any, **others: Any) -> Any:
        return torch.zeros_like(self._states.draft_tokens[: input_batch.num_reqs])

    def receive(self, drafts: dict[str, list[int]]) -> None:
        """Write each request's draft into its row of the table."""
        table = self._states.draft_tokens
        rows = [self._states.req_id_to_index[request_id] for request_id in drafts]
        # vLLM counts the places that are not -1. The scheduler's -1 would be run as a token.
        padded = [
            [max(token, 0) for token in tokens] + [-1] * (table.shape[1] - len(tokens))
            for tokens in drafts.values()
        ]
        table[rows] = table.new_tensor(padded)


_stock_update_requests = GPUModelRunner.update_requests


def _update_requests(runner: Any, scheduled: Any) -> None:
    """This runs after `add_requests`, which clears the row of a new or resumed request."""
    _stock_update_requests(runner, scheduled)
    if isinstance(runner.speculator, EmptySpeculator) and scheduled.scheduled_spec_decode_tokens:
        runner.speculator.receive(scheduled.scheduled_spec_decode_tokens)


GPUModelRunner.update_requests = _update_requests
