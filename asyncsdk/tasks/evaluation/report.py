"""`Report`: how right a model's answers were, and how far their probabilities can be trusted."""

import json
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from asyncsdk.display import table_html
from asyncsdk.errors import ConfigError
from asyncsdk.tasks.evaluation.thresholds import (
    Point,
    Verdict,
    curve_of,
    growth_needed,
    loosest_safe,
)
from asyncsdk.types import PromptInput

CONFIDENCE = 0.9
PRECISIONS_SHOWN = (0.8, 0.9, 0.95, 0.99)
MISTAKES_SHOWN = 10
_CELL_CHARACTERS = 60
_WIDTH, _HEIGHT = 320, 180  # Of a curve.
_MOST_POINTS = 300
_TICKS = (0, 0.25, 0.5, 0.75, 1)

_Table = list[Sequence[str]]
"""The header, and then the cells of each line."""


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """One field of one row, beside its label. `Report.mistakes` holds those that are not right.

    Attributes:
        index: The row's position among the pairs, from 0.
        prompt: The row's prompt.
        field: The field's JSON pointer, with `*` for each index of a list. It is empty if the whole
            answer is one value.
        expected: The label's value, or `None` if it is empty.
        actual: The answer's value, or `None` if it is empty.
        is_right: Whether the two values agree. No field of a failed row is right.
        probability: The model's probability for the answer's value. It is `None` if the model did
            not write that value, or the run had `evidence=False`.
        error: Why the whole row failed, or `None` if it did not.
    """

    index: int
    prompt: PromptInput = field(repr=False)
    field: str
    expected: Any
    actual: Any
    is_right: bool
    probability: float | None = None
    error: Exception | None = None


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Four scores, each from 0 to 1.

    A field is *filled* unless it is null, absent or empty. If neither the labels nor the answers
    fill any field, all four equal the accuracy.

    Attributes:
        precision: Of the fields that the model filled, those that are right.
        recall: Of the fields that the labels fill, those that the model got right.
        f1: The harmonic mean of precision and recall.
        accuracy: Of all fields, those that are right. One that is rightly empty counts.
    """

    precision: float
    recall: float
    f1: float
    accuracy: float


def _scores_of(judgements: Sequence[Judgement]) -> Scores:
    filled = sum(each.actual is not None for each in judgements)
    wanted = sum(each.expected is not None for each in judgements)
    found = sum(each.is_right and each.actual is not None for each in judgements)
    accuracy = sum(each.is_right for each in judgements) / len(judgements)
    if not filled and not wanted:  # There was nothing to find.
        return Scores(precision=accuracy, recall=accuracy, f1=accuracy, accuracy=accuracy)
    return Scores(
        precision=found / max(filled, 1),
        recall=found / max(wanted, 1),
        f1=2 * found / (filled + wanted),
        accuracy=accuracy,
    )


@dataclass(frozen=True, kw_only=True)
class Report(Scores):
    """What `Client.evaluate` returns: the scores, the mistakes, and thresholds for review.

    Printing it gives tables of all three. A notebook also draws precision against coverage.
    A field is *filled* unless it is null, absent or empty. All scores are from 0 to 1.

    Attributes:
        precision: Of the fields that the model filled, the share that is right.
        recall: Of the fields that the labels fill, the share that the model got right.
        f1: The harmonic mean of precision and recall.
        accuracy: Of all fields, the share that is right. One that is rightly empty counts.
        fields: The same four scores for each field, by its JSON pointer. A pointer has `*` for each
            index of a list, as in `/items/*/name`.
        mistakes: The wrong fields, worst first: those of failed rows, and then by falling
            probability. Each has its row's `index` and `prompt`, the `field`, the `expected` and
            `actual` values, the `probability`, and the `error` if the row failed.

    Example:
        report = await client.evaluate(held_out, schema=Invoice)
        print(report.f1, report.fields["/total"].recall)
        for mistake in report.mistakes[:5]:
            print(mistake.index, mistake.field, mistake.expected, mistake.actual)
    """

    fields: Mapping[str, Scores] = field(repr=False)
    mistakes: Sequence[Judgement] = field(repr=False)
    _field_curve: Sequence[Point] | None = field(repr=False)
    _row_curve: Sequence[Point] | None = field(repr=False)
    _rows: int = field(repr=False)
    _right_rows: int = field(repr=False)

    @classmethod
    def _from(
        cls,
        judgements: Sequence[Judgement],
        probabilities: Sequence[float | None],
        trained: Container[int],
        *,
        has_evidence: bool,
    ) -> Self:
        """`probabilities` has each row's `Result.probability`, or `None` for a row that failed.

        `trained` holds the rows that an adapter has learnt, on which no threshold is fitted.
        """
        by_field = defaultdict(list)
        for each in judgements:
            by_field[each.field].append(each)
        mistakes = [each for each in judgements if not each.is_right]
        mistakes.sort(key=lambda each: (each.error is None, -(each.probability or 0)))
        wrong_rows = {each.index for each in mistakes}

        def curve(verdicts: Iterable[Verdict]) -> list[Point] | None:
            if not has_evidence:
                return None
            return curve_of([each for each in verdicts if each.row not in trained])

        return cls(
            **vars(_scores_of(judgements)),
            fields={name: _scores_of(group) for name, group in by_field.items()},
            mistakes=mistakes,
            # A filled field with no probability is a default, which the model did not choose.
            _field_curve=curve(
                Verdict(each.index, each.probability or 0.0, each.is_right)
                for each in judgements
                if each.actual is not None
            ),
            _row_curve=curve(
                Verdict(row, probability or 0.0, row not in wrong_rows)
                for row, probability in enumerate(probabilities)
            ),
            _rows=len(probabilities),
            _right_rows=len(probabilities) - len(wrong_rows),
        )

    def threshold(
        self, precision: float, *, confidence: float = CONFIDENCE, rows: bool = False
    ) -> float:
        """Find the lowest probability at which answers meet a precision on new rows.

        Accept a filled field whose `Evidence.probability` is at least this, and review the others.
        The promise holds if the evaluated rows are a random sample of the new ones. Rows that the
        adapter was trained on are left out.

        Args:
            precision: The share of what is accepted that must be right: over 0, and up to 1.
            confidence: The chance that the threshold keeps that promise: between 0 and 1.
            rows: Accept whole rows instead, by `Result.probability`. A row is right only if all
                of its fields are, empty ones included.

        Returns:
            The probability, or `math.inf` if the rows are too few to show that precision, or the
            model is not right often enough. Then nothing is accepted.

        Raises:
            ConfigError: An argument is out of range, or the run had `evidence=False`.

        Example:
            sure_enough = report.threshold(precision=0.9, rows=True)
        """
        if not isinstance(precision, int | float) or not 0 < precision <= 1:
            raise ConfigError(f"`precision` must be over 0 and at most 1 (got {precision!r}).")
        if not isinstance(confidence, float) or not 0 < confidence < 1:
            raise ConfigError(f"`confidence` must be between 0 and 1 (got {confidence!r}).")
        if not isinstance(rows, bool):
            raise ConfigError(f"`rows` must be True or False (got {rows!r:.60}).")
        curve = self._row_curve if rows else self._field_curve
        if curve is None:
            raise ConfigError("A threshold needs probabilities, and this run had evidence=False.")
        point = loosest_safe(curve, precision, confidence)
        return point.threshold if point else math.inf

    def __str__(self) -> str:
        return "\n\n".join(map(table_text, self._tables()))

    def _repr_html_(self) -> str:
        tables = "".join(table_html(header, lines) for header, *lines in self._tables())
        curves = "".join(_curve_svg(curve, accepted) for accepted, curve in self._curves())
        return f"<div>{tables}{curves}</div>"

    def _curves(self) -> list[tuple[str, Sequence[Point]]]:
        curves = [("filled fields", self._field_curve), ("whole rows", self._row_curve)]
        return [(accepted, curve) for accepted, curve in curves if curve]

    def _more_rows_needed(self, curve: Sequence[Point], precision: float) -> int | None:
        """Estimate how many more rows would give a threshold, or `None` if no number would."""
        if growth := growth_needed(curve, precision, CONFIDENCE):
            return round(float(f"{math.ceil(self._rows * (growth - 1)):.2g}"))
        return None

    def _threshold_cells(self, curve: Sequence[Point], precision: float) -> list[str]:
        if point := loosest_safe(curve, precision, CONFIDENCE):
            return [repr(point.threshold), f"{point.coverage:.0%}"]
        if more := self._more_rows_needed(curve, precision):
            return [f"needs about {more:,} more rows", "0%"]
        return ["never", "0%"]

    def _tables(self) -> Iterator[_Table]:
        scores: _Table = [("Field", "Precision", "Recall", "F1", "Accuracy")]
        for name, each in [("all", self), *self.fields.items()]:
            if name:  # An answer that is one value has only the line for all.
                shares = (each.precision, each.recall, each.f1, each.accuracy)
                scores.append([_cell(name), *(f"{share:.2f}" for share in shares)])
        yield scores
        yield [
            ("Rows", "Wholly right", "Share"),
            (f"{self._rows:,}", f"{self._right_rows:,}", f"{self._right_rows / self._rows:.2f}"),
        ]
        for accepted, curve in self._curves():
            title = f"Precision of {accepted}, at {CONFIDENCE:.0%} confidence"
            yield [
                (title, "Accept from", "Coverage"),
                *(
                    [f"{goal:.0%}", *self._threshold_cells(curve, goal)]
                    for goal in PRECISIONS_SHOWN
                ),
            ]
        if self.mistakes:
            yield [
                ("Index", "Field", "Expected", "Answer", "Probability"),
                *map(mistake_cells, self.mistakes[:MISTAKES_SHOWN]),
            ]


def mistake_cells(mistake: Judgement) -> Sequence[str]:
    expected = json.dumps(mistake.expected, ensure_ascii=False)
    actual = json.dumps(mistake.actual, ensure_ascii=False)
    if mistake.error is not None:
        actual = f"{type(mistake.error).__name__}: {mistake.error}"
    probability = "" if mistake.probability is None else f"{mistake.probability:.2f}"
    return [str(mistake.index), _cell(mistake.field), _cell(expected), _cell(actual), probability]


def _cell(text: str) -> str:
    """Keep a cell short, and keep a model's text from moving a terminal's cursor."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 3] + "..."


def table_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _curve_svg(curve: Sequence[Point], accepted: str) -> str:
    """Draw precision against coverage."""
    points = [(point.coverage, point.precision) for point in curve]
    kept = [(0.0, points[0][1]), *points[:: len(points) // _MOST_POINTS + 1], points[-1]]
    line = " ".join(f"{x * _WIDTH:.1f},{(1 - y) * _HEIGHT:.1f}" for x, y in kept)
    grid = "".join(
        f'<path d="M{tick * _WIDTH} 0v{_HEIGHT}M0 {tick * _HEIGHT}h{_WIDTH}" '
        'stroke="currentColor" opacity=".15"/>'
        f'<text x="{tick * _WIDTH}" y="{_HEIGHT + 16}">{tick:.0%}</text>'
        f'<text x="-20" y="{(1 - tick) * _HEIGHT + 4}">{tick:.0%}</text>'
        for tick in _TICKS
    )
    return (
        f'<svg width="{_WIDTH + 80}" height="{_HEIGHT + 56}" role="img" font-size="12" '
        'fill="currentColor" text-anchor="middle" aria-label="Precision against coverage">'
        f'<g transform="translate(58 12)">{grid}'
        f'<polyline points="{line}" fill="none" stroke="#2a7de1" stroke-width="2"/>'
        f'<text x="{_WIDTH / 2}" y="{_HEIGHT + 36}">Coverage: {accepted} accepted</text>'
        f'<text transform="translate(-46 {_HEIGHT / 2}) rotate(-90)">Precision</text></g></svg>'
    )
