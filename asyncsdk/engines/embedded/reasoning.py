"""Separates a reasoning model's thinking from its answer."""

from collections.abc import Sequence
from typing import Any


class ReasoningSplitter:
    """Feeds one of vLLM's reasoning parsers until the thinking ends; the rest is the answer."""

    def __init__(self, parser: Any, prompt_ids: Sequence[int]) -> None:
        parser.adjust_initial_state_from_prompt(prompt_ids)
        self._parser = parser
        self._text = ""
        self._ids: list[int] = []
        self._answering = False

    def split(self, text: str, token_ids: Sequence[int]) -> tuple[str, str]:
        """Return the delta's thinking and its answer."""
        if self._answering:
            return "", text
        all_text, all_ids = self._text + text, [*self._ids, *token_ids]
        message = self._parser.extract_reasoning_streaming(
            self._text, all_text, text, self._ids, all_ids, token_ids
        )
        self._text, self._ids = all_text, all_ids
        if message is None:
            return "", ""
        # A parser may hold back text that could begin a marker, so wait until it returns content.
        self._answering = bool(message.content) and self._parser.is_reasoning_end(all_ids)
        # Some parsers leave the opening marker in when it shares a delta with other tokens.
        opening = self._parser.reasoning_start_str or ""
        return (message.reasoning or "").removeprefix(opening), message.content or ""
