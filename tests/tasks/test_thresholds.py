"""Seeded simulations in which the true precision of every threshold is known."""

import math
import random

import pytest

from asyncsdk.tasks.evaluation.thresholds import Verdict, curve_of, growth_needed, loosest_safe

FITS = 150


def single(rng, row, chance):
    score = rng.random()
    return [Verdict(row, score, rng.random() < chance(score))]


def together(rng, row, chance):
    """A row's fields have one score, and are all right or all wrong."""
    return single(rng, row, chance) * 5


def uneven(rng, row, chance):
    return single(rng, row, chance) * rng.choice([1, 1, 2, 3, 12])


def apart(rng, row, chance):
    return [verdict for _ in range(4) for verdict in single(rng, row, chance)]


# The chance that a field with a score is right, and the precision from a threshold upwards.
MODELS = {
    "just short everywhere": (lambda score: 0.895, lambda threshold: 0.895),
    "ranks well": (lambda score: 0.6 + 0.4 * score, lambda threshold: 0.8 + 0.2 * threshold),
}


def fits(rows, draw, chance, precision=0.9, confidence=0.9, count=FITS):
    rng = random.Random(rows)
    for _ in range(count):
        verdicts = [verdict for row in range(rows) for verdict in draw(rng, row, chance)]
        yield loosest_safe(curve_of(verdicts), precision, confidence)


@pytest.mark.parametrize("rows", [30, 100, 300, 1000])
@pytest.mark.parametrize("draw", [single, together, uneven, apart])
@pytest.mark.parametrize("model", MODELS)
def test_a_threshold_keeps_its_precision_at_the_stated_confidence(model, draw, rows):
    chance, true_precision = MODELS[model]
    points = list(fits(rows, draw, chance))
    misses = sum(point is not None and true_precision(point.threshold) < 0.9 for point in points)
    assert misses <= 0.1 * FITS + 2 * math.sqrt(0.1 * 0.9 * FITS)


@pytest.mark.parametrize(("rows", "least"), [(300, 0.125), (1000, 0.25)])
def test_it_still_accepts_much_of_what_it_could(rows, least):
    """Half of these fields could be accepted."""
    points = list(fits(rows, single, MODELS["ranks well"][0], count=50))
    assert sum(point.coverage for point in points if point) / len(points) > least


@pytest.mark.parametrize(("confidence", "rows"), [(0.9, 22), (0.99, 44)])
def test_the_fewest_rows_are_those_of_an_exact_binomial_test(confidence, rows):
    def right(count):
        return curve_of([Verdict(row, 0.5, True) for row in range(count) for _ in range(3)])

    assert loosest_safe(right(rows), 0.9, confidence).threshold == 0.5
    assert loosest_safe(right(rows - 1), 0.9, confidence) is None
    assert rows <= 10 * growth_needed(right(10), 0.9, confidence) <= 1.2 * rows


def test_a_field_with_probability_0_is_never_accepted():
    curve = curve_of([Verdict(row, row % 2 / 2, True) for row in range(100)])
    assert loosest_safe(curve, 0.9, 0.9)[:2] == (0.5, 0.5)
