"""Finds a threshold whose precision holds on new rows, with a stated confidence.

The method is Learn then Test (Angelopoulos et al., arXiv:2110.01052). Each threshold gets an exact
binomial test of "its precision is too low". The tests go from the strictest threshold down, and
stop at the first that fails, so together they err no more often than one test does.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

_START_RATIO = 4
_MOST_TESTS = 300
_MOST_GROWTH = 1000


class Verdict(NamedTuple):
    """One filled field, or one whole row."""

    row: int
    probability: float
    is_right: bool


class Point(NamedTuple):
    """What is left of the verdicts if those below a probability are set aside."""

    threshold: float
    coverage: float
    precision: float
    trials: float
    """How many independent trials they count as. A row's fields may all be wrong together."""


def curve_of(verdicts: Sequence[Verdict]) -> list[Point]:
    """Return a point for each probability above 0, the highest first."""
    by_probability = attrgetter("probability")
    ranked = sorted(filter(by_probability, verdicts), key=by_probability, reverse=True)
    points = []
    in_row: Counter[int] = Counter()
    accepted = right = squares = 0
    for probability, tied in groupby(ranked, key=by_probability):
        for row, _, is_right in tied:
            squares += 2 * in_row[row] + 1
            in_row[row] += 1
            accepted, right = accepted + 1, right + is_right
        trials = accepted**2 / squares  # Kish's effective sample size.
        points.append(Point(probability, accepted / len(verdicts), right / accepted, trials))
    return points


def loosest_safe(curve: Sequence[Point], precision: float, confidence: float) -> Point | None:
    """Return the point with the most coverage that passes its test, and the tests before it."""
    if precision == 1 or not curve:  # No number of rows shows that nothing is ever wrong.
        return None
    risk, starts = _starts(curve, precision, 1 - confidence)
    reached = -1
    for start in starts:
        for at in _steps(max(start, reached), len(curve)):
            if _p_value(curve[at], precision) > risk:
                break
            reached = at
    return curve[reached] if reached >= 0 else None


def growth_needed(curve: Sequence[Point], precision: float, confidence: float) -> float | None:
    """Estimate how many times as many rows would give a threshold, if they were like these."""
    growth = 1.0
    if any(point.precision > precision for point in curve):
        while (growth := growth * 1.2) < _MOST_GROWTH:
            larger = [point._replace(trials=point.trials * growth) for point in curve]
            if loosest_safe(larger, precision, confidence):
                return growth
    return None


def _starts(curve: Sequence[Point], precision: float, risk: float) -> tuple[float, list[int]]:
    """Return the risk that each sequence of tests may take, and the points at which they start.

    The first has just enough fields to pass. One early mistake would end it, so further sequences
    start with more, and all share the risk. The starts do not depend on which fields are right.
    """
    most = max(point.trials for point in curve)
    count = 1
    while _fewest_trials(precision, risk / (count + 1)) * _START_RATIO**count <= most:
        count += 1
    sizes = (_fewest_trials(precision, risk / count) * _START_RATIO**at for at in range(count))
    starts = [
        next(at for at, point in enumerate(curve) if point.trials >= size)
        for size in sizes
        if size <= most
    ]
    return risk / count, starts


def _fewest_trials(precision: float, risk: float) -> int:
    return math.ceil(math.log(risk) / math.log(precision))


def _steps(start: int, length: int) -> Iterable[int]:
    stride = length // _MOST_TESTS + 1
    return sorted({start, *range(length - 1, start, -stride)})


def _p_value(point: Point, precision: float) -> float:
    """The chance of so few mistakes, if the true precision were only `precision`."""
    trials = math.floor(point.trials)
    mistakes = math.ceil(round((1 - point.precision) * trials, 6))
    chance = 1 - precision
    log_terms = [trials * math.log1p(-chance)]  # Of the binomial distribution, from no mistake up.
    for count in range(mistakes):
        ratio = (trials - count) / (count + 1) * chance / (1 - chance)
        log_terms.append(log_terms[-1] + math.log(ratio))
    return sum(map(math.exp, log_terms))
