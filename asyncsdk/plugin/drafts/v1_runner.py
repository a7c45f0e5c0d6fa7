"""vLLM's V1 model runner reads draft tokens from the scheduler, once it has any proposer."""

from typing import Any


class EmptyProposer:
    """Runs in the worker and proposes nothing. Naming it turns on vLLM's speculative decoding."""

    def __init__(self, vllm_config: Any) -> None: ...

    def load_model(self, *arguments: Any) -> None: ...

    def propose(self, sampled: list[list[int]], *arguments: Any, **others: Any) -> list[list[int]]:
        return [[] for _ in sampled]
