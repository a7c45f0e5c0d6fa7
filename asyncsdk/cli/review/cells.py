"""Reads the cells of a column of answers as the values that a schema wants."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables import Table, cell_of
from asyncsdk.cli.tables.notation import MISSING, POINT, dates_in, narrow, numbers_in
from asyncsdk.cli.tables.workbooks import FORMULA_ERROR, TypedCell
from asyncsdk.schemas.json import Fitting, Shape, branches_of, child_of
from asyncsdk.schemas.regex import pattern_occurs
from asyncsdk.schemas.source import Source, single_spaced

_Reading = TypeVar("_Reading")

_DATE_FORMATS = ("date", "date-time", "iso-date-time")
_NOT_APPLICABLE = ("n/a", "n.a.")  # Free text may well be `NA`, `None` or `-`.
_BOOLEANS = {
    **dict.fromkeys("true yes y 1 wahr vrai verdadero verdadeiro vero waar истина".split(), True),
    **dict.fromkeys("false no n 0 falsch faux falso onwaar ложь".split(), False),
}
_source = lru_cache(maxsize=1)(Source)  # The cells of a row share a prompt.


class BadCell(Exception):
    """Its message follows the cell and its column, as in `5% in the column 'rate' could be`."""


class AnswerColumn:
    """One column, whose clear cells show how the others write numbers and dates."""

    def __init__(
        self, table: Table, name: str, shape: Shape | None, labels: Sequence[str], *, optional: bool
    ) -> None:
        self.name = name
        self._table, self._shape, self._optional = table, shape, optional
        branches = branches_of(shape) if shape else []
        self._allowed = [*labels, *(member for branch in branches for member in branch.values)]
        self._date_format = next((x.format for x in branches if x.format in _DATE_FORMATS), None)
        self._is_decimal = any(map(_is_decimal, branches))
        self._kinds = {branch.kind for branch in branches}
        self._kinds |= {"number" for each in self._allowed if type(each) in (int, float)}
        self._kinds |= {"boolean" for each in self._allowed if type(each) is bool}
        strings = [branch for branch in branches if branch.kind == "string"]
        self._is_quote = bool(strings) and all(branch.quoted for branch in strings)
        self._is_numeric = self._is_decimal or bool(self._kinds & {"number", "integer"})
        self._is_free_text = (
            not (shape or labels)
            or "any" in self._kinds
            or any(not (branch.quoted or branch.patterns) for branch in strings)
        )
        self._keeps_strings = table.is_json and (self._is_free_text or not shape)
        """A string in JSON is exact, unless the field wants something else."""
        self._has_noticed = False

    def read(self, cell: Any, prompt: str) -> Any:
        """Return a cell's value, which is `None` if there is none. Raises `BadCell`."""
        if isinstance(cell, str) and not self._keeps_strings:
            text = cell if isinstance(cell, TypedCell) else cell.strip()
            cell = self._value_of(text, prompt)
        elif isinstance(cell, float) and math.isnan(cell):  # How pandas writes an empty cell.
            cell = None
        return _respelled(self._shape, cell, prompt)

    def is_false_quote(self, value: object, prompt: str) -> bool:
        if not self._is_quote or not isinstance(value, str) or value in self._allowed:
            return False
        return not _source(prompt).holds(single_spaced(value))

    def _value_of(self, text: str, prompt: str) -> Any:
        names = [each for each in self._allowed if isinstance(each, str)]
        alike = [name for name in names if narrow(name).casefold() == narrow(text).casefold()]
        if text in alike:
            return str(text)
        if len(alike) == 1:
            return alike[0]
        if FORMULA_ERROR.fullmatch(text) and text not in prompt:
            raise BadCell("is a formula with no result. Type the answer, or empty the cell.")
        if self._shape is None:
            return str(text)
        if self._is_missing(text, prompt):
            return None
        if self._is_free_text and "string" in self._kinds:
            return str(text)
        may_be_boolean = "boolean" in self._kinds and not (self._is_numeric and text.isdigit())
        if may_be_boolean and text.casefold() in _BOOLEANS:
            return _BOOLEANS[text.casefold()]
        if self._date_format and (moment := self._date(text)):
            return moment
        if self._is_numeric and not self._is_quote and (number := self._number(text)) is not None:
            return f"{number:f}" if self._is_decimal else _plain(number, self._kinds)
        if text.casefold().lstrip("+-") in ("nan", "inf", "infinity") and self._is_numeric:
            raise BadCell("is not a finite number.")  # Pydantic would read it as a float.
        if "string" not in self._kinds:
            with suppress(ValueError, RecursionError):
                return json.loads(text.lower() if text.isalpha() else text)
        return str(text)

    def _is_missing(self, text: str, prompt: str) -> bool:
        assert self._shape is not None
        may_be_missing = self._optional or takes_null(self._shape)
        if not text:
            return may_be_missing or "string" not in self._kinds
        if not may_be_missing or text.casefold() not in MISSING:
            return False
        if self._is_free_text or self._is_quote:
            is_marker = self._is_quote or text.casefold() in _NOT_APPLICABLE
            return is_marker and _spelling_in(prompt, text) is None
        patterns = (x.patterns for x in branches_of(self._shape) if x.patterns)
        return not any(_matches(each, text) for each in patterns)

    def _number(self, text: str) -> Decimal | None:
        if isinstance(text, TypedCell):
            return Decimal(text) if type(text.value) in (int, float) else None
        if text.endswith("%") and numbers_in(text[:-1]):
            raise BadCell("is a percentage. Write the number that is meant, as 15 or as 0.15.")
        readings = _narrowed(numbers_in(text), lambda: self._number_notations)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), None)
        small, large = sorted(readings.values(), key=abs)
        if self._kinds & {"number", "integer"} == {"integer"} and small != int(small):
            return large
        doubt = f"could be {large} or {float(small)}"
        # Where the decimal mark is a comma, spreadsheets put semicolons between cells.
        has_points = self._table.is_json or self._table.delimiter not in (";", None)
        if not has_points or self._number_notations or readings[POINT] != small:
            raise BadCell(f"{doubt}. Write {large}, or {small}0.")
        if not self._has_noticed:
            self._has_noticed = True
            print_notice(
                f"{self._table.name}: {text} in the column {self.name!r} {doubt}. The column is "
                f"read with {POINT}. If that is wrong, write {large}."
            )
        return small

    def _date(self, text: str) -> str | None:
        readings = _narrowed(dates_in(text), lambda: self._date_notations)
        written = sorted({self._iso(moment) for moment in readings.values()})
        if len(written) > 1:
            raise BadCell(
                f"could be {' or '.join(written)}, and the column's other dates do not settle it. "
                "Write it in one of those forms."
            )
        if not written and numbers_in(text):  # Pydantic would take it for seconds since 1970.
            raise BadCell("is a number, and not a date. Write a date as 2026-03-13.")
        return written[0] if written else None

    def _iso(self, moment: datetime) -> str:
        is_day = self._date_format == "date" and moment.time() == time()
        return (moment.date() if is_day else moment).isoformat()

    @cached_property
    def _number_notations(self) -> set[str]:
        return self._notations_shown(numbers_in)

    @cached_property
    def _date_notations(self) -> set[str]:
        return self._notations_shown(dates_in)

    def _notations_shown(self, read: Callable[[str], Mapping[str, object]]) -> set[str]:
        """The notations of the cells that fit only one. A workbook's typed cells show none."""
        cells = (cell_of(row, self.name) for row in self._table)
        readings = map(read, {cell.strip() for cell in cells if type(cell) is str})
        return {notation for each in readings if len(each) == 1 for notation in each}


def takes_null(shape: Shape) -> bool:
    return any(x.kind in ("null", "any") or None in x.values for x in branches_of(shape))


def _narrowed(readings: dict[str, _Reading], shown: Callable[[], set[str]]) -> dict[str, _Reading]:
    """Of readings that differ, keep those in a notation that the column shows, if it shows any."""
    if len(set(readings.values())) > 1 and shown():
        return {notation: readings[notation] for notation in shown()}
    return readings


def _plain(number: Decimal, kinds: set[str]) -> int | float:
    if number == int(number) and ("number" not in kinds or "." not in f"{number:f}"):
        return int(number)
    return float(number)


def _matches(patterns: Iterable[tuple[str, str]], text: str) -> bool:
    return all(pattern_occurs(pattern, text) for _, pattern in patterns)


def _is_decimal(shape: Shape) -> bool:
    """A `Decimal` is a string whose pattern takes a number, but unlike a code, not `00`."""
    takes = [_matches(shape.patterns, text) for text in ("0", "00", "a")]
    return takes == [True, False, False]


def _respelled(shape: Shape | None, value: Any, prompt: str) -> Any:
    """Give each quote in a value the spelling that it has in the prompt."""
    if shape is None or not isinstance(value, str | list | dict):
        return value
    own = Fitting().branch(shape, value)
    if isinstance(value, list):
        return [_respelled(child_of(own, at), each, prompt) for at, each in enumerate(value)]
    if isinstance(value, dict):
        return {key: _respelled(child_of(own, key), each, prompt) for key, each in value.items()}
    is_member = any(value in branch.values for branch in branches_of(shape))
    if own.quoted and not is_member:
        return _spelling_in(prompt, value) or value
    return value


def _spelling_in(prompt: str, quote: str) -> str | None:
    """Find a quote in any letter case, and with the straight or curly marks of autocorrection."""
    source, quote = _source(prompt), single_spaced(quote)
    if source.holds(quote):
        return quote
    if len(quote) > len(prompt):
        return None
    pattern = re.sub('["“”]', '["“”]', re.sub("['‘’]", "['‘’]", re.escape(quote)))
    found = re.findall(f"(?=({pattern}))", single_spaced(prompt), re.IGNORECASE)
    return next(filter(source.holds, dict.fromkeys(found)), None)
