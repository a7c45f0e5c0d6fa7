"""Learns how often the model writes each kind of candidate."""

from collections import OrderedDict
from collections.abc import Hashable

from asyncsdk.decoding.drafts.candidates import Candidate, CandidateSet

_MAX_COUNTS = 50_000
_PRIOR_WEIGHT = 1.5
"""How many observations a prior is worth."""
_DECAY = 0.97

Counts = OrderedDict[Hashable, tuple[float, float]]
"""For each owner, context and kind: how often it was written, and how often it was a candidate."""


class AcceptanceRates:
    """Counts the outcomes of one owner's requests. Old counts decay, to follow the workload.

    A caller sees which drafts were accepted, so counts from other owners would show their answers.
    Owners share the table of `counts` only to bound its size.
    """

    def __init__(self, counts: Counts | None = None, owner: Hashable = None) -> None:
        self._counts = Counts() if counts is None else counts
        self._owner = owner

    def likeliest(self, options: CandidateSet) -> tuple[bytes, float]:
        """Return the text of the likeliest candidate, and its probability."""
        probabilities = [self._probability(each, options.contexts) for each in options.candidates]
        best = max(probabilities)
        return options.candidates[probabilities.index(best)].text, best

    def learn(self, options: CandidateSet, written: bytes) -> bool:
        """Count which candidate the model wrote. Return `False` if it is too early to say."""
        outcome = None
        for candidate in reversed(options.candidates):  # The first that matches is the outcome.
            if written.startswith(candidate.text):
                outcome = candidate.text
            elif candidate.text.startswith(written):
                return False
        for context in options.contexts:
            for kind, text, _ in options.candidates:
                hits, chances = self._counts.pop((self._owner, context, kind), (0, 0))
                self._counts[self._owner, context, kind] = (
                    hits * _DECAY + (text == outcome),
                    chances * _DECAY + 1,
                )
        while len(self._counts) > _MAX_COUNTS:
            self._counts.popitem(last=False)
        return True

    def _probability(self, candidate: Candidate, contexts: tuple[Hashable, ...]) -> float:
        probability = candidate.prior
        for context in contexts:  # Each estimate is the prior for the next context.
            hits, chances = self._counts.get((self._owner, context, candidate.kind), (0, 0))
            probability = (hits + _PRIOR_WEIGHT * probability) / (chances + _PRIOR_WEIGHT)
        return probability
