"""Adapts a `Guide` to vLLM's interface for a request's grammar."""

from typing import Any

import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from asyncsdk.decoding.guide import Guide


class GuidedGrammar(StructuredOutputGrammar):  # type: ignore[misc]
    def __init__(self, guide: Guide) -> None:
        self.guide = guide

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self.guide.consume(tokens) == len(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return self.guide.allowed_prefix(tokens)

    def rollback(self, num_tokens: int) -> None:
        self.guide.rollback(num_tokens)

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        self.guide.fill(bitmask.numpy()[batch_index])

    def is_terminated(self) -> bool:
        return self.guide.stopped

    def reset(self) -> None:
        raise NotImplementedError("vLLM makes a new grammar for each request.")


def guide_of(request: Any) -> Guide | None:
    """Return a vLLM request's guide, or `None` if it has no grammar or one of vLLM's own."""
    structured = request.structured_output_request
    return getattr(structured and structured.grammar, "guide", None)
