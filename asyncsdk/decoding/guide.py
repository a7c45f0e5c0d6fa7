"""One request's state under its constraint: the rules that hold for every backend."""

import sys
from collections.abc import Callable, Collection, Sequence

from asyncsdk.decoding.backends.base import Compiled, Matcher
from asyncsdk.decoding.closing import Closer
from asyncsdk.decoding.place import Place
from asyncsdk.decoding.thinking import Thinking
from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.decoding.wire import Report
from asyncsdk.errors import EngineError

# Past these, a run goes on only where the constraint leaves no other way.
LONGEST_NUMBER = 32
LONGEST_DIGIT_RUN = 128
LONGEST_BLANK_RUN = 64


class Guide:
    """Adds stop tokens, thinking, closing and the limits on runs to a backend's matcher.

    No method raises. A backend's exception or panic is kept in `failure`, and from then on the
    guide takes no token, which makes the engine end this request alone.
    """

    def __init__(
        self,
        compiled: Compiled,
        vocabulary: Vocabulary,
        stop_tokens: Collection[int],
        *,
        budget: int | None = None,
        thinking: Thinking | None = None,
    ) -> None:
        """With a `budget`, the output is steered to end within that many tokens."""
        self.compiled = compiled
        self.failure: BaseException | None = None
        self.stopped = False
        self.answer: list[int] = []
        self._matcher = compiled.new_matcher()
        self._vocabulary = vocabulary
        self._stop_tokens = frozenset(stop_tokens)
        self._stops = vocabulary.mask_of(self._stop_tokens)
        is_json = compiled.program.kind == "json"
        self._text = (vocabulary.one_line if is_json else vocabulary.text) & ~self._stops
        self._places = [Place(is_json)]
        self._thinking = thinking
        hints = compiled.program.hints
        self._closer = None if budget is None else Closer(self._matcher, vocabulary, hints, budget)
        self._steered: set[int] = set()

    @property
    def place(self) -> Place:
        return self._places[-1]

    @property
    def is_thinking(self) -> bool:
        return self._thinking is not None and not self._thinking.ended

    def consume(self, tokens: Sequence[int]) -> int:
        """Take as many of the tokens as are allowed, and say how many."""
        try:
            for count, token in enumerate(tokens):
                if self.failure or self.stopped or not self._take(token):
                    return count
        except BaseException as error:  # A Rust panic is no `Exception`.
            self.failure = error
            return 0
        return len(tokens)

    def rollback(self, count: int) -> None:
        if count and self.stopped:
            self.stopped, count = False, count - 1
        answered = min(count, len(self.answer))
        if answered and not self.failure:
            del self.answer[-answered:], self._places[-answered:]
            if self._closer is not None:
                self._closer.rolled_back_to(len(self.answer))
            try:
                self._matcher.rollback(answered)
            except BaseException as error:
                self.failure = error
        if self._thinking is not None and not self.failure:
            self._thinking.rollback(count - answered)

    def fill(self, mask: Mask) -> None:
        """Write which tokens may come next."""
        try:
            if not self.failure:
                steered = self._fill_thinking(mask) if self.is_thinking else self._fill_answer(mask)
                # A place is masked again if its draft is rejected, and the last mask counts.
                (self._steered.add if steered else self._steered.discard)(self._position)
                if not mask.any():
                    raise EngineError("the constraint allows no token after this text")
        except BaseException as error:
            self.failure = error
        if self.failure:
            mask[:] = self._stops

    def allowed_start(self, tokens: list[int]) -> list[int]:
        """As many of the tokens as `consume` would take."""
        count = self.consume(tokens)
        self.rollback(count)
        return tokens[:count]

    def explore(self, search: Callable[[Matcher], bytes]) -> bytes:
        """Run a search for some text, which must leave the matcher where it found it."""
        try:
            return b"" if self.failure or self.stopped else search(self._matcher)
        except BaseException as error:
            self.failure = error
            return b""

    def only_ending(self) -> list[int]:
        """The rest of the output with its stop token, if the model has no say left in it."""
        tokens: list[int] = []

        def search(matcher: Matcher) -> bytes:
            text = matcher.forced()
            taken = matcher.consume(self._vocabulary.spell(text))
            if taken == len(text) and matcher.is_exhausted():
                tokens.extend([*self._vocabulary.encode(text), min(self._stop_tokens)])
            matcher.rollback(taken)
            return text

        if not self.is_thinking:
            self.explore(search)
        fits = self._closer is None or self._position + len(tokens) <= self._closer.budget
        return tokens if fits and self.allowed_start(tokens) == tokens else []

    def report(self) -> Report:
        backend = self.compiled.backend
        if self.failure:
            reason = f"{type(self.failure).__name__}: {self.failure!s:.500}"
            return Report.of_failure(EngineError(f"The {backend} backend failed. {reason}"))
        closed_early = any(position <= self._position for position in self._steered)
        return Report(backend, closed_early=closed_early)

    @property
    def _position(self) -> int:
        return len(self.answer) + len(self._thinking or ())

    def _take(self, token: int) -> bool:
        if token in self._stop_tokens:
            self.stopped = not self.is_thinking and self._matcher.is_complete()
            return self.stopped
        if self._thinking is not None and not self._thinking.ended:
            self._thinking.add(token)
            return True
        piece = self._vocabulary.pieces[token] if 0 <= token < self._vocabulary.size else b""
        if not piece or not self._matcher.consume([token]):
            return False
        self.answer.append(token)
        self._places.append(self.place.after(piece))
        return True

    def _fill_thinking(self, mask: Mask) -> bool:
        assert self._thinking is not None
        mask[:] = ~self._stops
        if self._closer is None or not (marker := self._thinking.rest_of_marker()):
            return False
        spare = self._closer.budget - self._position - len(marker)
        if spare > (self._closer.tokens_needed(self.place) or 0):
            return False
        mask[:] = self._vocabulary.mask_of(marker[:1])
        return True

    def _fill_answer(self, mask: Mask) -> bool:
        complete = self._matcher.is_complete()
        self._matcher.fill(mask)
        mask &= self._text
        if (runaway := self._runaway_tokens()) is not None:
            others = mask & ~runaway
            if complete or others.any():
                mask[:] = others
        steered = False
        if self._closer is not None:
            remaining = self._closer.budget - self._position
            steered = self._closer.restrict(mask, self.place, self.answer, remaining)
        if complete:
            mask |= self._stops
        return steered

    def _runaway_tokens(self) -> Mask | None:
        place = self.place
        in_number = place.is_json and place.string is None
        if place.digits >= (LONGEST_NUMBER if in_number else LONGEST_DIGIT_RUN):
            return self._vocabulary.digits
        if (place.exponent or 0) * 10 > sys.float_info.max_10_exp:
            return self._vocabulary.digits
        return self._vocabulary.blanks if place.blanks >= LONGEST_BLANK_RUN else None
