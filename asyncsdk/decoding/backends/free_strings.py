"""Spares a JSON matcher the inside of free strings, which is most of an answer.

There, plain text leaves the matcher's state as it was. So that text need not be consumed, and the
string's first mask serves for all of it.
"""

from collections.abc import Sequence

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.vocabulary import Mask, Vocabulary, is_empty

_IN_NO_LIST = b"~^`|" * 4
"""A text that no key or enum has. Trying it is quicker than comparing masks."""


class SkippingMatcher(Matcher):
    """Wraps the matcher of a schema that `has_only_simple_strings`."""

    def __init__(self, inner: Matcher, vocabulary: Vocabulary) -> None:
        self._inner = inner
        self._plain_tokens, self._plain_mask = vocabulary.plain_tokens, vocabulary.plain_mask
        self._probe = vocabulary.byte_tokens(_IN_NO_LIST)
        self._masks: list[Mask | None] = [None]
        """For each position, its mask if it is known to be in a free string."""
        self._was_skipped: list[bool] = []

    def consume(self, tokens: Sequence[int]) -> int:
        if skipped := self._count_skippable(tokens):
            self._masks += self._masks[-1:] * skipped
            self._was_skipped += [True] * skipped
        if skipped == len(tokens):
            return skipped
        taken = self._inner.consume(tokens[skipped:])
        self._masks += [None] * taken
        self._was_skipped += [False] * taken
        return skipped + taken

    def validate(self, tokens: Sequence[int]) -> int:
        skipped = self._count_skippable(tokens)
        return skipped + self._inner.validate(tokens[skipped:])

    def rollback(self, count: int) -> None:
        if count:
            self._inner.rollback(self._was_skipped[-count:].count(False))
            del self._masks[-count:], self._was_skipped[-count:]

    def fill(self, mask: Mask) -> None:
        if (known := self._masks[-1]) is not None:
            mask[:] = known
            return
        self._inner.fill(mask)
        is_unlisted = self._inner.validate(self._probe) == len(self._probe)
        if is_unlisted and is_empty(self._plain_mask & ~mask):  # Only a free string allows all.
            self._masks[-1] = mask.copy()

    def is_complete(self) -> bool:
        return self._masks[-1] is None and self._inner.is_complete()

    def must_end(self) -> bool:
        return self._masks[-1] is None and self._inner.must_end()

    def forced(self) -> bytes:
        return self._inner.forced() if self._masks[-1] is None else b""

    def _count_skippable(self, tokens: Sequence[int]) -> int:
        if self._masks[-1] is None:
            return 0
        for count, token in enumerate(tokens):
            if token not in self._plain_tokens:
                return count
        return len(tokens)
