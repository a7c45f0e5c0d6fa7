"""Applies a request's `bad_words`, and its `logit_bias` of minus infinity, to its masks.

vLLM applies both after the mask, so it cannot tell when they leave no token. It also bans only a
word's usual tokens, so a constraint with few options would make the model spell the word with
other tokens.
"""

import re
from collections.abc import Sequence

import numpy as np

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.vocabulary import Mask, Vocabulary, unpack

_MAX_TOKENS_TRIED = 96
"""If more tokens than this are allowed, the text is free enough that vLLM's own rule will do."""


class Bans:
    """What one request must not write.

    Args:
        words: The tokens of each bad word.
        tokens: Tokens that are banned everywhere.
    """

    def __init__(
        self, vocabulary: Vocabulary, words: Sequence[list[int]], tokens: Sequence[int]
    ) -> None:
        given = {"`bad_words`": words, "`logit_bias`": tokens}
        self.options = " and ".join(name for name, value in given.items() if value)
        """The options that the bans come from, for an error message."""
        self._vocabulary = vocabulary
        self._words = words
        self._unbanned = ~vocabulary.mask_of(tokens)
        texts = {vocabulary.decode(word).strip() for word in words} - {b""}
        self._longest = max(map(len, texts), default=0)
        self._whole_word = re.compile(rb"(?<!\w)(?:%s)(?!\w)" % b"|".join(map(re.escape, texts)))

    def restrict(self, mask: Mask, written: list[int], matcher: Matcher) -> None:
        """Remove the banned tokens from the mask that follows `written`."""
        vocabulary = self._vocabulary
        banned = [
            last for *start, last in self._words if not start or written[-len(start) :] == start
        ]
        allowed = np.flatnonzero(unpack(mask & vocabulary.text_mask))
        if self._longest and len(allowed) <= _MAX_TOKENS_TRIED:
            before = vocabulary.decode(written[-self._longest :])
            banned += [
                token for token in allowed.tolist() if self._forces_word(before, token, matcher)
            ]
        mask &= self._unbanned & ~vocabulary.mask_of(banned)

    def _forces_word(self, before: bytes, token: int, matcher: Matcher) -> bool:
        """Say whether the token, with the text that must follow it, completes a bad word."""
        consumed = matcher.consume([token])
        text = before + self._vocabulary.pieces[token] + matcher.forced()
        matcher.rollback(consumed)
        return any(word.end() > len(before) for word in self._whole_word.finditer(text))
