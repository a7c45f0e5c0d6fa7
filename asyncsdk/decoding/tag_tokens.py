"""Lets a model write the tags of a tool call as the single tokens that it was trained on.

llguidance takes every added token in angle brackets for a special one, which no grammar allows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from asyncsdk.decoding.backends.base import Compiled, Matcher
from asyncsdk.decoding.vocabulary import Mask, Vocabulary


def with_tag_tokens(compiled: Compiled, ids: Mapping[str, int], vocabulary: Vocabulary) -> Compiled:
    known = {token: name.encode() for name, token in ids.items() if token < vocabulary.size}
    if not (tags := {token: text for token, text in known.items() if not vocabulary.pieces[token]}):
        return compiled
    spellings = {token: vocabulary.byte_tokens(text) for token, text in tags.items()}
    return replace(
        compiled,
        new_matcher=lambda: _Spelling(compiled.new_matcher(), spellings),
        vocabulary=vocabulary.with_pieces(tags),
    )


class _Spelling(Matcher):
    """Gives another matcher each tag token as its bytes."""

    def __init__(self, inner: Matcher, spellings: Mapping[int, list[int]]) -> None:
        self._inner = inner
        self._spellings = spellings
        self._lengths: list[int] = []
        """How many tokens the inner matcher has taken for each of ours."""

    def consume(self, tokens: Sequence[int]) -> int:
        for count, token in enumerate(tokens):
            spelled = self._spellings.get(token, [token])
            if (taken := self._inner.consume(spelled)) < len(spelled):
                self._inner.rollback(taken)
                return count
            self._lengths.append(taken)
        return len(tokens)

    def rollback(self, count: int) -> None:
        self._inner.rollback(sum(self._lengths.pop() for _ in range(count)))

    def fill(self, mask: Mask) -> None:
        self._inner.fill(mask)
        for token, spelled in self._spellings.items():
            word, bit = divmod(token, 32)
            is_allowed = self._inner.validate(spelled) == len(spelled)
            words = mask.view(np.uint32)
            words[word] = int(words[word]) & ~(1 << bit) | is_allowed << bit

    def is_complete(self) -> bool:
        return self._inner.is_complete()

    def must_end(self) -> bool:
        return self._inner.must_end()

    def forced(self) -> bytes:
        return self._inner.forced()
