"""Reads tables of labelled rows as prompts and answers, for `eval`, `tune` and `--examples`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asyncsdk import ConfigError, Examples, InvalidOutputError, Options
from asyncsdk.cli.flags import DEFAULT_NEAREST, InputFlags, LabelFlags
from asyncsdk.cli.outputs.columns import CLOSED_EARLY
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.review.cells import AnswerColumn, BadCell, takes_null
from asyncsdk.cli.review.stamps import checked_lines
from asyncsdk.cli.schemas import constraint_of, shape_of
from asyncsdk.cli.tables import (
    BadRows,
    Table,
    TableRow,
    cell_of,
    find_column,
    normalise,
    open_table,
)
from asyncsdk.cli.tables.notation import numbers_in
from asyncsdk.cli.templates import RowPrompt, Templates
from asyncsdk.schemas.answers import checked_answer

RowPair = tuple[RowPrompt, Any]

_ANSWER_COLUMNS = ("result", "label")
_FAILURE = re.compile(rf"(\w+Error|{CLOSED_EARLY}): ")


class Label(NamedTuple):
    """A row's prompt and right answer, and where the row is."""

    prompt: RowPrompt
    value: Any
    line: int
    place: str
    """The file and the line, for a message."""


class LabelFile(NamedTuple):
    """A table of labelled rows, and how to read it."""

    path: Path
    layout: InputFlags = InputFlags()
    true_quotes: bool = True
    """Whether a quote that its prompt does not have is an error."""


class Labels(NamedTuple):
    """The labels of one file."""

    rows: list[Label]
    is_whole: bool
    """Whether every row is one. If not, a review has picked them, and they are no fair sample."""


def read_labels(
    files: Sequence[LabelFile], templates: Templates, schema: object, column: str | None
) -> list[Labels]:
    """Read each file. `column` is --label. One `BadRows` names the bad cells of all the files."""
    if files and templates.reads_other_rows:
        raise ConfigError(
            "A labelled row stands alone, so the prompt cannot use `previous` or `next`."
        )
    found, problems = [], []
    for file in files:
        try:
            found.append(_read_file(file, templates, schema, column))
        except BadRows as error:
            problems += error.problems
    if problems:
        raise BadRows(problems)
    return found


def pairs_of(labels: Iterable[Label]) -> list[RowPair]:
    return [(label.prompt, label.value) for label in labels]


def example_files(flags: LabelFlags, options: Options) -> list[LabelFile]:
    if flags.nearest is not None and not flags.examples:
        raise ConfigError("--nearest needs --examples.")
    if flags.examples and (options.get("raw") or "examples" in options):
        raise ConfigError("--examples cannot go with --raw, or with `examples` in --option.")
    return [LabelFile(path) for path in flags.examples or ()]


def sample_and_picked(files: Sequence[Labels]) -> tuple[list[RowPair], list[RowPair]]:
    """Return the labels that may be a random sample, and those that a review has picked."""
    sample = pairs_of(row for file in files if file.is_whole for row in file.rows)
    picked = pairs_of(row for file in files if not file.is_whole for row in file.rows)
    return sample, picked


def with_examples(options: Options, pairs: list[RowPair], flags: LabelFlags) -> Options:
    if not pairs:
        return options
    return {**options, "examples": Examples(pairs, flags.nearest or DEFAULT_NEAREST)}


def labels_in(
    table: Table,
    templates: Templates,
    schema: object,
    column: str | None = None,
    *,
    checked: Mapping[int, TableRow] | None = None,
    true_quotes: bool = True,
) -> list[Label]:
    """Make each row's prompt, and read its answer. Raises `BadRows`, with every bad cell.

    `checked` has the rows that a person has checked, by line. Without it, all rows are read.
    """
    rows = dict(table.with_lines()) if checked is None else checked
    if not rows:
        return []
    templates = templates.bound_to(table)
    reader = _AnswerReader(table, schema, column, templates.columns)
    labels, problems = [], []
    for line, row in rows.items():
        place = table.place(line)
        if checked is None and _FAILURE.match(str(row.get("result_error", row.get("error")))):
            problems.append(
                f"{place}: `batch` failed on it. Label it and clear its error, or delete it."
            )
            continue
        try:
            prompt = templates.prompt(row, None, "")
        except Exception as error:
            problems.append(f"{place}: the prompt template fails: {error}")
            continue
        text = prompt if isinstance(prompt, str) else str(prompt[-1])
        value, bad_cells = reader.read(row, text, true_quotes=true_quotes)
        problems += (f"{place}: {each}" for each in bad_cells)
        labels.append(Label(prompt, value, line, place))
    if problems:
        raise BadRows(problems)
    if checked is None and (blank := sum(map(reader.is_blank, rows.values()))) > len(rows) / 2:
        print_notice(
            f"{table.name}: {blank:,} of {len(rows):,} rows have no answer, which is taken for "
            "their label. If nobody has checked them, delete them from this file."
        )
    return labels


def _read_file(file: LabelFile, templates: Templates, schema: object, column: str | None) -> Labels:
    shape = shape_of(schema)
    fields = shape.properties if shape else {}
    answer_names = [column] if column else [*fields, *_ANSWER_COLUMNS]
    with open_table(
        file.path, [*templates.column_names, *answer_names], **vars(file.layout)
    ) as table:
        if not table.size:
            raise ConfigError(f"{table.name} has no rows.")
        checked = None
        if lines := checked_lines(table):
            checked = {line: row for line, row in table.with_lines() if line in lines}
        rows = labels_in(
            table, templates, schema, column, checked=checked, true_quotes=file.true_quotes
        )
        return Labels(rows, is_whole=len(rows) == table.size)


class _AnswerReader:
    """Reads an answer from one column, or from a column for each field, as `batch` writes it."""

    def __init__(
        self, table: Table, schema: object, named: str | None, in_prompt: Collection[str]
    ) -> None:
        self._constraint = constraint_of(schema)
        shape = shape_of(schema)
        choices = [text for text, _ in self._constraint.labels] if self._constraint else []
        self._fields = shape.properties if shape else {}
        self._columns: dict[str | None, AnswerColumn] = {}
        """The column of each field, or under `None`, that of the whole answer."""
        self._rivals: dict[str | None, list[str]] = {}
        """For each of those, the other columns in which a person may have typed its answer."""
        for field, column in _columns_of(table, self._fields, named).items():
            own = shape if field is None else self._fields[field]
            optional = field is not None and shape is not None and field not in shape.required
            self._columns[field] = AnswerColumn(table, column, own, choices, optional=optional)
            self._rivals[field] = [
                each
                for each in table.columns
                if named is None
                and each not in (column, *in_prompt)
                and normalise(each) == normalise(field or "label")
            ]

    def read(self, row: TableRow, prompt: str, *, true_quotes: bool) -> tuple[Any, list[str]]:
        """Return the answer, and a sentence for each of its cells that is bad."""
        values: dict[str | None, Any] = {}
        bad: dict[str | None, str] = {}
        for field, column in self._columns.items():
            try:
                values[field] = self._read_cell(row, field, prompt)
                if true_quotes and column.is_false_quote(values[field], prompt):
                    raise BadCell("is a quote, and the row's text does not have those words.")
            except BadCell as error:
                bad[field] = str(error)
        value = values.get(None) if None in self._columns else values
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
        if isinstance(cell, str) and numbers_in(cell):
            return f"{cell} in the column {name!r}"
        return f"{cell!r:.60} in the column {name!r}"


def _columns_of(table: Table, fields: Collection[str], named: str | None) -> dict[str | None, str]:
    """Return the column of each field, or under `None`, that of the whole answer."""
    present = set(map(normalise, table.columns))
    if fields and named is None:  # An object there is the answer, even beside a field's name.
        first_row = next(iter(table))
        objects = (name for name in _ANSWER_COLUMNS if isinstance(first_row.get(name), dict))
        named = next((name for name in objects if name not in fields), None)
    if named is not None:
        return {None: find_column(named, table.columns, table.name)}
    if any(normalise(name) in present for name in fields):
        # A JSON row may leave a field out, but a missing column is more likely a slip.
        wanted = (x for x in fields if not table.is_json or normalise(x) in present)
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
