"""Reads a table of labelled rows as `(prompt, value)` pairs, for `eval` and `--examples`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from asyncsdk import ConfigError, Examples, Options
from asyncsdk.cli.answers import AnswerReader, answer_names
from asyncsdk.cli.flags import InputFlags, flag
from asyncsdk.cli.output import CLOSED_EARLY
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.stamps import checked_only
from asyncsdk.cli.tables import BadRows, Table, TableRow, open_table
from asyncsdk.cli.templates import RowPrompt, Templates

RowPair = tuple[RowPrompt, Any]

_NEAREST = 4
_FAILURE = re.compile(rf"(\w+Error|{CLOSED_EARLY}): ")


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


class Labelled(NamedTuple):
    """A labelled row, and where it is in its table."""

    prompt: RowPrompt
    value: Any
    row: TableRow
    line: int
    place: str
    """The file and the row, for a message."""


def with_examples(
    options: Options, flags: LabelFlags, templates: Templates, schema: object
) -> Options:
    if flags.nearest is not None and not flags.examples:
        raise ConfigError("--nearest needs --examples.")
    sample, chosen = read_examples(options, flags, templates, schema)
    return showing(options, [*sample, *chosen], flags)


def showing(options: Options, pairs: list[RowPair], flags: LabelFlags) -> Options:
    return {**options, "examples": Examples(pairs, flags.nearest or _NEAREST)} if pairs else options


def read_examples(
    options: Options, flags: LabelFlags, templates: Templates, schema: object
) -> tuple[list[RowPair], list[RowPair]]:
    """Return the labels that may be a random sample, and those that a review has picked."""
    if flags.examples and (options.get("raw") or "examples" in options):
        raise ConfigError("--examples cannot go with --raw, or with `examples` in --option.")
    sample: list[RowPair] = []
    chosen: list[RowPair] = []
    problems: list[str] = []
    for path in flags.examples or ():
        with noting(problems), _opened(path, InputFlags(), templates, schema, flags.label) as table:
            rows = labelled_rows(table, templates, schema, flags.label)
            pairs = sample if len(rows) == table.size else chosen
            pairs += [(row.prompt, row.value) for row in rows]
    if problems:
        raise BadRows(problems)
    return sample, chosen


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add a file's bad rows to a list and go on, so that one error can name those of all files."""
    try:
        yield
    except BadRows as error:
        problems += error.problems


def read_labelled(
    path: Path,
    layout: InputFlags,
    templates: Templates,
    schema: object,
    label: str | None,
    *,
    true_quotes: bool = True,
) -> list[Labelled]:
    with _opened(path, layout, templates, schema, label) as table:
        return labelled_rows(table, templates, schema, label, true_quotes=true_quotes)


@contextmanager
def _opened(
    path: Path, layout: InputFlags, templates: Templates, schema: object, label: str | None
) -> Iterator[Table]:
    wanted = [*templates.column_names, *answer_names(schema, label)]
    with open_table(path, wanted, **vars(layout)) as table:
        if not table.size:
            raise ConfigError(f"{table.name} has no rows.")
        yield table


def labelled_rows(
    table: Table,
    templates: Templates,
    schema: object,
    label: str | None = None,
    *,
    only: Callable[[int, TableRow], bool] | None = None,
    true_quotes: bool = True,
) -> list[Labelled]:
    """Make each row's prompt, and read its answer. Raises `BadRows`, with every bad cell.

    `only` is given each line and row, and picks those that a person has checked. By default, an
    output of `batch` says which those are. With `true_quotes`, a quote must be in its prompt.
    """
    if templates.reads_other_rows:
        raise ConfigError(
            "A labelled row stands alone, so the prompt cannot use `previous` or `next`."
        )
    only = only or checked_only(table)
    rows = [(line, row) for line, row in table.with_lines() if only is None or only(line, row)]
    if not rows:
        return []
    templates = copy(templates)  # The caller's stay bound to the caller's table.
    templates.bind(table, ())
    reader = AnswerReader(table, schema, label, templates.columns)
    found, problems = [], []
    for line, row in rows:
        place = table.place(line)
        if not only and _FAILURE.match(str(row.get("result_error", row.get("error")))):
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
        found.append(Labelled(prompt, value, row, line, place))
    if problems:
        raise BadRows(problems)
    if not only and (blank := sum(reader.is_blank(row) for _, row in rows)) > len(rows) / 2:
        print_notice(
            f"{table.name}: {blank:,} of {len(rows):,} rows have no answer, which is taken for "
            "their label. If nobody has checked them, delete them from this file."
        )
    return found
