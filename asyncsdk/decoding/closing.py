"""`on_limit="close"`: masks the tokens after which no ending would fit in the budget.

An ending is known at every step. While it fits with room to spare, the mask is left alone.
Near the limit, each allowed token is tried, or one token for each class of like ones.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.endings import Ending, Finder
from asyncsdk.decoding.place import Place
from asyncsdk.decoding.vocabulary import Mask, Vocabulary, pack, unpack
from asyncsdk.schemas.programs import Hints

_TRIED_ONE_BY_ONE = 96
_CLASSES_TRIED = 64
_UNTRIED_MARGIN = 12
_CLASS_MARGIN = 2
_REMEMBERED_STEPS = 64

_Lookup = Callable[[int], Ending | None]


class Closer:
    """What it remembers is checked before use, so a rollback cannot leave it wrong."""

    def __init__(self, matcher: Matcher, vocabulary: Vocabulary, hints: Hints, budget: int) -> None:
        self.budget = budget
        """The most tokens that the request may write, its thinking included."""
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._finder = Finder(matcher, vocabulary, hints)
        self._reach = hints.reach
        self._latest: Ending | None = None
        self._promised: dict[int, _Lookup] = {}
        self._after: dict[int, Ending] = {}
        self._safe = range(0)
        self._patience = 1

    def rolled_back_to(self, position: int) -> None:
        if position < self._safe.start:
            self._safe = range(0)

    def tokens_needed(self, place: Place) -> int | None:
        """The length of a short ending, with its end token."""
        self._latest = self._ending(place, [self._latest])
        return self._latest and self._latest.tokens + 1

    def restrict(self, mask: Mask, place: Place, written: Sequence[int], remaining: int) -> bool:
        """Narrow a mask of text tokens, and say whether that rules out any text."""
        position = len(written)
        if position in self._safe:
            return False
        lookup = self._promised.get(position - 1)
        self._promised.pop(position - _REMEMBERED_STEPS, None)
        promised = lookup(written[-1]) if lookup else None
        ending = self._latest = self._ending(place, [promised, self._latest])
        if ending is None:
            # A failed search is slow, so each is followed by a longer wait.
            self._patience *= 2
            self._safe = range(position, position + self._patience)
            return False
        slack = remaining - 1 - ending.tokens
        if slack > self._reach:
            self._safe = range(position, position + slack // (self._reach + 1))
            return False
        if -slack > self._reach:
            self._safe = range(position, position + -slack // (self._reach + 1))
            return False  # No one token could bring an ending within the budget.

        allowed = unpack(mask)
        kept = self._screen(allowed, place, ending, position, remaining - 2)
        if not kept.any() and ending.text:
            return False
        mask[:] = pack(kept)
        return self._rules_out_text(np.flatnonzero(allowed & ~kept), kept)

    def _ending(self, place: Place, candidates: list[Ending | None]) -> Ending | None:
        if self._matcher.is_complete():
            return Ending()
        for candidate in candidates:
            if candidate is not None and self._finder.completes(candidate.text):
                return candidate
        return self._finder.find(place, candidates[-1])

    def _screen(
        self, allowed: NDArray[np.bool_], place: Place, ending: Ending, position: int, room: int
    ) -> NDArray[np.bool_]:
        """The tokens after which an ending of at most `room` tokens is known."""
        vocabulary = self._vocabulary
        kept = np.zeros_like(allowed)
        endings: dict[int, Ending] = {}
        # The ending's own next token is always safe, even where the backend spells it otherwise.
        for size, token in vocabulary.starts_of(ending.text):
            endings[token] = rest = ending.skip(size)
            on_course = rest.tokens < ending.tokens and ending.tokens > room
            kept[token] = rest.tokens <= room and (allowed[token] or on_course)
        followers = list(endings)

        def fits(token: int, margin: int = 0) -> bool:
            if token not in endings or endings[token].tokens > room:
                if (found := self._ending_after(token, place, ending, room)) is None:
                    return False
                endings[token] = found
            return endings[token].tokens + margin <= room

        tokens = vocabulary.shortest_first[allowed[vocabulary.shortest_first]]
        if len(tokens) <= _TRIED_ONE_BY_ONE:
            kept[tokens] = [fits(token) for token in tokens.tolist()]
            self._promised[position] = endings.get
            return kept

        is_free = place.string is not None and len(tokens) > vocabulary.size // 4
        classes = vocabulary.string_classes if is_free else vocabulary.fine_classes
        margin = 0 if is_free and ending.text.startswith(b'"') else _CLASS_MARGIN
        sizes = np.bincount(classes[tokens], minlength=classes.max() + 1)
        shortest = np.zeros(len(sizes), np.int64)
        shortest[classes[tokens[::-1]]] = tokens[::-1]
        verdicts = np.full(len(sizes), ending.tokens + _UNTRIED_MARGIN <= room)
        tried = np.argsort(-sizes, kind="stable")[: min(_CLASSES_TRIED, np.count_nonzero(sizes))]
        verdicts[tried] = [fits(token, margin) for token in shortest[tried].tolist()]
        safe = [token for token in followers if kept[token]]
        kept[tokens] = verdicts[classes[tokens]]
        kept[safe] = True
        kept[[token for token, it in endings.items() if allowed[token] and it.tokens <= room]] = (
            True
        )
        self._promised[position] = lambda token: (
            endings.get(token) or endings.get(int(shortest[classes[token]]))
        )
        return kept

    def _ending_after(self, token: int, place: Place, known: Ending, room: int) -> Ending | None:
        if not self._matcher.consume([token]):
            return None
        try:
            # Inside a long string or list, a token leads to the same ending step after step.
            for guess in (self._after.get(token), known):
                if guess and guess.tokens <= room and self._finder.completes(guess.text):
                    return guess
            found = self._finder.find(place.after(self._vocabulary.pieces[token]), known)
        finally:
            self._matcher.rollback(1)
        if found is not None:
            self._after[token] = found
        return found

    def _rules_out_text(self, banned: NDArray[np.intp], kept: NDArray[np.bool_]) -> bool:
        """A banned token that merely begins a kept one is another spelling of the same text."""
        if not len(banned) or len(banned) > _TRIED_ONE_BY_ONE:
            return bool(len(banned))
        pieces = self._vocabulary.pieces
        remaining = [pieces[token] for token in np.flatnonzero(kept)[:_TRIED_ONE_BY_ONE]]
        return not all(any(it.startswith(pieces[token]) for it in remaining) for token in banned)
