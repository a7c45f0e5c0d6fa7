"""Decides whether an answer is right, without the SDK's validation."""

import math

ROUNDING = 0.01
"""Two tokens whose log-probabilities are this close may swap places in another batch."""


class WrongValueError(Exception):
    pass


def expect(condition, value):
    if not condition:
        raise WrongValueError(repr(value))


def differs_by_rounding(text, token_ids, alone):
    """Whether the label, or the first token that differs, was all but tied with that of `alone`."""
    if shares := alone.probabilities:
        return shares[text] > shares[alone.text] * math.exp(-ROUNDING)
    for token_id, expected in zip(token_ids, alone.logprobs, strict=False):
        if token_id != expected.token_id:
            least = expected.logprob - ROUNDING
            return any(top.token_id == token_id and top.logprob > least for top in expected.top)
    return False
