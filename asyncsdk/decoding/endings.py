"""Finds a short suffix that completes the output, by asking a matcher which bytes it accepts."""

import string
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.text_state import TextState
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.schemas.programs import Hints

_IMPOSSIBLE_COST = 1 << 30
_MAX_GUESSES = 1000
_REUSE_WINDOW = 96
"""How many bytes into a known ending the search looks for a suffix to reuse."""

# The bytes to try. Those that tend to close a construct come before those that open one.
_JSON_CLOSERS = (b"}", b"]")
_JSON_VALUE_BYTES = b'n0tf"123456789-.[{, :'
_CLOSERS = b")]}>"
_COMMON_BYTES = bytes(
    dict.fromkeys(
        b"\"'a0A;.@:/- \n" + (string.digits + string.ascii_letters + string.punctuation).encode()
    )
)
_RARE_BYTES = bytes(byte for byte in range(1, 0xF5) if byte not in _COMMON_BYTES)


class Ending(NamedTuple):
    """A text that completes the output. `costs[i]` is the fewest tokens that spell `text[i:]`."""

    text: bytes = b""
    costs: tuple[int, ...] = (0,)

    @property
    def tokens(self) -> int:
        return self.costs[0]

    def skip(self, count: int) -> "Ending":
        """Return this ending without its first `count` bytes."""
        return Ending(self.text[count:], self.costs[count:])


class EndingSearch:
    """Searches for endings from a matcher's current position, which every method restores."""

    def __init__(self, matcher: Matcher, vocabulary: Vocabulary, hints: Hints) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._hints = hints

    def completes(self, text: bytes) -> bool:
        """Say whether the output could end right after `text`."""
        tokens = self._vocabulary.byte_tokens(text)
        consumed = self._matcher.consume(tokens)
        complete = consumed == len(tokens) and self._matcher.is_complete()
        self._matcher.rollback(consumed)
        return complete

    def next_bytes(self) -> bytes:
        """Return the printable ASCII bytes that may come next."""
        return self._accepted_among(_COMMON_BYTES)

    def find(self, state: TextState, known: Ending | None = None) -> Ending | None:
        """Search greedily for a short ending. Return `None` if the search gives up.

        `known` is an ending for a nearby position. The search stops as soon as a suffix of it fits.
        """
        written = bytearray()
        times_tried: Counter[tuple[bytes, int]] = Counter()
        guesses: list[tuple[int, bytes]] = []  # The offset of each guess, and the choices there.
        reused = Ending()
        try:
            while not self._matcher.is_complete():
                step = self._matcher.forced() or self._obvious_step(state)
                if not step:
                    choices = self._choices(state)
                    if not choices or len(guesses) >= _MAX_GUESSES:
                        return None
                    # Picking the least-tried choice eventually leaves any loop in the grammar.
                    byte = min(choices, key=lambda byte: times_tried[choices, byte])
                    times_tried[choices, byte] += 1
                    guesses.append((len(written), choices))
                    step = bytes((byte,))
                if known is not None and (suffix := self._reusable_suffix(known, step)) is not None:
                    reused = suffix
                    break
                consumed = self._matcher.consume(self._vocabulary.byte_tokens(step))
                written += step[:consumed]
                if consumed < len(step):
                    return None
                state = state.after(step)
        finally:
            self._matcher.rollback(len(written))
        return self._prepend(self._without_loops(bytes(written), guesses, reused.text), reused)

    def _reusable_suffix(self, known: Ending, step: bytes) -> Ending | None:
        """Find a suffix of `known` that starts with `step` and completes the output."""
        offset = known.text.rfind(step[:_REUSE_WINDOW], 0, _REUSE_WINDOW + len(step))
        while offset >= 0:
            suffix = known.text[offset:]
            if self._accepts(suffix[:8]) and self.completes(suffix):  # The cheap check goes first.
                return known.skip(offset)
            offset = known.text.rfind(step, 0, offset + len(step) - 1)
        return None

    def _obvious_step(self, state: TextState) -> bytes:
        """Return accepted text that closes a construct or follows a hint, if there is any."""
        if not state.is_json:
            # Where it is accepted twice over, it has ended nothing.
            if (end := self._hints.value_end) and self._accepts(end) and not self._accepts(end * 2):
                return end
            return next((end for end in self._example_suffixes() if self.completes(end)), b"")
        if (started := state.open_string) is None:
            return next((closer for closer in _JSON_CLOSERS if self._accepts(closer)), b"")
        if state.escaped:
            return b"n" if self._accepts(b"n") else b""
        for tail in self._hints.tails:
            # A tail starts inside a key. In a value, the matcher refuses the colon that follows.
            if tail.startswith(started) and self._accepts(tail[len(started) :]):
                return tail[len(started) :]
        if self._accepts(b'"'):
            return b'"'
        for tail in self._hints.tails:
            rest_of_key = tail[len(started) : tail.find(b'": ') + 3]
            if rest_of_key and tail.startswith(started) and self._accepts(rest_of_key):
                return rest_of_key
        return next((end for end in self._example_suffixes() if self._accepts(end)), b"")

    def _example_suffixes(self) -> Iterator[bytes]:
        """Yield the hints' example matches and their suffixes, shortest first."""
        examples = self._hints.examples
        suffixes = {
            example[-length:]
            for example in examples
            for length in range(1, min(len(example), 64) + 1)
        }
        yield from sorted(suffixes.union(examples) - {b""}, key=lambda text: (len(text), text))

    def _choices(self, state: TextState) -> bytes:
        """Return bytes that may come next, the most promising first."""
        if state.is_json and state.open_string is None:
            return self._accepted_among(_JSON_VALUE_BYTES) or self._accepted_among(_COMMON_BYTES)
        choices = self._accepted_among(_COMMON_BYTES) or self._accepted_among(_RARE_BYTES)
        closers = bytes(byte for byte in _CLOSERS if byte in choices)
        is_free_text = len(choices) > len(_COMMON_BYTES) - 8
        return choices if is_free_text or state.is_json else bytes(dict.fromkeys(closers + choices))

    def _accepted_among(self, candidates: bytes) -> bytes:
        tokens = zip(candidates, self._vocabulary.byte_tokens(candidates), strict=True)
        return bytes(byte for byte, token in tokens if self._matcher.validate([token]))

    def _accepts(self, text: bytes) -> bool:
        return self._matcher.validate(self._vocabulary.byte_tokens(text)) == len(text)

    def _without_loops(self, text: bytes, guesses: list[tuple[int, bytes]], rest: bytes) -> bytes:
        """Remove the text between two guesses with the same choices, if it is not needed."""
        while guesses:
            (start, choices), *guesses = guesses
            end = max((offset for offset, other in guesses if other == choices), default=start)
            if end > start and self.completes(text[:start] + text[end:] + rest):
                text = text[:start] + text[end:]
                cut = end - start
                guesses = [(offset - cut, other) for offset, other in guesses if offset > end]
        return text

    def _prepend(self, head: bytes, rest: Ending) -> Ending:
        """Put `head` before an ending, and work out the token costs of the new bytes."""
        text = head + rest.text
        costs = [0] * len(head) + list(rest.costs)
        for offset in reversed(range(len(head))):
            tokens = self._vocabulary.tokens_at(text, offset)
            costs[offset] = 1 + min(
                (costs[offset + length] for length, _ in tokens), default=_IMPOSSIBLE_COST
            )
        return Ending(text, tuple(costs))
