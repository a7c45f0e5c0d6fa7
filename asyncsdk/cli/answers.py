"""Finds a row's answer, and checks it against the schema."""

from collections.abc import Collection, Iterator
from typing import Any

from asyncsdk import ConfigError, InvalidOutputError
from asyncsdk.cli.answer_cells import AnswerColumn, BadCell, takes_null
from asyncsdk.cli.columns import cell_of, find_column, normalise
from asyncsdk.cli.notation import numbers_in
from asyncsdk.cli.tables import GridTable, Table, TableRow
from asyncsdk.schemas.answers import checked_answer
from asyncsdk.schemas.constraint import constraint_for

_ANSWER_COLUMNS = ("result", "label")


def answer_names(schema: object, label: str | None) -> list[str]:
    """The columns in which an answer may be."""
    shape = None if schema is None else constraint_for(schema).shape
    return [label] if label else [*(shape.properties if shape else ()), *_ANSWER_COLUMNS]


class AnswerReader:
    """Reads an answer from one column, or from a column for each field, as `batch` writes it."""

    def __init__(
        self, table: Table, schema: object, label: str | None, in_prompt: Collection[str]
    ) -> None:
        self._constraint = None if schema is None else constraint_for(schema)
        shape = self._constraint.shape if self._constraint else None
        labels = [text for text, _ in self._constraint.labels] if self._constraint else []
        self._fields = shape.properties if shape else {}
        self._columns: dict[str | None, AnswerColumn] = {}
        """The column of each field, or under `None`, that of the whole answer."""
        self._rivals: dict[str | None, list[str]] = {}
        """For each of those, the other columns in which a person may have typed its answer."""
        for field, column in _columns_of(table, self._fields, label).items():
            own = shape if field is None else self._fields[field]
            optional = field is not None and shape is not None and field not in shape.required
            self._columns[field] = AnswerColumn(table, column, own, labels, optional=optional)
            self._rivals[field] = [
                each
                for each in (table.columns if label is None else ())
                if each not in (column, *in_prompt)
                and normalise(each) == normalise(field or "label")
            ]

    def read(self, row: TableRow, prompt: str, *, true_quotes: bool) -> tuple[Any, list[str]]:
        """Return the answer, and a sentence for each of its cells that is bad."""
        members: dict[str | None, Any] = {}
        bad: dict[str | None, str] = {}
        for field, column in self._columns.items():
            try:
                members[field] = self._read_cell(row, field, prompt)
                if true_quotes and column.is_false_quote(members[field], prompt):
                    raise BadCell("is a quote, and the row's text does not have those words.")
            except BadCell as error:
                bad[field] = str(error)
        value = members.get(None) if None in self._columns else members
        if self._fields and isinstance(value, dict):
            # An empty field is null if it may be, and otherwise it is left to its default.
            value = {
                name: member
                for name, member in (dict.fromkeys(self._fields) | value).items()
                if member is not None or name not in self._fields or takes_null(self._fields[name])
            }
        is_partial = bool(bad)
        for field, why in self._misfits(value, prompt if true_quotes else None):
            if field in self._columns or not is_partial:
                bad.setdefault(field, f"does not fit the schema: {why}.")
        return value, [f"{self._subject(row, field)} {why}" for field, why in bad.items()]

    def is_blank(self, row: TableRow) -> bool:
        return all(cell_of(row, each.name) in (None, "") for each in self._columns.values())

    def _read_cell(self, row: TableRow, field: str | None, prompt: str) -> Any:
        column = self._columns[field]
        value = column.read(cell_of(row, column.name), prompt)
        for rival in self._rivals[field]:
            if row.get(rival) not in (None, "") and column.read(row[rival], prompt) != value:
                raise BadCell(
                    f"is the answer, but {rival!r} has {row[rival]!r:.60}. "
                    "Put the right answers in one column, and delete or rename the other."
                )
        return value

    def _misfits(self, value: Any, source: str | None) -> Iterator[tuple[str | None, str]]:
        """Yield each error of validation, after the field whose column it is in, if any."""
        try:
            checked_answer(self._constraint, value, source)
        except InvalidOutputError as invalid:
            for error in invalid.errors or [{"loc": (), "msg": str(invalid), "type": ""}]:
                path, why = list(error["loc"]), f"{error['msg']:.200}".rstrip(".")
                if error["type"] == "required" and not path:  # JSON Schema blames the object.
                    path = [name for name in self._fields if why.startswith(f"{name!r} ")]
                field = path.pop(0) if path and path[0] in self._columns else None
                yield field, f"{'.'.join(map(str, path))}: {why}" if path else why

    def _subject(self, row: TableRow, field: str | None) -> str:
        if field not in self._columns:
            return "the answer"
        name = self._columns[field].name
        cell = cell_of(row, name)
        if cell in (None, ""):
            return f"the empty cell in the column {name!r}"
        shown = cell if isinstance(cell, str) and numbers_in(cell) else f"{cell!r:.60}"
        return f"{shown} in the column {name!r}"


def _columns_of(table: Table, fields: Collection[str], label: str | None) -> dict[str | None, str]:
    present = set(map(normalise, table.columns))
    if fields and label is None:  # An object there is the answer, even beside a field's name.
        first_row = next(iter(table))
        objects = (name for name in _ANSWER_COLUMNS if isinstance(first_row.get(name), dict))
        label = next((name for name in objects if name not in fields), None)
    if label is not None:
        return {None: find_column(label, table.columns, table.name)}
    if any(normalise(name) in present for name in fields):
        # A JSON row may leave a field out, but a missing column is more likely a slip.
        wanted = (x for x in fields if isinstance(table, GridTable) or normalise(x) in present)
        return {name: _answer_column(name, table) for name in wanted}
    if name := next((each for each in _ANSWER_COLUMNS if each in present), None):
        return {None: _answer_column(name, table)}
    expected = ", ".join(fields) or " or ".join(_ANSWER_COLUMNS)
    raise ConfigError(
        f"{table.name} has no column for the answer ({expected:.200}). Name one with --label."
    )


def _answer_column(field: str, table: Table) -> str:
    """`batch` writes a field as `result_NAME` if its input has a column of that name."""
    renamed = f"result_{field}"
    return find_column(renamed if renamed in table.columns else field, table.columns, table.name)
