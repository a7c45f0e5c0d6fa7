"""Reads a table of labelled rows as `(prompt, value)` pairs, for `eval` and `--examples`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from asyncsdk import ConfigError, Examples, Options
from asyncsdk.cli.columns import find_column, normalise
from asyncsdk.cli.flags import InputFlags, flag
from asyncsdk.cli.output import without_formula_guard
from asyncsdk.cli.tables import DelimitedTable, Table, TableRow, open_table
from asyncsdk.cli.templates import RowPrompt, Templates
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.json import Shape, branches_of

_ANSWER_COLUMNS = ("result", "label")
_NEAREST = 4
_FAILURE = re.compile(r"\w+Error: ")


@dataclass(frozen=True)
class LabelFlags:
    """Labelled rows to show as examples, and where a labelled row has its answer."""

    examples: Annotated[
        Path | None, flag("Labelled rows. Each prompt is shown the nearest.", "FILE")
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
    if flags.examples is None:
        if flags.nearest is not None:
            raise ConfigError("--nearest needs --examples.")
        return options
    if options.get("raw") or "examples" in options:
        raise ConfigError("--examples cannot go with --raw, or with `examples` in --option.")
    pairs = read_pairs(flags.examples, InputFlags(), templates, schema, flags.label)
    return {**options, "examples": Examples(pairs, flags.nearest or _NEAREST)}


def read_pairs(
    path: Path, layout: InputFlags, templates: Templates, schema: object, label: str | None
) -> list[tuple[RowPrompt, Any]]:
    """Make each row's prompt with the template, and read its answer from the other columns."""
    if templates.reads_other_rows:
        raise ConfigError(
            "A labelled row stands alone, so the prompt cannot use `previous` or `next`."
        )
    with open_table(path, templates.column_names, **vars(layout)) as table:
        if not table.size:
            raise ConfigError(f"{table.name} has no rows.")
        templates.bind(table, ())
        reader = _AnswerReader(table, schema, label)
        pairs = []
        for number, row in enumerate(table, 1):
            if _FAILURE.match(str(row.get("result_error", row.get("error")))):
                problem = "`batch` failed on it. Label it and clear its error, or delete it"
                raise ConfigError(f"{table.name}, row {number}: {problem}.")
            try:
                pairs.append((templates.prompt(row, None, ""), reader.answer(row)))
            except Exception as error:
                message = f"{table.name}, row {number}: the prompt template fails: {error}"
                raise ConfigError(message) from error
    return pairs


class _AnswerReader:
    """Finds a row's answer: in one column, or in a column for each field, as `batch` writes it."""

    def __init__(self, table: Table, schema: object, label: str | None) -> None:
        constraint = None if schema is None else constraint_for(schema)
        self._shape = constraint.shape if constraint else None
        self._labels = [text for text, _ in constraint.labels] if constraint else []
        self._is_text = isinstance(table, DelimitedTable)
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

    def answer(self, row: TableRow) -> Any:
        if self._whole is not None:
            value = self._value(row.get(self._whole), self._shape)
        else:
            cells = {name: row.get(column) for name, column in self._columns.items()}
            required = self._shape.required if self._shape else ()
            value = {
                name: self._value(cell, self._fields[name])
                for name, cell in cells.items()
                if cell != "" or name in required or not self._is_text
            }
        if self._shape is None or not self._fields or not isinstance(value, dict):
            return value
        # An empty field is null if it may be, and otherwise it is left to its default.
        return {
            name: member
            for name, member in (dict.fromkeys(self._fields) | value).items()
            if member is not None or name not in self._fields or _takes(self._fields[name], "null")
        }

    def _value(self, cell: Any, shape: Shape | None) -> Any:
        """Read a spreadsheet's cell, which is always text, as the kind that the schema wants."""
        if not self._is_text:
            return cell
        text = without_formula_guard(cell.strip())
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
