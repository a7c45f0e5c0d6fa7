"""`Guide`: one request's progress through its constraint, with rules that all backends share."""

import time
from collections.abc import Callable, Collection, Sequence

from asyncsdk.decoding.backends.base import Compiled, Matcher
from asyncsdk.decoding.bans import Bans
from asyncsdk.decoding.closing import Closer
from asyncsdk.decoding.preamble import Preamble
from asyncsdk.decoding.text_state import TextState
from asyncsdk.decoding.vocabulary import Mask, Vocabulary, is_empty
from asyncsdk.errors import EngineError, RequestError, UnquotableError
from asyncsdk.formats.framing import CONTROL
from asyncsdk.protocol.hook import Enforcement
from asyncsdk.types import DEFAULT_MAX_TOKENS, MaskOptions

# A fraction or a run of whitespace grows past these lengths only if nothing else is allowed.
# Other digits have no limit, since ending them would change the value.
MOST_DECIMALS = 32
LONGEST_BLANK_RUN = 64
_ANSWER_SHARE = 4  # Under closing, thinking leaves the answer at least a quarter of the tokens.


class Guide:
    """Adds stop tokens, thinking, closing and the limits on runs to a backend's matcher.

    No method raises. A backend's exception or panic is stored in `failure`. From then on the guide
    refuses every token, which makes the engine end this request and no other.

    Args:
        options: The call's options for the mask, as the caller gave them.
        max_tokens: The most tokens that the request may write, thinking included.
        preamble: If given, the constraint applies only once that has ended.
        bans: If given, the words and tokens that the answer must not hold.
    """

    def __init__(
        self,
        compiled: Compiled,
        vocabulary: Vocabulary,
        stop_tokens: Collection[int],
        *,
        options: MaskOptions | None = None,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        preamble: Preamble | None = None,
        bans: Bans | None = None,
    ) -> None:
        self.compiled = compiled
        self.failure: BaseException | None = None
        self.stopped = False
        self.answer: list[int] = []
        """The tokens consumed so far, without the thinking and the stop token."""
        self.mask_seconds = 0.0
        """The time that this request's masks have taken."""
        self._matcher = compiled.new_matcher()
        self.vocabulary = vocabulary = compiled.vocabulary or vocabulary
        self._stop_tokens = frozenset(stop_tokens)
        self._stop_mask = vocabulary.mask_of(self._stop_tokens)
        is_json = compiled.program.kind == "json"
        self.has_quick_masks = is_json and compiled.program.source is None
        text_mask = vocabulary.one_line_mask if is_json else vocabulary.text_mask
        self._text_mask = text_mask & ~self._stop_mask
        self._text_states = [TextState(is_json or compiled.program.json_from == b"")]
        self._preamble = preamble
        self._first_tokens = 0
        """How much of `answer` stands for the text that the preamble's last token left over."""
        self._bans = bans
        self._dead_end: list[int] | None = None
        """An answer after which the bans, or a quote, leave no token. It may be only a draft's."""
        self._is_unquotable = False
        options = options or {}
        self._closer = None
        if options.get("on_limit") == "close":
            self._closer = Closer(self._matcher, vocabulary, compiled.program.hints, max_tokens)
        self._closed_at: set[int] = set()
        """The positions at which closing ruled out some text."""

    @property
    def text_state(self) -> TextState:
        return self._text_states[-1]

    @property
    def is_answering(self) -> bool:
        return self._preamble is None or self._preamble.place.phase == "answer"

    def consume(self, tokens: Sequence[int]) -> int:
        """Advance over the tokens up to the first that is not allowed, and return their count.

        Only the constraint is checked here. The limits on runs and closing act through `fill`.
        """
        try:
            for count, token in enumerate(tokens):
                if self.failure or self.stopped or not self._consume_one(token):
                    return count
        except BaseException as error:  # A Rust panic does not derive from `Exception`.
            self.failure = error
            return 0
        return len(tokens)

    def rollback(self, count: int) -> None:
        """Undo the last `count` tokens, which may include the stop token and some thinking."""
        if count and self.stopped:
            self.stopped, count = False, count - 1
        in_preamble = max(count - (len(self.answer) - self._first_tokens), 0)
        try:
            if not self.failure:
                self._take_back(len(self.answer) if in_preamble else count)
                if self._preamble is not None and in_preamble:
                    self._preamble.rollback(in_preamble)
                    self._first_tokens = 0
        except BaseException as error:
            self.failure = error

    def fill(self, mask: Mask) -> None:
        """Overwrite `mask` with the tokens that may come next."""
        began = time.perf_counter()
        try:
            if not self.failure:
                fill = self._fill_answer if self.is_answering else self._fill_preamble
                if fill(mask):
                    self._closed_at.add(self._position)
                elif self._closed_at:  # After a rejected draft, a position is masked again.
                    self._closed_at.discard(self._position)
                if is_empty(mask):
                    raise EngineError("the constraint allows no token after this text")
        except BaseException as error:
            self.failure = error
        if self.failure:
            mask[:] = self._stop_mask
        self.mask_seconds += time.perf_counter() - began

    def allowed_prefix(self, tokens: list[int]) -> list[int]:
        """Return the tokens that `consume` would accept, without advancing."""
        count = self.consume(tokens)
        self.rollback(count)
        return tokens[:count]

    def look_ahead(self, search: Callable[[Matcher], bytes]) -> bytes:
        """Return `search(matcher)`, or no text if it fails. It must undo what it consumes."""
        try:
            return b"" if self.failure or self.stopped else search(self._matcher)
        except BaseException as error:
            self.failure = error
            return b""

    def forced_ending(self) -> list[int]:
        """Return the rest of the output and a stop token, if only one text is possible."""
        tokens: list[int] = []

        def search(matcher: Matcher) -> bytes:
            text = matcher.forced()
            consumed = matcher.consume(self.vocabulary.byte_tokens(text))
            if consumed == len(text) and matcher.must_end():
                tokens.extend([*self.vocabulary.encode(text), min(self._stop_tokens)])
            matcher.rollback(consumed)
            return text

        if self.is_answering and self._bans is None:  # Bans act only through the masks.
            self.look_ahead(search)
        if not tokens:
            return []
        fits = self._closer is None or self._position + len(tokens) <= self._closer.max_tokens
        return tokens if fits and self.allowed_prefix(tokens) == tokens else []

    def enforcement(self) -> Enforcement:
        """Tell the client which backend served, and whether it failed or closed the output."""
        backend = self.compiled.backend
        if isinstance(self.failure, EngineError) and self.compiled.program.source is not None:
            message = "No stretch of the text meets a Quote's pattern or length. Let it be None."
            return Enforcement.of_failure(RequestError(message))
        if self.answer == self._dead_end and self._is_unquotable:
            message = "Nothing in the conversation meets the pattern or length of a Quote argument."
            return Enforcement.of_failure(UnquotableError(message))
        if self.failure:
            reason = f"{type(self.failure).__name__}: {self.failure!s:.500}"
            return Enforcement.of_failure(EngineError(f"The {backend} backend failed. {reason}"))
        if self._bans is not None and self.answer == self._dead_end:
            text = self.vocabulary.decode(self.answer[-20:]).decode(errors="replace")
            place = f"after {text!r}" if text else "at its start"
            message = f"Because of {self._bans.options}, the constraint allows no token {place}."
            return Enforcement.of_failure(RequestError(message))
        positions = [position for position in self._closed_at if position <= self._position]
        return Enforcement(
            backend, closed_early=bool(positions), closed_at=self._offsets(positions)
        )

    def _offsets(self, positions: list[int]) -> tuple[int, ...]:
        """Turn the positions that lie in the answer into offsets in its characters."""
        before = self._position - len(self.answer)
        counts = sorted(position - before for position in positions if position >= before)
        texts = (self.vocabulary.decode(self.answer[:count]) for count in counts)
        return tuple(len(text.decode(errors="ignore")) for text in texts)

    @property
    def _position(self) -> int:
        """The number of tokens written, thinking included."""
        return len(self.answer) - self._first_tokens + len(self._preamble or ())

    def _consume_one(self, token: int) -> bool:
        if not self.is_answering:
            return self._consume_in_preamble(token)
        if self.answer == self._dead_end:
            return False
        if token in self._stop_tokens:
            self.stopped = self._matcher.is_complete()
            return self.stopped
        return self._add_to_answer(token)

    def _consume_in_preamble(self, token: int) -> bool:
        preamble = self._preamble
        assert preamble is not None
        if token in self._stop_tokens:
            move = preamble.move(None)
            if move.place.phase == "answer" and self._start_answer(move.answer):
                self.stopped = self._matcher.is_complete()
                self._take_back(len(self.answer))
            return self.stopped
        if preamble.place.phase != "thought" and not preamble.piece(token):
            return False
        move = preamble.move(token)
        # A token whose remainder is no token was allowed for its whole text.
        if not (self._start_answer(move.answer) or self._start_answer(preamble.piece(token))):
            return False
        preamble.add(move)
        self._first_tokens = len(self.answer)
        return True

    def _start_answer(self, text: bytes) -> bool:
        """Give the matcher the answer's first text, or else leave it as it was."""
        text = text.replace(CONTROL, b"")
        if all(map(self._add_to_answer, self.vocabulary.byte_tokens(text))):
            return True
        self._take_back(len(self.answer))
        return False

    def _take_back(self, count: int) -> None:
        if count:
            del self.answer[-count:], self._text_states[-count:]
            if self._closer is not None:
                self._closer.rolled_back_to(len(self.answer))
            self._matcher.rollback(count)

    def _add_to_answer(self, token: int) -> bool:
        piece = self.vocabulary.pieces[token] if 0 <= token < self.vocabulary.size else b""
        if not piece or not self._matcher.consume([token]):
            return False
        self.answer.append(token)
        self._text_states.append(self._text_state_after(piece))
        return True

    def _text_state_after(self, piece: bytes) -> TextState:
        state, opener = self.text_state, self.compiled.program.json_from
        if opener and not state.is_json:
            tail = self.vocabulary.decode(self.answer[-len(opener) :])
            if (start := tail.find(opener)) >= 0:
                return TextState(is_json=True).after(tail[start:])
        return state.after(piece)

    def _fill_preamble(self, mask: Mask) -> bool:
        """Allow any thought until it must end. Return whether closing has ruled anything out."""
        preamble = self._preamble
        assert preamble is not None
        if preamble.place.phase == "thought":
            is_closing = not preamble.is_spent() and self._answer_needs_the_rest(preamble)
            must_end = is_closing or preamble.is_spent()
            mask[:] = preamble.thought_mask(must_end=must_end) & ~self._stop_mask
            return is_closing
        is_closing, mask[:] = False, 0
        if self._start_answer(preamble.move(None).answer):
            self._first_tokens = len(self.answer)
            is_closing = self._fill_answer(mask)
            self._take_back(len(self.answer))
            self._first_tokens = 0
        if not is_closing or preamble.place.pending:
            preamble.widen(mask, in_a_hurry=self._answer_needs_the_rest(preamble))
        return is_closing

    def _answer_needs_the_rest(self, preamble: Preamble) -> bool:
        """Keep room for a real answer. The shortest valid one has only zeros and empty strings."""
        if self._closer is None:
            return False
        room = 2 * (self._closer.tokens_needed(self.text_state) or 0)
        if preamble.thinking_budget is None:  # Otherwise the caller has divided the tokens.
            room = max(room, self._closer.max_tokens // _ANSWER_SHARE)
        return self._closer.max_tokens - self._position - preamble.tokens_to_answer() <= room

    def _fill_answer(self, mask: Mask) -> bool:
        """Apply the constraint and the limits. Return whether closing ruled out any text."""
        complete = self._matcher.is_complete()
        self._matcher.fill(mask)
        mask &= self._text_mask
        if (runaway := self._runaway_tokens()) is not None:
            others = mask & ~runaway
            if complete or others.any():
                mask[:] = others
        is_closing = False
        if self._closer is not None:
            remaining = self._closer.max_tokens - self._position
            is_closing = self._closer.restrict(mask, self.text_state, self.answer, remaining)
        if complete:
            mask |= self._stop_mask
        if self.compiled.program.calls_have_quotes and self.answer and is_empty(mask):
            self._mark_dead_end(mask, is_unquotable=True)
        elif self._bans is not None and mask.any():
            self._bans.restrict(mask, self.answer, self._matcher)
            if not mask.any():
                self._mark_dead_end(mask, is_unquotable=False)
        return is_closing

    def _mark_dead_end(self, mask: Mask, *, is_unquotable: bool) -> None:
        self._dead_end, self._is_unquotable = self.answer.copy(), is_unquotable
        mask[:] = ~self.vocabulary.text_mask  # The sampler needs a token, to be refused.

    def _runaway_tokens(self) -> Mask | None:
        """Return the tokens that would extend a run past its limit."""
        state = self.text_state
        if (state.decimals or 0) >= MOST_DECIMALS:
            return self.vocabulary.digit_mask
        return self.vocabulary.blank_mask if state.trailing_blanks >= LONGEST_BLANK_RUN else None
