"""`Report`: how right a model's answers were, and how far their probabilities can be trusted."""

import json
import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from asyncsdk.errors import ConfigError
from asyncsdk.tasks.curve import curve_svg
from asyncsdk.tasks.thresholds import Point, Verdict, curve_of, growth_needed, loosest_safe
from asyncsdk.types import PromptInput
from asyncsdk.types.html import table_html

MISTAKES_SHOWN = 10
_CELL_CHARACTERS = 60
_THRESHOLD_COLUMNS = ("Accept from", "Coverage")
CONFIDENCE = 0.9
PRECISIONS_SHOWN = (0.8, 0.9, 0.95, 0.99)

_Table = tuple[Sequence[str], list[Sequence[str]]]


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """One field of one row, beside its label. `Report.mistakes` holds those that are not right.

    Attributes:
        index: The row's position, from 0.
        prompt: The row's prompt.
        field: The JSON pointer, with `*` for each index of a list.
        expected: The label's value, or `None` if it is empty.
        actual: The answer's value, or `None` if it is empty.
        probability: That of the answer's value, if it has one.
        error: Why the whole row failed, if it did.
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
    """Shares from 0 to 1. A field is *filled* unless it is null, absent or empty.

    Attributes:
        precision: Of the fields that the model filled, those that are right.
        recall: Of the fields that the labels fill, those that the model got right.
        f1: The harmonic mean of those two.
        accuracy: Of all fields, those that are right. One that is rightly empty counts.
    """

    precision: float
    recall: float
    f1: float
    accuracy: float

    @staticmethod
    def of(judgements: Sequence[Judgement]) -> "Scores":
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
    """What `Client.evaluate` returns. Print it, or show it in a notebook.

    Attributes:
        precision: As in `Scores`, over all fields. So are `recall`, `f1` and `accuracy`.
        fields: The same four for each field, under keys such as `/items/*/name`.
        mistakes: The wrong fields, worst first: failed rows, then by falling probability.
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
        results: Sequence[float | None],
        trained: Container[int],
        *,
        has_evidence: bool,
    ) -> Self:
        """`results` has each row's `Result.probability`, or `None` for a row that failed.

        `trained` holds the rows that an adapter has learnt, on which no threshold is fitted.
        """
        by_field = defaultdict(list)
        for each in judgements:
            by_field[each.field].append(each)
        mistakes = [each for each in judgements if not each.is_right]
        mistakes.sort(key=lambda each: (each.error is None, -(each.probability or 0)))
        # A filled field with no probability is a default, which the model did not choose.
        filled = [
            Verdict(each.index, each.probability or 0.0, each.is_right)
            for each in judgements
            if each.actual is not None and each.index not in trained
        ]
        wrong = {each.index for each in mistakes}
        rows = [Verdict(at, each or 0.0, at not in wrong) for at, each in enumerate(results)]
        return cls(
            **vars(Scores.of(judgements)),
            fields={name: Scores.of(group) for name, group in by_field.items()},
            mistakes=mistakes,
            _field_curve=curve_of(filled) if has_evidence else None,
            _row_curve=curve_of([x for x in rows if x.row not in trained])
            if has_evidence
            else None,
            _rows=len(rows),
            _right_rows=len(rows) - len(wrong),
        )

    def threshold(
        self, precision: float, *, confidence: float = CONFIDENCE, rows: bool = False
    ) -> float:
        """Return the least probability at which answers meet a precision on new rows.

        Accept a filled field whose `Evidence.probability` is at least this, and review the others.
        It is infinity if the rows are too few to show that, or the model is not right often enough.

        Args:
            precision: The share of what is accepted that must be right: over 0, and up to 1.
            confidence: The chance that the threshold keeps that promise: between 0 and 1.
            rows: Accept whole rows instead, by `Result.probability`. A row is right only if all
                of its fields are, empty ones included.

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
        return "\n\n".join(as_text([header, *rows]) for header, rows in self._tables())

    def _repr_html_(self) -> str:
        tables = "".join(table_html(header, rows) for header, rows in self._tables())
        curves = "".join(
            curve_svg([(point.coverage, point.precision) for point in curve], accepted)
            for accepted, curve in self._curves()
        )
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

    def _tables(self) -> list[_Table]:
        scores: list[Sequence[str]] = [
            [_cell(name), *(f"{x:.2f}" for x in (of.precision, of.recall, of.f1, of.accuracy))]
            for name, of in [("all", self), *self.fields.items()]
            if name
        ]
        share = self._right_rows / self._rows
        thresholds: list[_Table] = [
            (
                (f"Precision of {accepted}, at {CONFIDENCE:.0%} confidence", *_THRESHOLD_COLUMNS),
                [[f"{goal:.0%}", *self._threshold_cells(curve, goal)] for goal in PRECISIONS_SHOWN],
            )
            for accepted, curve in self._curves()
        ]
        mistakes = [mistake_cells(each) for each in self.mistakes[:MISTAKES_SHOWN]]
        tables: list[_Table] = [
            (("Field", "Precision", "Recall", "F1", "Accuracy"), scores),
            (
                ("Rows", "Wholly right", "Share"),
                [[f"{self._rows:,}", f"{self._right_rows:,}", f"{share:.2f}"]],
            ),
            *thresholds,
            (("Index", "Field", "Expected", "Answer", "Probability"), mistakes),
        ]
        return [(header, rows) for header, rows in tables if rows]


def mistake_cells(mistake: Judgement) -> Sequence[str]:
    expected, actual = (
        json.dumps(x, ensure_ascii=False) for x in (mistake.expected, mistake.actual)
    )
    if mistake.error is not None:
        actual = f"{type(mistake.error).__name__}: {mistake.error}"
    probability = "" if mistake.probability is None else f"{mistake.probability:.2f}"
    return [str(mistake.index), _cell(mistake.field), _cell(expected), _cell(actual), probability]


def _cell(text: str) -> str:
    """Keep a cell short, and keep a model's text from moving a terminal's cursor."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 3] + "..."


def as_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
