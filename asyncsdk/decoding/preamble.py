"""The masks for what comes before a constrained answer: a thought, and the markers around it."""

import re
from collections.abc import Iterable
from typing import Self

from asyncsdk.decoding.vocabulary import Mask, Vocabulary, pack, unpack
from asyncsdk.formats.framing import CONTROL, Framing, Move, Place
from asyncsdk.protocol.hook import Guidance


class Preamble:
    """Follows one request's `Framing` until its answer starts. Its length counts those tokens.

    Args:
        thinking_budget: The most tokens that a thought may have.
        banned: Tokens that a thought must not hold, such as `<tool_call>`. A call written there
            would not be checked, nor read.
    """

    def __init__(
        self,
        framing: Framing,
        vocabulary: Vocabulary,
        thinking_budget: int | None = None,
        banned: Iterable[int] = (),
    ) -> None:
        self.thinking_budget = thinking_budget
        self._framing = framing
        self._vocabulary = vocabulary
        self._thought_mask = ~vocabulary.mask_of(set(banned) - framing.pieces.keys())
        self._moves = [Move(framing.start)]
        self._thought_lengths = [0]
        self._marker_tokens: dict[str, int] = {}

    @classmethod
    def of(cls, guidance: Guidance, vocabulary: Vocabulary) -> Self | None:
        if guidance.framing is None:
            return None
        banned = guidance.tool_calls.trigger_tokens() if guidance.tool_calls else ()
        return cls(guidance.framing, vocabulary, guidance.options.get("thinking_budget"), banned)

    def __len__(self) -> int:
        return len(self._moves) - 1

    @property
    def place(self) -> Place:
        return self._moves[-1].place

    def tokens_to_answer(self) -> int:
        """Count the tokens of the markers that a thought still has before the answer."""
        framing = self._framing
        opening = framing.opening if self.place.phase == "start" else ""
        if opening not in self._marker_tokens:
            markers = (opening, framing.closing, framing.lead_after_thought)
            count = sum(len(self.encode(framing.spelled(marker))) for marker in markers)
            self._marker_tokens[opening] = count + 2 * framing.ends_line
        return self._marker_tokens[opening]

    def move(self, token: int | None) -> Move:
        """Say where a token would lead. `None` stands for the end of the output."""
        piece = b"" if token is None else self.piece(token)
        return self._framing.advance(self.place, piece, is_last=token is None)

    def piece(self, token: int) -> bytes:
        return self._framing.pieces.get(token) or self._vocabulary.decode([token])

    def add(self, move: Move) -> None:
        self._thought_lengths.append(self._thought_lengths[-1] + (self.place.phase == "thought"))
        self._moves.append(move)

    def rollback(self, count: int) -> None:
        if count:
            del self._moves[-count:], self._thought_lengths[-count:]

    def is_spent(self) -> bool:
        """Whether the thought must end now, so that its last line break is within the budget."""
        if self.thinking_budget is None:
            return False
        return self._thought_lengths[-1] + self._lacks_line_break() >= self.thinking_budget

    def thought_mask(self, *, must_end: bool) -> Mask:
        closing, pending = self._framing.closing_bytes, self.place.pending
        rest = closing.removeprefix(pending)
        if must_end or pending.startswith(CONTROL):
            # A thought that stops in mid-line is not what the model knows, and derails its answer.
            text = b"\n" if self._lacks_line_break() else rest
            return self._vocabulary.mask_of(self.encode(text)[:1])
        if not pending:
            return self._thought_mask
        # The constraint has not checked the rest of a token that goes past the marker.
        overlong = self._vocabulary.matching(re.compile(re.escape(rest) + b".", re.DOTALL))
        routes = self._framing.routes("after_thought")
        harmless = self._tokens_along(rest + route for route in routes)
        return self._thought_mask & ~pack(overlong) | self._vocabulary.mask_of(harmless)

    def widen(self, mask: Mask, *, in_a_hurry: bool) -> None:
        """Add the framing's tokens to the mask of the answer, whose start is still open.

        In a hurry a thought is avoided, and a marker is written in its usual tokens.
        """
        vocabulary, pending = self._vocabulary, self.place.pending
        routes = {
            route.removeprefix(pending): phase
            for route, phase in self._framing.routes(self.place.phase).items()
            if route.startswith(pending) and route != pending
        }
        if in_a_hurry or (self.place.phase == "after_thought" and self.is_spent()):
            can_answer = mask.any() or "answer" in routes.values()
            routes = {rest: to for rest, to in routes.items() if to == "answer" or not can_answer}
        of_answer = unpack(mask.copy())
        allowed = of_answer.copy()
        for rest, phase in reversed(routes.items()):
            if phase == "thought":
                allowed |= vocabulary.matching(re.compile(re.escape(rest)))
            elif rest.isspace():  # SentencePiece joins the template's space to the first word.
                tokens, without_rest = vocabulary.after(rest)
                allowed[tokens] = of_answer[without_rest]
        usual = (self.encode(rest)[0] for rest in routes)
        mask[:] = pack(allowed) | vocabulary.mask_of(
            usual if in_a_hurry else self._tokens_along(routes)
        )

    def _lacks_line_break(self) -> bool:
        last = self._moves[-1]
        has_text = self._thought_lengths[-1] > 0 and not last.place.pending
        return self._framing.ends_line and has_text and not last.thought.endswith(b"\n")

    def _tokens_along(self, texts: Iterable[bytes]) -> set[int]:
        """Return the tokens that one of the texts starts with."""
        tokens = set()
        for text in texts:
            tokens |= {token for _, token in self._vocabulary.tokens_at(text.split(CONTROL)[0])}
            tokens |= {token for token, x in self._framing.pieces.items() if text.startswith(x)}
        return tokens

    def encode(self, text: bytes) -> list[int]:
        """Return the usual tokens of a text that may hold the framing's control tokens."""
        plain, *controlled = text.split(CONTROL)
        tokens = self._vocabulary.encode(plain)
        for part in controlled:
            pieces = self._framing.pieces.items()
            token, piece = next(x for x in pieces if (CONTROL + part).startswith(x[1]))
            tokens += [token, *self._vocabulary.encode(part[len(piece) - 1 :])]
        return tokens
