"""Follows a reasoning model's thinking, which comes before the constrained answer."""

from collections.abc import Callable, Sequence


class Thinking:
    """`ends_with(all_tokens)` says whether the last token ends it; `marker` is how to end it."""

    def __init__(
        self, prompt: Sequence[int], ends_with: Callable[[list[int]], bool], marker: Sequence[int]
    ) -> None:
        self.ended = False
        self._tokens = list(prompt)
        self._prompt_length = len(prompt)
        self._ends_with = ends_with
        self._marker = list(marker)

    def __len__(self) -> int:
        return len(self._tokens) - self._prompt_length

    def add(self, token: int) -> None:
        self._tokens.append(token)
        self.ended = self._ends_with(self._tokens)

    def rollback(self, count: int) -> None:
        if count:
            del self._tokens[-count:]
            self.ended = False

    def rest_of_marker(self) -> list[int]:
        """The tokens that would end the thinking now. There are none if the parser names none."""
        for done in range(min(len(self._marker) - 1, len(self)), 0, -1):
            if self._tokens[-done:] == self._marker[:done]:
                return self._marker[done:]
        return self._marker
