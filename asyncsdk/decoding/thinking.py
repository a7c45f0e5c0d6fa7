"""Tracks a reasoning model's thinking, which comes before the constrained answer."""

import re
from collections.abc import Callable, Sequence
from typing import Any

# Some tokenizers add words, or runs of whitespace, as tokens. Ordinary text is full of those.
HAS_PUNCTUATION = re.compile(r"[^\w\s▁]")


class PromptEnds:
    """Finds the part of a prompt that says whether the model starts by thinking.

    vLLM's reasoning parsers look for their markers in the whole prompt. So they take the thinking
    for ended if any earlier turn, or a template's own instructions, spell the closing one.
    """

    def __init__(self, tokenizer: Any) -> None:
        added = getattr(tokenizer, "added_tokens_decoder", {}).items()
        self._markers = {id_ for id_, token in added if HAS_PUNCTUATION.search(token.content)}

    def of(self, prompt: Sequence[int]) -> list[int]:
        """Return the prompt from its last marker on: that of the open turn, or one inside it."""
        positions = (at for at in reversed(range(len(prompt))) if prompt[at] in self._markers)
        return list(prompt[next(positions, 0) :])


class Thinking:
    """The thinking tokens of one request. Its length is the number written so far.

    Args:
        prompt: The last tokens of the prompt.
        is_end: Given the prompt and thinking tokens, says whether the last one ends the thinking.
        end_marker: The tokens that end the thinking. Empty if the reasoning parser names none.
        answer_openers: Tokens that would end the thinking and be part of the answer too, such as
            `<tool_call>`. The constraint would not have checked them, so they are masked.
        budget: The most tokens that may come before the end marker.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        is_end: Callable[[list[int]], bool],
        end_marker: Sequence[int],
        answer_openers: Sequence[int] = (),
        budget: int | None = None,
    ) -> None:
        self.answer_openers = answer_openers
        self.budget = budget
        self.ended = False
        self._tokens = list(prompt)
        self._prompt_length = len(prompt)
        self._is_end = is_end
        self._end_marker = list(end_marker)

    def __len__(self) -> int:
        return len(self._tokens) - self._prompt_length

    def add(self, token: int) -> None:
        self._tokens.append(token)
        self.ended = self._is_end(self._tokens)

    def rollback(self, count: int) -> None:
        if count:
            del self._tokens[-count:]
            self.ended = False

    def rest_of_end_marker(self) -> list[int]:
        """Return the end marker, less the part of it that has just been written."""
        for written in range(min(len(self._end_marker) - 1, len(self)), 0, -1):
            if self._tokens[-written:] == self._end_marker[:written]:
                return self._end_marker[written:]
        return self._end_marker
