"""Chooses a call's salt, which decides whose cached prompts it may read."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import FIFOCache

from asyncsdk.support.fingerprints import short_digest
from asyncsdk.types import Message, Options, Prompt
from asyncsdk.types.messages import texts_of
from asyncsdk.types.request import new_salt

_MAX_CONVERSATIONS = 10_000
_HARD_TO_GUESS_CHARACTERS = 80  # Longer than a stock greeting or refusal.


class _Claim(NamedTuple):
    salt: str
    answer: object
    """If set, the history must hold this very string object, which a visitor cannot send."""


class Salts:
    """Gives each call a salt of its own, unless it goes on from one of this client's answers.

    An answer passes its salt on once. Two visitors may get the same answer to "Hi", and must not
    share what they say next.
    """

    def __init__(self) -> None:
        self._claims: FIFOCache[bytes, _Claim] = FIFOCache(_MAX_CONVERSATIONS)
        self._lock = threading.Lock()

    def choose(self, options: Options, prompt: Prompt) -> str:
        if (given := options.get("cache_salt")) is not None:
            return short_digest(str(given)).hex()  # vLLM limits a salt's length and characters.
        history = list(prompt.messages or ())
        while history and history[-1]["role"] != "assistant":
            history.pop()
        if not history:
            return new_salt()
        key = _key(history)
        with self._lock:
            claim = self._claims.get(key)
            if claim and (claim.answer is None or claim.answer is history[-1].get("content")):
                return self._claims.pop(key).salt
        return new_salt()

    def remember(self, salt: str, prompt: Prompt, answer: Message, *, is_typed: bool) -> None:
        """Let a conversation go on from this answer with the same salt."""
        text = answer.get("content") or ""
        # Whoever can guess an answer could test guesses at its prompt. Tool calls have random ids.
        is_short = len(text) < _HARD_TO_GUESS_CHARACTERS
        is_guessable = (is_typed or is_short) and "tool_calls" not in answer
        claim = _Claim(salt, text if is_guessable else None)
        key = _key([*(prompt.messages or ()), answer])
        with self._lock:
            self._claims[key] = claim


def _key(messages: Sequence[Message]) -> bytes:
    turns = [
        (
            message["role"],
            "".join(texts_of(message.get("content"))).strip(),
            [tool_call.get("id") for tool_call in message.get("tool_calls") or ()],
        )
        for message in messages
    ]
    return short_digest(repr(turns))
