"""The columns of an output, and the cells that a result puts in them."""

import json
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

from pydantic_core import to_jsonable_python

from asyncsdk import Evidence, Result
from asyncsdk.cli.schemas import fixed_keys, holds_quotes, is_json
from asyncsdk.cli.tables import TableRow
from asyncsdk.types.paths import pointer_of

CLOSED_EARLY = "ClosedEarly"
ERROR_COLUMN = re.compile("(result_)*error")


class ReviewColumns(NamedTuple):
    """The names of the columns, after `error`, that an output has for its review."""

    review: str = "review"
    """The least sure field of a row that needs reading. A person may type `ok` here."""
    reviewed: str = "reviewed"
    """`ok` or `corrected`, once a run has seen that the row was checked."""
    stamp: str = "review_stamp"

    @classmethod
    def beside(cls, taken: Sequence[str]) -> Self:
        """Choose names that no other column has."""
        names = cls()
        while not set(names).isdisjoint(taken):
            names = names._renamed()
        return names

    @classmethod
    def within(cls, columns: Sequence[str]) -> Self | None:
        """Find them in a table. If an output was the input of another, they are the last job's."""
        names, found = cls(), None
        after_error = {name for before, name in pairwise(columns) if ERROR_COLUMN.fullmatch(before)}
        while not set(names).isdisjoint(columns):
            # A person may have deleted the stamps, or added `review` to an output that had none.
            if names.stamp in columns or names.review in after_error:
                found = names
            names = names._renamed()
        return found

    def _renamed(self) -> Self:
        return type(self)(*(f"result_{name}" for name in self))


class OutputColumns:
    """The input's columns, then one for each field of the result or for all of it, then `error`.

    With `evidence`, each field is followed by its probability and, if it holds quotes, its span.
    """

    def __init__(
        self, schema: object, input_columns: Sequence[str], *, evidence: bool | None = None
    ) -> None:
        self.is_json = is_json(schema)
        self.fields = fixed_keys(schema)
        self.inputs = input_columns
        self.names = list(input_columns)
        # Each of these maps a column to its field, or to `None` for the whole result.
        self._values: dict[str, str | None] = {}
        self._probabilities: dict[str, str | None] = {}
        self._spans: dict[str, str | None] = {}
        fields: Sequence[str | None] = self.fields or [None]
        for field in fields:
            name = "result" if field is None else field
            self._values[self._add(name)] = field
            if evidence:
                self._probabilities[self._add(f"{name}_probability")] = field
            if evidence and holds_quotes(schema, field):
                self._spans[self._add(f"{name}_span")] = field
        self.answers = list(self._values)
        self.error = self._add("error")
        self.review = ReviewColumns.beside(self.names)

    def output_row(
        self, row: TableRow, result: Result[Any] | None, error: Exception | None
    ) -> TableRow:
        cells: TableRow = dict.fromkeys(self.names[len(self.inputs) :])
        if error is not None:
            cells[self.error] = f"{type(error).__name__}: {error}"
        if result is not None:
            cells |= self.answer_cells(json_value(result))
            for name, field in self._probabilities.items():
                cells[name] = _probability_cell(field, result)
            for name, field in self._spans.items():
                cells[name] = _span_cell(field, result)
            if result.closed_early:
                cells[self.error] = f"{CLOSED_EARLY}: the answer was ended to fit in max_tokens."
        return row | cells

    def answer_cells(self, value: Any) -> TableRow:
        if not self.fields:
            return dict.fromkeys(self.answers, value)
        return {name: (value or {}).get(field) for name, field in self._values.items()}

    def least_sure(self, result: Result[Any]) -> str:
        """Return the column of the field that lowers the result's probability most."""

        def probability(name: str) -> float:
            leaves = _evidence_under(self._values[name], result).values()
            return math.prod(each.probability for each in leaves)

        return min(self.answers, key=probability)

    def _add(self, name: str) -> str:
        while name in self.names:  # An input's cell is never overwritten.
            name = f"result_{name}"
        self.names.append(name)
        return name


def json_value(result: Result[Any]) -> Any:
    """A result's value as plain data, with the keys that the model wrote."""
    try:
        return to_jsonable_python(result.value, by_alias=True)
    except ValueError:  # Pydantic refuses some valid JSON, such as very deep nesting.
        return json.loads(result.text)


def _probability_cell(field: str | None, result: Result[Any]) -> float | None:
    """A field that holds a list or an object is as sure as its least sure leaf."""
    return min((each.probability for each in _evidence_under(field, result).values()), default=None)


def _span_cell(field: str | None, result: Result[Any]) -> object:
    """Return a quote's span or, for a list or an object, each span under its pointer."""
    evidence = _evidence_under(field, result).items()
    spans = {pointer: list(each.span) for pointer, each in evidence if each.span}
    return spans.get("") or spans or None


def _evidence_under(field: str | None, result: Result[Any]) -> dict[str, Evidence]:
    start = "" if field is None else pointer_of((field,))
    return {
        pointer.removeprefix(start): evidence
        for pointer, evidence in result.evidence.items()
        if f"{pointer}/".startswith(f"{start}/")
    }
