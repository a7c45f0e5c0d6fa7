"""Builds one request's draft from text that the constraint forces or earlier text suggests."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.drafts.acceptance import AcceptanceRates
from asyncsdk.decoding.drafts.candidates import CandidateSet, candidates_after
from asyncsdk.decoding.drafts.prompt_text import PromptText
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.text_state import TextState
from asyncsdk.decoding.vocabulary import Vocabulary

_CPU_BREAK_EVEN_BATCH, _GPU_BREAK_EVEN_BATCH = 5, 128
"""The batch size at which a token that is right half of the time is just worth drafting."""
_GPU_UNHURRIED_BATCH = 8
_MAX_PROMPT_TOKENS = 8192
_BYTES_PER_TOKEN = 4
# Each drafted token needs a mask, for which all requests wait. So a request whose masks take longer
# than this, as an ambiguous grammar's do, gets no more guesses.
_MASK_SECONDS = 0.5
_MASK_SECONDS_PER_TOKEN = 0.01


class Effort(NamedTuple):
    """How much drafting saves more time than it costs."""

    min_probability: float
    hurried: bool = False
    """Whether a slow guess would take longer than the request's share of a step."""

    @classmethod
    def for_batch(cls, size: int, *, on_gpu: bool = False) -> Self:
        """Each drafted token costs time, and an accepted one saves a share of a step's fixed cost.

        That share shrinks as the batch grows. On a GPU, most of a token's cost is our own Python.
        """
        break_even = _GPU_BREAK_EVEN_BATCH if on_gpu else _CPU_BREAK_EVEN_BATCH
        return cls(size / (size + break_even), hurried=on_gpu and size > _GPU_UNHURRIED_BATCH)


class _Pending(NamedTuple):
    """Candidates whose outcome is not known yet, and the output that they would follow."""

    prefix: bytes
    options: CandidateSet


class Drafter:
    """Drafts for one request, and teaches `rates` what the model went on to write.

    Args:
        greedy: Whether the request samples at temperature 0. Such output is easier to predict.
        guessing: If false, only forced text is drafted, so other requests cannot affect a draft.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        rates: AcceptanceRates,
        prompt: Sequence[int],
        guide: Guide | None,
        *,
        greedy: bool,
        guessing: bool = True,
    ) -> None:
        self._vocabulary = guide.vocabulary if guide else vocabulary
        self._rates = rates
        self._guide = guide
        self._greedy = greedy
        self._guessing = guessing
        # A chat prompt ends in a special token and a short role header, which is never copied.
        last_pieces = [vocabulary.decode([token]) for token in prompt[:-5:-1]]
        header = last_pieces.index(b"") if b"" in last_pieces else 0
        kept = prompt[-_MAX_PROMPT_TOKENS : len(prompt) - header]
        if guide is not None and (source := guide.compiled.program.source) is not None:
            self._prompt = PromptText([source.encode()], is_quoted=True)
        else:
            self._prompt = PromptText(vocabulary.decode(kept, special=b"\0").split(b"\0"))
        self._text = b""
        self._tokens_read = 0
        self._pending: list[_Pending] = []

    def draft(self, output: Sequence[int], limit: int, effort: Effort) -> list[int]:
        """Predict up to `limit` tokens after `output`."""
        guide = self._guide
        if guide is not None and not guide.is_answering:
            return []
        self._read_output(output if guide is None else guide.answer)
        if guide is None:
            text = self._predict(None, TextState(is_json=False), limit, effort)
        else:
            if guide.mask_seconds > _MASK_SECONDS + _MASK_SECONDS_PER_TOKEN * len(guide.answer):
                self._guessing = False
            state = guide.text_state
            text = guide.look_ahead(lambda matcher: self._predict(matcher, state, limit, effort))
        if not text:
            return []
        tokens = self._vocabulary.encode(text)
        # The model samples one token after the draft anyway, so a doubtful last one is dropped.
        if tokens and guide is not None and len(tokens) <= limit and _last_token_may_merge(text):
            del tokens[-1]
        return tokens[:limit] if guide is None else guide.allowed_prefix(tokens[:limit])

    def _read_output(self, written: Sequence[int]) -> None:
        """Take in the new tokens, and learn from each pending prediction that they decide."""
        self._text += self._vocabulary.decode(written[self._tokens_read :])
        self._tokens_read = len(written)
        text = self._text
        self._pending = [
            pending
            for pending in self._pending
            if text.startswith(pending.prefix)
            and not self._rates.learn(pending.options, text[len(pending.prefix) :])
        ]

    def _predict(
        self, matcher: Matcher | None, state: TextState, limit: int, effort: Effort
    ) -> bytes:
        """Join forced text and likeliest candidates, until the whole becomes too unlikely."""
        byte_tokens = self._vocabulary.byte_tokens
        predicted, probability = b"", 1.0
        pending_offsets = {len(pending.prefix) for pending in self._pending}

        def allows(text: bytes) -> bool:
            return matcher is None or matcher.validate(byte_tokens(text)) == len(text)

        while len(predicted) < limit * _BYTES_PER_TOKEN:
            step = matcher.forced() if matcher else b""
            if not step and self._guessing:
                text = self._text + predicted
                options = candidates_after(
                    self._prompt, text, state, allows, self._greedy, effort.hurried
                )
                if options:
                    if len(text) not in pending_offsets:
                        self._pending.append(_Pending(text, options))
                    step, step_probability = self._rates.likeliest(options)
                    probability *= step_probability
            if not step or probability < effort.min_probability:
                break
            if matcher and (taken := matcher.consume(byte_tokens(step))) < len(step):
                matcher.rollback(taken)
                break
            predicted, state = predicted + step, state.after(step)
        if matcher:
            matcher.rollback(len(predicted))
        return predicted


def _last_token_may_merge(text: bytes) -> bool:
    """Say whether the model is likely to write the text's end and what follows as one token."""
    return text.endswith((b'"', b"}", b"]", b"{", b"[")) and not text.endswith(b' "')
