"""Reads a table of labelled rows as `(prompt, value)` pairs, for `eval` and `--examples`."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from asyncsdk import ConfigError, Examples, Options
from asyncsdk.cli.columns import cell_of, find_column, normalise
from asyncsdk.cli.flags import InputFlags, flag
from asyncsdk.cli.output import CLOSED_EARLY
from asyncsdk.cli.tables import GridTable, Table, TableRow, open_table
from asyncsdk.cli.templates import RowPrompt, Templates
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.json import Shape, branches_of

_ANSWER_COLUMNS = ("result", "label")
_NEAREST = 4
_FAILURE = re.compile(rf"(\w+Error|{CLOSED_EARLY}): ")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_WITH_DECIMAL_POINT = re.compile(r"-?[0-9]+\.[0-9]+")


@dataclass(frozen=True)
class LabelFlags:
    """Labelled rows to show as examples, and where a labelled row has its answer."""

    examples: Annotated[
        list[Path] | None,
        flag("Labelled rows. Each prompt is shown the nearest. Repeatable.", "FILE"),
    ] = None
    nearest: Annotated[
        int | None, flag(f"How many examples to show. Default: {_NEAREST}.", "N", min=1)
    ] = None
    label: Annotated[
        str | None,
        flag("The column with a labelled row's answer. Default: one for each field.", "COLUMN"),
    ] = None


def with_examples(
    options: Options, flags: LabelFlags, templates: Templates, schema: object
) -> Options:
    if not flags.examples:
        if flags.nearest is not None:
            raise ConfigError("--nearest needs --examples.")
        return options
    if options.get("raw") or "examples" in options:
        raise ConfigError("--examples cannot go with --raw, or with `examples` in --option.")
    files = (
        read_pairs(path, InputFlags(), templates, schema, flags.label) for path in flags.examples
    )
    return {**options, "examples": Examples(chain(*files), flags.nearest or _NEAREST)}


class Labelled(NamedTuple):
    """A labelled row, and where it is in its table."""

    prompt: RowPrompt
    value: Any
    row: TableRow
    line: int
    place: str
    """The file and the row, for a message."""


def read_pairs(
    path: Path, layout: InputFlags, templates: Templates, schema: object, label: str | None
) -> list[tuple[RowPrompt, Any]]:
    with open_table(path, templates.column_names, **vars(layout)) as table:
        if not table.size:
            raise ConfigError(f"{table.name} has no rows.")
        return [
            (each.prompt, each.value) for each in labelled_rows(table, templates, schema, label)
        ]


def labelled_rows(
    table: Table,
    templates: Templates,
    schema: object,
    label: str | None = None,
    *,
    only: Callable[[int, TableRow], bool] | None = None,
    refuse_failed: bool = True,
) -> list[Labelled]:
    """Make each row's prompt with the template, and read its answer from the other columns.

    `only` is given each line and row, and picks those to read. With `refuse_failed`, a row that
    still holds an error from `batch` is bad.
    """
    if templates.reads_other_rows:
        raise ConfigError(
            "A labelled row stands alone, so the prompt cannot use `previous` or `next`."
        )
    rows = [(line, row) for line, row in table.with_lines() if only is None or only(line, row)]
    if not rows:
        return []
    templates = copy(templates)  # The caller's stay bound to the caller's table.
    templates.bind(table, ())
    reader = _AnswerReader(table, schema, label, templates.columns)
    found = []
    for line, row in rows:
        if refuse_failed and _FAILURE.match(str(row.get("result_error", row.get("error")))):
            problem = "`batch` failed on it. Label it and clear its error, or delete it."
            raise table.error_at(line, problem)
        try:
            prompt = templates.prompt(row, None, "")
        except Exception as error:
            raise table.error_at(line, f"the prompt template fails: {error}") from error
        try:
            found.append(Labelled(prompt, reader.answer(row), row, line, table.place(line)))
        except _Unclear as error:
            raise table.error_at(line, str(error)) from None
    return found


class _Unclear(Exception):
    """A row's answer can be read in more than one way."""


class _AnswerReader:
    """Finds a row's answer: in one column, or in a column for each field, as `batch` writes it."""

    def __init__(
        self, table: Table, schema: object, label: str | None, in_prompt: Collection[str]
    ) -> None:
        self._table = table
        constraint = None if schema is None else constraint_for(schema)
        self._shape = constraint.shape if constraint else None
        self._labels = [text for text, _ in constraint.labels] if constraint else []
        self._is_text = isinstance(table, GridTable)
        self._fields = self._shape.properties if self._shape else {}
        present = set(map(normalise, table.columns))
        self._whole: str | None = None
        self._columns: dict[str, str] = {}
        first_row = next(iter(table))
        if self._fields:  # An object there is the answer, even beside a key named like a field.
            objects = (name for name in _ANSWER_COLUMNS if isinstance(first_row.get(name), dict))
            label = label or next((name for name in objects if name not in self._fields), None)
        if label is None and any(normalise(name) in present for name in self._fields):
            # A JSON row may leave a field out, but a missing CSV column is more likely a slip.
            wanted = [name for name in self._fields if self._is_text or normalise(name) in present]
            self._columns = {name: _answer_column(name, table) for name in wanted}
        elif name := label or next((each for each in _ANSWER_COLUMNS if each in present), None):
            self._whole = (
                find_column(name, table.columns, table.name)
                if label
                else _answer_column(name, table)
            )
        else:
            expected = ", ".join(self._fields) or " or ".join(_ANSWER_COLUMNS)
            problem = f"{table.name} has no column for the answer ({expected:.200})."
            raise ConfigError(f"{problem} Name one with --label.")
        spare = [column for column in table.columns if column not in in_prompt]
        names = {column: name for name, column in self._columns.items()}
        if self._whole is not None and label is None:
            names = {self._whole: "label"}
        self._rivals = {
            column: [
                each for each in spare if each != column and normalise(each) == normalise(name)
            ]
            for column, name in names.items()
        }
        """For each column that is read, the others in which a person may have typed its answer."""
        self._with_points = {
            column
            for row in (table if self._is_text else ())
            for column, cell in row.items()
            if _WITH_DECIMAL_POINT.fullmatch(cell) and not _THOUSANDS_OR_DECIMALS.fullmatch(cell)
        }
        """The columns in which some cell shows that a point is the decimal mark."""

    def answer(self, row: TableRow) -> Any:
        if self._whole is not None:
            value = self._read(row, self._whole, self._shape)
        else:
            required = self._shape.required if self._shape else ()
            value = {}
            for name, column in self._columns.items():
                member = self._read(row, column, self._fields[name])
                if row.get(column) != "" or name in required or not self._is_text:
                    value[name] = member
        if self._shape is None or not self._fields or not isinstance(value, dict):
            return value
        # An empty field is null if it may be, and otherwise it is left to its default.
        return {
            name: member
            for name, member in (dict.fromkeys(self._fields) | value).items()
            if member is not None or name not in self._fields or _takes(self._fields[name], "null")
        }

    def _read(self, row: TableRow, column: str, shape: Shape | None) -> Any:
        cell = cell_of(row, column)
        if self._is_text and shape and _may_be_thousands(cell.strip(), shape):
            self._check_decimal_point(column, cell.strip())
        value = self._value(cell, shape)
        for rival in self._rivals.get(column, ()):
            if row.get(rival) not in (None, "") and self._value(row[rival], shape) != value:
                raise _Unclear(
                    f"{column!r} has {cell!r:.60}, but {rival!r} has {row[rival]!r:.60}. "
                    "Put the right answers in one column, and delete or rename the other."
                )
        return value

    def _check_decimal_point(self, column: str, text: str) -> None:
        """Semicolons are for countries with a decimal comma, where a point groups thousands."""
        if getattr(self._table, "delimiter", None) == ";" and column not in self._with_points:
            whole = text.replace(".", "")
            doubt = f"{text} in the column {column!r} could be {whole} or {float(text)}."
            raise _Unclear(f"{doubt} Write {whole}, or {text}0.")

    def _value(self, cell: Any, shape: Shape | None) -> Any:
        """Read a spreadsheet's cell, which is always text, as the kind that the schema wants."""
        if not self._is_text:
            return cell
        text = cell.strip()
        if shape is None:
            return _listed(text, self._labels)
        members = [member for branch in branches_of(shape) for member in branch.values]
        if not text and (_takes(shape, "null") or not _takes(shape, "string")):
            return None
        if (listed := _listed(text, members)) in members or _takes(shape, "string"):
            return listed
        with suppress(ValueError, RecursionError):  # Spreadsheets write TRUE and FALSE.
            return json.loads(text.lower() if text.isalpha() else text)
        return text


def _answer_column(field: str, table: Table) -> str:
    """`batch` writes a field as `result_NAME` if its input has a column of that name."""
    renamed = f"result_{field}"
    return find_column(renamed if renamed in table.columns else field, table.columns, table.name)


def _may_be_thousands(text: str, shape: Shape) -> bool:
    # A `Decimal` is a string with a pattern.
    is_numeric = any(x.kind in ("number", "integer") or x.patterns for x in branches_of(shape))
    return is_numeric and bool(_THOUSANDS_OR_DECIMALS.fullmatch(text))


def _takes(shape: Shape, kind: str) -> bool:
    return any(
        branch.kind == kind or (kind == "null" and (branch.kind == "any" or None in branch.values))
        for branch in branches_of(shape)
    )


def _listed(text: str, members: Sequence[Any]) -> Any:
    """Return the one member that the text spells in any letter case, or else the text."""
    alike = [
        each for each in members if isinstance(each, str) and each.casefold() == text.casefold()
    ]
    return alike[0] if len(alike) == 1 else text
