"""Adapts a `Guide` to vLLM's interface for a request's grammar."""

from collections.abc import Sequence
from typing import Any

import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.vocabulary import Mask


class GuidedGrammar(StructuredOutputGrammar):  # type: ignore[misc]
    """`masks` holds the rows of vLLM's buffer as arrays, which are slow to make at each step."""

    def __init__(self, guide: Guide, masks: Sequence[Mask]) -> None:
        self.guide = guide
        self._masks = masks
        self._ahead = 0
        """How many of the tokens that `accept_tokens` gets next are already consumed."""

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if self._ahead > len(tokens):  # vLLM has cut them, at a stop token or a limit.
            self.guide.rollback(self._ahead - len(tokens))
        is_allowed = self.accept_early(tokens)
        self._ahead = 0
        return is_allowed

    def accept_early(self, tokens: list[int]) -> bool:
        """Consume the tokens that `accept_tokens` gets next, or their start."""
        self._ahead += self.guide.consume(tokens[self._ahead :])
        return self._ahead >= len(tokens)

    def accept_held(self, tokens: list[int]) -> bool:
        """Consume tokens that vLLM does not get in this step. If one is refused, it must."""
        if is_allowed := self.accept_early(tokens):
            self._ahead = 0
        return is_allowed

    def release_held(self, count: int) -> None:
        """Expect that many held tokens at the start of what `accept_tokens` gets next."""
        self._ahead += count

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return self.guide.allowed_prefix(tokens)

    def rollback(self, num_tokens: int) -> None:
        self.guide.rollback(num_tokens)

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        self.guide.fill(self._masks[batch_index])

    def is_terminated(self) -> bool:
        return self.guide.stopped

    def reset(self) -> None:
        raise NotImplementedError("vLLM makes a new grammar for each request.")


def grammar_of(request: Any) -> GuidedGrammar | None:
    """Return a vLLM request's grammar, or `None` if it has none or one of vLLM's own."""
    structured = request.structured_output_request
    grammar = structured and structured.grammar
    return grammar if type(grammar) is GuidedGrammar else None


def guide_of(request: Any) -> Guide | None:
    return grammar.guide if (grammar := grammar_of(request)) else None
