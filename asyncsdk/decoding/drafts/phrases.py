"""Predicts prose from what the model wrote for earlier requests."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

Context = tuple[int, ...]

_CONTEXT_TOKENS = 2
_MAX_CONTEXTS = 20_000
_MAX_FOLLOWERS = 16
_LEAST_OUTPUTS = 2
"""How many outputs must hold a phrase, so that text written once is not a guess for others."""
_PRIOR_MISSES = 2


class CommonPhrases:
    """Keeps the latest tokens that followed each token, and each pair of tokens."""

    def __init__(self) -> None:
        self._followers: OrderedDict[Context, tuple[int, ...]] = OrderedDict()

    def learn(self, output: Sequence[int], start: int, taught: set[Context]) -> None:
        """Count `output[start:]`. `taught` holds the request's phrases, which count only once."""
        for end in range(start, len(output)):
            for context in _contexts(output, end):
                if (phrase := (*context, output[end])) not in taught:
                    taught.add(phrase)
                    followers = (*self._followers.pop(context, ()), output[end])
                    self._followers[context] = followers[-_MAX_FOLLOWERS:]
        while len(self._followers) > _MAX_CONTEXTS:
            self._followers.popitem(last=False)

    def predict(self, output: Sequence[int], limit: int, threshold: float) -> list[int]:
        """Return up to `limit` tokens after `output` that are together as likely as `threshold`."""
        tokens, probability = list(output[-_CONTEXT_TOKENS:]), 1.0
        known = len(tokens)
        while len(tokens) - known < limit and (guess := self._likeliest_after(tokens)):
            probability *= guess[1]
            if probability < threshold:
                break
            tokens.append(guess[0])
        return tokens[known:]

    def _likeliest_after(self, tokens: Sequence[int]) -> tuple[int, float] | None:
        for context in _contexts(tokens, len(tokens)):
            if followers := self._followers.get(context):
                token = max(reversed(followers), key=followers.count)
                if (count := followers.count(token)) >= _LEAST_OUTPUTS:
                    return token, count / (len(followers) + _PRIOR_MISSES)
        return None


def _contexts(tokens: Sequence[int], end: int) -> Iterator[Context]:
    """Yield the runs of tokens that stop just before `end`, longest first."""
    return (tuple(tokens[start:end]) for start in range(max(0, end - _CONTEXT_TOKENS), end))
