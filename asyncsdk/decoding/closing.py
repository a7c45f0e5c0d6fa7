"""Implements `on_limit="close"`: masks each token after which the output could not end in time.

At every step the closer knows an ending: a text that would complete the output. While that fits
with room to spare, the mask is unchanged. Near the limit, it looks for an ending after each allowed
token or, if there are many, after one token from each class of similar tokens.

It never chooses an exact value, such as a number, for the model. If one then does not fit, the
output reaches `max_tokens`, and `calls/closing.py` decides what is left of it.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from asyncsdk.decoding import exact_values
from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.endings import Ending, EndingSearch
from asyncsdk.decoding.exact_values import OutputEnd
from asyncsdk.decoding.text_state import TextState
from asyncsdk.decoding.vocabulary import Mask, Vocabulary, pack, unpack
from asyncsdk.schemas.programs import Hints

_MAX_TOKENS_TRIED = 96
"""If more tokens than this are allowed, they are judged by class."""
_MAX_CLASSES_TRIED = 64
_UNTRIED_MARGIN = 12
"""The spare tokens needed to allow a class that was not tried."""
_CLASS_MARGIN = 2
"""The spare tokens needed to allow a whole class after trying one of its members."""
_REMEMBERED_STEPS = 64

# A long string or list ends early, to leave room for the exact values that follow it.
_TOKENS_PER_VALUE = 12
_MAX_RESERVE = 64
_RESERVE_SHARE = 4  # Nor is it more than a quarter of `max_tokens`.
_LONG_STRING_BYTES = 40
_LONG_OUTPUT_TOKENS = 32
_ENDS_STRING = re.compile(rb'"')
_ADDS_NO_ITEM = re.compile(rb"[^,]*(?:\]|\Z)")
_ENDS_LIST = re.compile(rb'"?\}*\]')

_EndingAfterToken = Callable[[int], Ending | None]


class Closer:
    """Narrows one request's masks so that its output ends within `max_tokens`.

    A remembered ending is checked against the matcher before use, so rollbacks are safe.
    """

    def __init__(
        self, matcher: Matcher, vocabulary: Vocabulary, hints: Hints, max_tokens: int
    ) -> None:
        self.max_tokens = max_tokens
        """The most tokens that the request may write, its thinking included."""
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._search = EndingSearch(matcher, vocabulary, hints)
        self._max_growth = hints.reach
        """The most that one token can lengthen the shortest ending."""
        self._optional_keys = hints.optional_keys
        self._hints = hints
        self._max_reserve = min(_MAX_RESERVE, max_tokens // _RESERVE_SHARE)
        self._latest_ending: Ending | None = None
        self._endings_by_position: dict[int, _EndingAfterToken] = {}
        """For each recently narrowed mask, the endings that justified its tokens."""
        self._endings_by_token: dict[int, Ending] = {}
        self._unchecked = range(0)
        """The positions whose masks are left unchanged, with no search."""
        self._backoff = 1

    def rolled_back_to(self, position: int) -> None:
        if position < self._unchecked.start:
            self._unchecked = range(0)

    def tokens_needed(self, state: TextState) -> int | None:
        """Return the length of a short ending, stop token included, or `None` if none is found."""
        self._latest_ending = self._current_ending(state, [self._latest_ending])
        return self._latest_ending and self._latest_ending.tokens + 1

    def restrict(
        self, mask: Mask, state: TextState, written: Sequence[int], remaining: int
    ) -> bool:
        """Narrow a mask of text tokens in place. Return whether that rules out any text."""
        position = len(written)
        if position in self._unchecked:
            return False
        ending_after = self._endings_by_position.get(position - 1)
        self._endings_by_position.pop(position - _REMEMBERED_STEPS, None)
        expected = ending_after(written[-1]) if ending_after else None
        ending = self._latest_ending = self._current_ending(state, [expected, self._latest_ending])
        if ending is None:
            # A failed search is slow, so wait twice as long before each retry.
            self._backoff *= 2
            self._unchecked = range(position, position + self._backoff)
            return False
        slack = remaining - 1 - ending.tokens
        distance = max(-slack, slack - self._max_reserve)
        if distance > self._max_growth:
            # So far under or over the limit that the next few tokens cannot change the outcome.
            self._unchecked = range(position, position + distance // (self._max_growth + 1))
            return False

        allowed = unpack(mask)
        kept = allowed
        if slack <= self._max_growth:
            kept = self._tokens_that_fit(allowed, state, ending, position, remaining - 2)
        if pattern := self._making_room(state, ending, position, slack):
            narrower = kept & self._vocabulary.matching(pattern)
            kept = narrower if narrower.any() else kept
        if not kept.any() and ending.text:
            return False
        if lost := self._lost_texts(allowed & ~kept, kept):
            last_byte = self._vocabulary.decode(written[-1:])[-1:]
            next_bytes = self._search.next_bytes()
            end = OutputEnd(state, last_byte, ending.text, next_bytes, self._hints)
            if end.decides_exact_value(self._shortest_texts(kept), lost):
                return False
        mask[:] = pack(kept)
        return bool(lost)

    def _making_room(
        self, state: TextState, ending: Ending, position: int, slack: int
    ) -> re.Pattern[bytes] | None:
        """If a long string or list must end for the values after it, return the tokens that do."""
        if not state.is_json or slack > self._max_reserve:
            return None
        values = exact_values.count_in(state, ending.text) + self._optional_keys
        if len(state.open_string or b"") >= _LONG_STRING_BYTES:
            return _ENDS_STRING if slack < values * _TOKENS_PER_VALUE else None
        may_end_list = values and position >= _LONG_OUTPUT_TOKENS and _ENDS_LIST.match(ending.text)
        # A further item would need room too.
        return _ADDS_NO_ITEM if may_end_list and slack < (values + 2) * _TOKENS_PER_VALUE else None

    def _current_ending(self, state: TextState, candidates: list[Ending | None]) -> Ending | None:
        """Return the first candidate that completes the output, or else search for an ending."""
        if self._matcher.is_complete():
            return Ending()
        for candidate in candidates:
            if candidate is not None and self._search.completes(candidate.text):
                return candidate
        return self._search.find(state, candidates[-1])

    def _tokens_that_fit(
        self, allowed: NDArray[np.bool_], state: TextState, ending: Ending, position: int, room: int
    ) -> NDArray[np.bool_]:
        """Select the tokens after which an ending of at most `room` tokens is known."""
        vocabulary = self._vocabulary
        kept = np.zeros_like(allowed)
        endings: dict[int, Ending] = {}
        # A backend may allow only one tokenization of forced text. If the limit needs a shorter
        # one, a token that starts the ending is kept even though the backend masked it.
        for length, token in vocabulary.tokens_at(ending.text):
            endings[token] = rest = ending.skip(length)
            is_needed = rest.tokens < ending.tokens and ending.tokens > room
            kept[token] = rest.tokens <= room and (allowed[token] or is_needed)
        ending_starts = list(endings)

        def fits(token: int, margin: int = 0) -> bool:
            if token not in endings or endings[token].tokens > room:
                if (found := self._ending_after(token, state, ending, room)) is None:
                    return False
                endings[token] = found
            return endings[token].tokens + margin <= room

        tokens = vocabulary.shortest_first[allowed[vocabulary.shortest_first]]
        if len(tokens) <= _MAX_TOKENS_TRIED:
            kept[tokens] = [fits(token) for token in tokens.tolist()]
            self._endings_by_position[position] = endings.get
            return kept

        # Judge the largest classes, each by its shortest allowed token.
        in_free_string = state.open_string is not None and len(tokens) > vocabulary.size // 4
        classes = vocabulary.string_classes if in_free_string else vocabulary.shape_classes
        margin = 0 if in_free_string and ending.text.startswith(b'"') else _CLASS_MARGIN
        sizes = np.bincount(classes[tokens], minlength=classes.max() + 1)
        shortest = np.zeros(len(sizes), np.int64)
        shortest[classes[tokens[::-1]]] = tokens[::-1]
        class_fits = np.full(len(sizes), ending.tokens + _UNTRIED_MARGIN <= room)
        tried = np.argsort(-sizes, kind="stable")[
            : min(_MAX_CLASSES_TRIED, np.count_nonzero(sizes))
        ]
        class_fits[tried] = [fits(token, margin) for token in shortest[tried].tolist()]
        # A token whose own ending is known to fit stays, whatever its class.
        proven = [token for token in ending_starts if kept[token]]
        proven += [
            token for token, rest in endings.items() if allowed[token] and rest.tokens <= room
        ]
        kept[tokens] = class_fits[classes[tokens]]
        kept[proven] = True
        self._endings_by_position[position] = lambda token: (
            endings.get(token) or endings.get(int(shortest[classes[token]]))
        )
        return kept

    def _ending_after(
        self, token: int, state: TextState, known: Ending, room: int
    ) -> Ending | None:
        """Find an ending to follow `token`. `known` is an ending for the current position."""
        if not self._matcher.consume([token]):
            return None
        try:
            # Inside a long string or list, a token leads to the same ending step after step.
            for guess in (self._endings_by_token.get(token), known):
                if guess and guess.tokens <= room and self._search.completes(guess.text):
                    return guess
            found = self._search.find(state.after(self._vocabulary.pieces[token]), known)
        finally:
            self._matcher.rollback(1)
        if found is not None:
            self._endings_by_token[token] = found
        return found

    def _shortest_texts(self, selected: NDArray[np.bool_]) -> list[bytes]:
        ordered = self._vocabulary.shortest_first
        tokens = ordered[selected[ordered]][:_MAX_TOKENS_TRIED]
        return [self._vocabulary.pieces[token] for token in tokens]

    def _lost_texts(self, banned: NDArray[np.bool_], kept: NDArray[np.bool_]) -> list[bytes]:
        """Return some of the texts that cannot be written without the banned tokens.

        A token that only starts a kept one loses nothing, unless something else can follow it.
        """
        kept_texts = self._shortest_texts(kept)

        def starts_kept(text: bytes) -> bool:
            return any(other.startswith(text) for other in kept_texts)

        lost = []
        for text in self._shortest_texts(banned):
            if starts_kept(text) and (longer := self._one_byte_longer(text)):
                lost += [each for each in longer if not starts_kept(each)]
            else:
                lost.append(text)
        return lost

    def _one_byte_longer(self, text: bytes) -> list[bytes]:
        """Return the ways to go on after a text, or none if the output may end there."""
        consumed = self._matcher.consume(self._vocabulary.byte_tokens(text))
        try:
            following = b"" if self._matcher.is_complete() else self._search.next_bytes()
        finally:
            self._matcher.rollback(consumed)
        return [text + bytes([byte]) for byte in following]
