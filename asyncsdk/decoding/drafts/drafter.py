"""Builds one request's draft from forced text and guesses, and learns which guesses come true."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

from asyncsdk.decoding.backends.base import Matcher
from asyncsdk.decoding.drafts.candidates import (
    Candidate,
    CandidateSet,
    PromptText,
    candidates_after,
)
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
_MAX_COUNTS = 50_000
_PRIOR_WEIGHT = 1.5
"""How many observations a prior is worth."""
_DECAY = 0.97

# With a cache from cachetools, ranking and learning take nearly twice as long.
Counts = OrderedDict[Hashable, tuple[float, float]]
"""For each owner, context and kind: how often it was written, and how often it was a candidate."""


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


class AcceptanceRates:
    """Counts the outcomes of one owner's requests. Old counts decay, to follow the workload.

    A caller sees which drafts were accepted, so counts from other owners would show their answers.
    Owners share the table of `counts` only to bound its size.
    """

    def __init__(self, counts: Counts | None = None, owner: Hashable = None) -> None:
        self._counts = Counts() if counts is None else counts
        self._owner = owner

    def likeliest(self, choice: CandidateSet) -> tuple[bytes, float]:
        """Return the text of the likeliest candidate, and its probability."""
        probabilities = [self._probability(each, choice.contexts) for each in choice.candidates]
        best = max(probabilities)
        return choice.candidates[probabilities.index(best)].text, best

    def learn(self, choice: CandidateSet, written: bytes) -> bool:
        """Count which candidate the model wrote. Return `False` if it is too early to say."""
        outcome = None
        for candidate in reversed(choice.candidates):  # The first that matches is the outcome.
            if written.startswith(candidate.text):
                outcome = candidate.text
            elif candidate.text.startswith(written):
                return False
        for context in choice.contexts:
            for kind, text, _ in choice.candidates:
                key = self._owner, context, kind
                hits, chances = self._counts.pop(key, (0, 0))  # It becomes the newest.
                self._counts[key] = hits * _DECAY + (text == outcome), chances * _DECAY + 1
        while len(self._counts) > _MAX_COUNTS:
            self._counts.popitem(last=False)
        return True

    def _probability(self, candidate: Candidate, contexts: tuple[Hashable, ...]) -> float:
        probability = candidate.prior
        for context in contexts:  # Each estimate is the prior for the next context.
            hits, chances = self._counts.get((self._owner, context, candidate.kind), (0, 0))
            probability = (hits + _PRIOR_WEIGHT * probability) / (chances + _PRIOR_WEIGHT)
        return probability


class _Pending(NamedTuple):
    """Candidates whose outcome is not known yet, and the output that they would follow."""

    prefix: bytes
    choice: CandidateSet


class Drafter:
    """Drafts for one request, and teaches `rates` what the model went on to write.

    Args:
        greedy: Whether the request samples at temperature 0. Such output is easier to predict, so
            it should not share `rates` with other output.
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
        if (guide := self._guide) is None:
            self._read_output(output)
            prose = self._predict(None, TextState(is_json=False), limit, effort)
            return self._vocabulary.encode(prose)[:limit]
        if not guide.is_answering:
            return []
        self._read_output(guide.answer)
        if guide.mask_seconds > _MASK_SECONDS + _MASK_SECONDS_PER_TOKEN * len(guide.answer):
            self._guessing = False
        state = guide.text_state
        text = guide.look_ahead(lambda matcher: self._predict(matcher, state, limit, effort))
        if not text:
            return []
        tokens = self._vocabulary.encode(text)
        # The model samples one token after the draft anyway, so a doubtful last one is dropped.
        if tokens and len(tokens) <= limit and _last_token_may_merge(text):
            del tokens[-1]
        return guide.allowed_prefix(tokens[:limit])

    def _read_output(self, written: Sequence[int]) -> None:
        """Take in the new tokens, and learn from each pending prediction that they decide."""
        self._text += self._vocabulary.decode(written[self._tokens_read :])
        self._tokens_read = len(written)
        text = self._text
        self._pending = [
            pending
            for pending in self._pending
            if text.startswith(pending.prefix)
            and not self._rates.learn(pending.choice, text[len(pending.prefix) :])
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
            chunk = matcher.forced() if matcher else b""
            if not chunk and self._guessing:
                text = self._text + predicted
                choice = candidates_after(
                    self._prompt, text, state, allows, self._greedy, effort.hurried
                )
                if choice:
                    if len(text) not in pending_offsets:
                        self._pending.append(_Pending(text, choice))
                    chunk, chunk_probability = self._rates.likeliest(choice)
                    probability *= chunk_probability
            if not chunk or probability < effort.min_probability:
                break
            if matcher and (taken := matcher.consume(byte_tokens(chunk))) < len(chunk):
                matcher.rollback(taken)
                break
            predicted, state = predicted + chunk, state.after(chunk)
        if matcher:
            matcher.rollback(len(predicted))
        return predicted


def _last_token_may_merge(text: bytes) -> bool:
    """Say whether the model is likely to write the text's end and what follows as one token."""
    return text.endswith((b'"', b"}", b"]", b"{", b"[")) and not text.endswith(b' "')
