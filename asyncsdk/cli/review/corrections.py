"""Reads what a person has done in an earlier output of the job, so that the next one keeps it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from asyncsdk import ConfigError
from asyncsdk.cli.outputs.columns import OutputColumns, ReviewColumns
from asyncsdk.cli.outputs.file import OutputFile
from asyncsdk.cli.outputs.formats import SHEET
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.review.labels import Label, labels_in
from asyncsdk.cli.review.stamps import (
    CONFIRMED,
    CORRECTED,
    Stamp,
    assign_stamps,
    bare_text,
    inputs_digest,
    is_resaved,
    job_digest,
    stamped_inputs,
    stamps_in,
    verdict_on,
    whole_rows,
)
from asyncsdk.cli.tables import Table, TableRow, cell_of, open_table
from asyncsdk.cli.templates import Templates

_OWN_ERROR = re.compile(r"([A-Z][a-z]*){2,}: ")


@dataclass
class KeptRow:
    """A row of the earlier output that a person has worked on."""

    saved: TableRow
    """All its cells, as they were saved."""
    stamp: Stamp | None
    verdict: str | None
    work: TableRow
    """The person's cells, by their columns in the next output."""
    input_cells: TableRow = field(default_factory=dict)
    """The input's own cells, if the row is still there."""
    label: Label | None = None


@dataclass
class Corrections:
    by_index: dict[int, KeptRow] = field(default_factory=dict)
    """Under their positions in the input."""
    others: list[KeptRow] = field(default_factory=list)
    """Those that the person added, or that the input no longer has."""
    note_columns: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[KeptRow]:
        yield from self.by_index.values()
        yield from self.others


def read_corrections(
    file: OutputFile,
    inputs: Table,
    templates: Templates,
    schema: object,
    columns: OutputColumns,
    *,
    verbatim: bool,
) -> Corrections:
    """Find the person's work in the output. If this job wrote that, it may then be replaced."""
    if file.overwrite or not file.has_content:
        return Corrections()
    digest = file.digest()  # First, so that a save from now on is noticed.
    if file.is_as_written() and not _may_have_stamps(file):
        return Corrections()
    with _opened(file, [*inputs.columns, *columns.answers], verbatim) as table:
        earlier = _EarlierOutput(table, inputs, columns, file)
        if not earlier.is_from_this_job:
            return Corrections()
        rows = earlier.rows_to_keep()
        earlier.check_answer_columns(rows)
        is_untyped = table.delimiter is not None
        corrections = _matched(list(rows.values()), inputs, templates, is_untyped)
        table.folder = inputs.folder  # The paths of images are the input's.
        for label in _labels(table, rows, templates, schema, columns):
            row = rows[label.line]
            row.label = label
            if is_untyped and table.delimiter != file.delimiter:
                # Numbers were saved in another country's form, which the next output does not have.
                row.work |= columns.answer_cells(label.value)
    file.carried = digest
    corrections.note_columns = earlier.note_columns
    if corrections.others:
        count = len(corrections.others)
        print_notice(f"{file.path}: {count:,} rows that are not in the input are kept at the end.")
    return corrections


def _labels(
    table: Table,
    rows: dict[int, KeptRow],
    templates: Templates,
    schema: object,
    columns: OutputColumns,
) -> list[Label]:
    """Read the answer of each row that has a verdict."""
    checked = {}
    for line, cells in table.with_lines():
        if (row := rows.get(line)) and row.verdict:
            # The prompt takes the input's cells, as the output's format may have changed them.
            unedited = {name: x for name, x in row.input_cells.items() if name not in row.work}
            checked[line] = cells | unedited
    stands_alone = not templates.reads_other_rows
    if not stands_alone:  # A chain's row has no prompt of its own, so only its answer is read.
        templates = Templates("{{ row }}")
    column = None if columns.fields else columns.answers[0]
    try:
        return labels_in(
            table, templates, schema, column, checked=checked, true_quotes=stands_alone
        )
    except ConfigError as error:
        error.add_note("The file is left as it is. Correct it, and run the command again.")
        raise


class _EarlierOutput:
    """Tells the person's cells from the job's."""

    def __init__(
        self, table: Table, inputs: Table, columns: OutputColumns, file: OutputFile
    ) -> None:
        self._table, self._columns, self._file = table, columns, file
        self._review = columns.review
        has_stamps = self._review.stamp in table.columns
        beside = stamps_in(table, self._review.stamp)
        known = list(beside.values())
        if not has_stamps:
            known += filter(None, map(Stamp.read, file.load_stamps()))
        # The input's columns may have changed since.
        self._inputs = stamped_inputs(table, known) or inputs.columns
        self._stamps = assign_stamps(table, self._inputs, known, beside)
        if not has_stamps and len(self._stamps) < table.size:
            self._stamps = {}  # Nothing shows whose some row is, or whether it was corrected.
        job = job_digest(file)
        first = next((each for each in self._stamps.values() if each.job == job), None)
        self.is_from_this_job = first is not None
        self._answers = first.columns(table.columns) if first else []
        self._answer_count = len(first.answers) if first else 0
        evidence = [f"{name}_{kind}" for name in self._answers for kind in ("probability", "span")]
        own = {*self._inputs, *self._answers, *evidence, columns.error, *self._review}
        self.note_columns = [name for name in table.columns if name not in own]

    def rows_to_keep(self) -> dict[int, KeptRow]:
        """Return each row that holds any of the person's work, under its line."""
        rows = {}
        for line, cells in whole_rows(self._table):
            stamp = self._stamps.get(line)
            verdict = verdict_on(cells, self._review, stamp)
            work = self._notes_in(cells)
            if verdict:
                work |= {name: cells.get(name) for name in self._columns.answers}
                if remark := work.pop(self._review.reviewed, None):  # The verdict needs that cell.
                    earlier_remark = work.get(self._review.review, "")
                    work[self._review.review] = f"{earlier_remark} {remark}".strip()
            if work or not stamp or stamp.inputs != inputs_digest(cells, self._inputs):
                rows[line] = KeptRow(cells, stamp, verdict, work)
        if unread := [line for line, row in rows.items() if self._has_unknown_mark(row)]:
            print_notice(
                f"{self._table.place(unread[0])}: only {CONFIRMED} confirms a row. Other words "
                f"are kept as notes ({len(unread):,} rows)."
            )
        return rows

    def check_answer_columns(self, rows: dict[int, KeptRow]) -> None:
        wanted = self._columns.answers
        if len(self._answers) < self._answer_count:
            raise self._file.refusal("a column of its answers has been renamed or deleted")
        if taken := [name for name in self.note_columns if name in self._columns.names]:
            raise self._file.refusal(f"this run would write over its added column {taken[0]!r}")
        if set(self._answers) != set(wanted) and any(row.verdict for row in rows.values()):
            have, need = ", ".join(self._answers), ", ".join(wanted)
            raise self._file.refusal(f"its checked rows answer {have}, and this run needs {need}")

    def _notes_in(self, cells: TableRow) -> TableRow:
        """Return the filled cells of added columns, and remarks typed into the job's own."""
        notes = {name: cells.get(name) for name in self.note_columns}
        if not _OWN_ERROR.match(bare_text(error := cells.get(self._columns.error))):
            notes[self._columns.error] = error
        own_marks = {CONFIRMED, CORRECTED, self._columns.error, f"/{CONFIRMED}", f"/{CORRECTED}"}
        own_marks |= {name.strip().casefold() for name in self._answers}
        for name in (self._review.review, self._review.reviewed):
            if bare_text(cells.get(name)).casefold() not in own_marks:
                notes[name] = cells.get(name)
        return {name: cell for name, cell in notes.items() if bare_text(cell)}

    def _has_unknown_mark(self, row: KeptRow) -> bool:
        return not row.verdict and not row.work.keys().isdisjoint(self._review)


def _matched(
    rows: list[KeptRow], inputs: Table, templates: Templates, is_untyped: bool
) -> Corrections:
    """Pair rows with the input's: by their stamps, or if it has changed, by what a prompt reads."""
    if not rows:
        return Corrections()
    read = sorted(templates.columns) or inputs.columns
    by_stamp: dict[tuple[str, int], KeptRow] = {}
    for row in rows:
        if row.stamp:
            by_stamp.setdefault((row.stamp.inputs, row.stamp.repeat), row)
    by_index, unmatched = {}, defaultdict(list)
    repeats: Counter[str] = Counter()
    for index, cells in enumerate(inputs):
        digest = inputs_digest(cells, inputs.columns)
        if found := by_stamp.pop((digest, repeats[digest]), None):
            by_index[index] = found
            found.input_cells = cells
            found.work |= _edited(cells, found.saved, inputs.columns, is_untyped)
        else:
            unmatched[_texts(cells, read)].append(index)
        repeats[digest] += 1
    placed, others = set(map(id, by_index.values())), []
    for row in rows:
        if id(row) in placed:
            continue
        if row.stamp and (alike := unmatched[_texts(row.saved, read)]):
            by_index[alike.pop(0)] = row
        else:
            others.append(row)
    return Corrections(by_index, others)


def _edited(written: TableRow, saved: TableRow, names: Sequence[str], is_untyped: bool) -> TableRow:
    """Return the input's cells that a person has changed in the output."""

    def is_same(before: Any, now: Any) -> bool:
        if is_untyped or not isinstance(before, str):
            return is_resaved(before, now)
        return bare_text(before) == bare_text(now)

    present = (name for name in names if name in saved)
    return {name: saved[name] for name in present if not is_same(written.get(name), saved[name])}


def _texts(row: TableRow, columns: Sequence[str]) -> str:
    return json.dumps([bare_text(cell_of(row, name)) for name in columns])


def _may_have_stamps(file: OutputFile) -> bool:
    if file.is_workbook:
        return True
    with file.path.open("rb") as content:
        return any(ReviewColumns().stamp.encode() in line for line in content)


@contextmanager
def _opened(file: OutputFile, wanted: list[str], verbatim: bool) -> Iterator[Table]:
    """Open the output at the sheet that the job wrote, or if that is gone, at the likeliest."""
    with ExitStack() as stack:
        for sheet in (SHEET, None):
            try:
                opening = open_table(
                    file.path, wanted, sheet=sheet, all_rows=True, verbatim=verbatim
                )
                table = stack.enter_context(opening)
                break
            except ConfigError as error:
                if sheet is None:
                    raise file.refusal("it cannot be read", f" ({error})") from error
        yield table
