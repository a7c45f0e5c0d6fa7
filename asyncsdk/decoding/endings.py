"""Finds a short way to finish a text, by asking a matcher which bytes it takes."""

import string
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.place import Place
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.schemas.programs import Hints

_IMPOSSIBLE = 1 << 30
_MOST_GUESSES = 1000
_REJOIN_WINDOW = 96

# The bytes to try, with those that tend to finish things before those that begin them.
_JSON_CLOSERS = b"}]"
_JSON_VALUES = b'n0tf"123456789-.[{, :'
_CLOSERS = b")]}>"
_ANY = bytes(
    dict.fromkeys(
        b"\"'a0A;.@:/- \n" + (string.digits + string.ascii_letters + string.punctuation).encode()
    )
)
_UNUSUAL = bytes(byte for byte in range(1, 0xF5) if byte not in _ANY)


class Ending(NamedTuple):
    """A text that completes the output. `costs[i]` is the fewest tokens that spell `text[i:]`."""

    text: bytes = b""
    costs: tuple[int, ...] = (0,)

    @property
    def tokens(self) -> int:
        return self.costs[0]

    def skip(self, count: int) -> "Ending":
        return Ending(self.text[count:], self.costs[count:])


class Finder:
    """It leaves the matcher as it found it."""

    def __init__(self, matcher: Matcher, vocabulary: Vocabulary, hints: Hints) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._hints = hints

    def completes(self, text: bytes) -> bool:
        tokens = self._vocabulary.spell(text)
        taken = self._matcher.consume(tokens)
        complete = taken == len(tokens) and self._matcher.is_complete()
        self._matcher.rollback(taken)
        return complete

    def find(self, place: Place, known: Ending | None = None) -> Ending | None:
        """Search greedily. A `known` ending of a nearby place is joined as soon as it can be."""
        written = bytearray()
        tried: Counter[tuple[bytes, int]] = Counter()
        guesses: list[tuple[int, bytes]] = []
        rest = Ending()
        try:
            while not self._matcher.is_complete():
                step = self._matcher.forced() or self._obvious_step(place)
                if not step:
                    choices = self._choices(place)
                    if not choices or len(guesses) >= _MOST_GUESSES:
                        return None
                    # Taking turns among the choices gets out of any loop in the end.
                    byte = min(choices, key=lambda byte: tried[choices, byte])
                    tried[choices, byte] += 1
                    guesses.append((len(written), choices))
                    step = bytes((byte,))
                if known is not None and (joined := self._rejoin(known, step)) is not None:
                    rest = joined
                    break
                taken = self._matcher.consume(self._vocabulary.spell(step))
                written += step[:taken]
                if taken < len(step):
                    return None
                place = place.after(step)
        finally:
            self._matcher.rollback(len(written))
        return self._priced(self._without_loops(bytes(written), guesses, rest.text), rest)

    def _rejoin(self, known: Ending, step: bytes) -> Ending | None:
        offset = known.text.rfind(step[:_REJOIN_WINDOW], 0, _REJOIN_WINDOW + len(step))
        while offset >= 0:
            if self._takes(known.text[offset : offset + 8]) and self.completes(known.text[offset:]):
                return known.skip(offset)
            offset = known.text.rfind(step, 0, offset + len(step) - 1)
        return None

    def _obvious_step(self, place: Place) -> bytes:
        if not place.is_json:
            return next((it for it in self._example_ends() if self.completes(it)), b"")
        if place.string is None:
            return next((bytes((it,)) for it in _JSON_CLOSERS if self._takes(bytes((it,)))), b"")
        if place.escaped:
            return b"n" if self._takes(b"n") else b""
        for tail in self._hints.tails:
            # Where the string is no key, a quote and a colon are refused.
            if tail.startswith(place.string) and self._takes(tail[len(place.string) :]):
                return tail[len(place.string) :]
        if self._takes(b'"'):
            return b'"'
        for tail in self._hints.tails:
            key = tail[len(place.string) : tail.find(b'": ') + 3]
            if key and tail.startswith(place.string) and self._takes(key):
                return key
        return next((it for it in self._example_ends() if self._takes(it)), b"")

    def _example_ends(self) -> Iterator[bytes]:
        examples = self._hints.examples
        ends = {it[-length:] for it in examples for length in range(1, min(len(it), 64) + 1)}
        yield from sorted(ends.union(examples) - {b""}, key=lambda it: (len(it), it))

    def _choices(self, place: Place) -> bytes:
        if place.is_json and place.string is None:
            return self._taken(_JSON_VALUES) or self._taken(_ANY)
        choices = self._taken(_ANY) or self._taken(_UNUSUAL)
        closers = bytes(byte for byte in _CLOSERS if byte in choices)
        is_free_text = len(choices) > len(_ANY) - 8
        return choices if is_free_text or place.is_json else bytes(dict.fromkeys(closers + choices))

    def _taken(self, candidates: bytes) -> bytes:
        tokens = zip(candidates, self._vocabulary.spell(candidates), strict=True)
        return bytes(byte for byte, token in tokens if self._matcher.validate([token]))

    def _takes(self, text: bytes) -> bool:
        return self._matcher.validate(self._vocabulary.spell(text)) == len(text)

    def _without_loops(self, text: bytes, guesses: list[tuple[int, bytes]], rest: bytes) -> bytes:
        """Cut what lies between two guesses among the same choices, if the text does without."""
        while guesses:
            (start, choices), *guesses = guesses
            end = max((at for at, other in guesses if other == choices), default=start)
            if end > start and self.completes(text[:start] + text[end:] + rest):
                text = text[:start] + text[end:]
                guesses = [(at - (end - start), other) for at, other in guesses if at > end]
        return text

    def _priced(self, head: bytes, rest: Ending) -> Ending:
        text = head + rest.text
        costs = [0] * len(head) + list(rest.costs)
        for offset in reversed(range(len(head))):
            starts = self._vocabulary.starts_of(text, offset)
            costs[offset] = 1 + min(
                (costs[offset + size] for size, _ in starts), default=_IMPOSSIBLE
            )
        return Ending(text, tuple(costs))
