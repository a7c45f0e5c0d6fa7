"""Scores answers with none of the SDK's code, so that plain vLLM's are judged alike."""

import math
import re
from itertools import groupby
from typing import Any, NamedTuple

from asyncsdk.tasks.evaluation.thresholds import Verdict, curve_of, loosest_safe


class Field(NamedTuple):
    """One field of one answer. A classification has a single one."""

    row: int
    text: str
    expected: Any
    actual: Any
    is_copied: bool
    probability: float | None = None
    span: tuple[int, int] | None = None

    @property
    def is_right(self):
        return words(self.expected) == words(self.actual)


def words(value):
    return re.findall(r"\w+", str(value or "").lower())


def share(part, whole):
    return sum(map(part, whole)) / len(whole) if whole else None


def filled(fields):
    return [field for field in fields if field.actual]


def f1(fields):
    wanted = sum(bool(field.expected) for field in fields)
    return 2 * sum(field.is_right for field in filled(fields)) / (wanted + len(filled(fields)))


def invented(fields):
    """Of the values that should be copied, the share whose words are not in the text."""

    def is_absent(field):
        return " ".join(words(field.actual)) not in " ".join(words(field.text))

    return share(is_absent, [field for field in filled(fields) if field.is_copied])


def absent_filled(fields):
    absent = [field for field in fields if not field.expected]
    return share(lambda field: bool(field.actual), absent)


def false_spans(fields):
    """Count the quotes whose span does not hold exactly them."""
    return sum(
        not field.span or " ".join(field.text[slice(*field.span)].split()) != field.actual
        for field in filled(fields)
        if field.is_copied
    )


def auroc(fields):
    """The chance that a right filled field has a higher probability than a wrong one."""
    rated = [field for field in filled(fields) if field.probability is not None]
    right = [field.probability for field in rated if field.is_right]
    wrong = [field.probability for field in rated if not field.is_right]
    pairs = [(high, low) for high in right for low in wrong]
    return share(lambda pair: (pair[0] > pair[1]) + (pair[0] == pair[1]) / 2, pairs)


def held_out_precision(fields, target=0.9):
    """Fit the SDK's threshold on the even rows. Return precision and coverage on the odd ones."""
    rated = [field for field in filled(fields) if field.probability is not None]
    fit, held_out = ([field for field in rated if field.row % 2 == half] for half in (0, 1))

    curve = curve_of([Verdict(field.row, field.probability, field.is_right) for field in fit])
    if not (point := loosest_safe(curve, target, confidence=0.9)) or not held_out:
        return None, None
    kept = [field for field in held_out if field.probability >= point.threshold]
    return share(lambda field: field.is_right, kept), len(kept) / len(held_out)


def whole_rows(fields):
    """Join each row's fields into one, which is right if all are, as `Result.probability` does."""
    rows = []
    for row, group in groupby(fields, lambda field: field.row):
        own = list(group)
        probability = math.prod(field.probability or 0 for field in own)
        answer = "right" if all(field.is_right for field in own) else "wrong"
        rows.append(Field(row, own[0].text, "right", answer, False, probability))
    return rows
