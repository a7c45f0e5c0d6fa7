"""`asyncsdk batch`: answers a prompt for each row of a table."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import anyio
import typer
from typer import Argument, Option

from asyncsdk import Client, ConfigError, Options, Outcome, RequestError, Result
from asyncsdk.batch import DEFAULT_CONCURRENCY, DEFAULT_LOOKAHEAD, BatchOptions, Outcomes
from asyncsdk.batch.checkpoint import check_checkpoint
from asyncsdk.cli.arguments import check_examples_and_labels, client_from, options_from, previews
from asyncsdk.cli.flags import (
    ConcurrencyFlag,
    InputFlags,
    LabelFlags,
    ModelFlags,
    ProgressFlag,
    PromptFlags,
    RequestFlags,
    SchemaFlags,
    expand_flag_groups,
    flag,
)
from asyncsdk.cli.outputs.columns import OutputColumns, json_value
from asyncsdk.cli.outputs.file import OutputFile
from asyncsdk.cli.outputs.formats import WriteRow, check_output, open_output, print_json_line
from asyncsdk.cli.reporting import ExitCode, cut_off, print_notice
from asyncsdk.cli.review.corrections import Corrections, read_corrections
from asyncsdk.cli.review.loop import Review
from asyncsdk.cli.schemas import schema_from
from asyncsdk.cli.tables import Table, TableRow, open_table
from asyncsdk.cli.templates import NO_PREVIOUS_JSON, RowPrompt, Templates, templates_from


@expand_flag_groups
def batch(
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="An .xlsx, CSV, TSV or JSON file, or - for standard input."),
    ],
    *,
    output: Annotated[
        Path | None,
        flag(
            "An .xlsx, .csv, .tsv or .jsonl file. Default: standard output.",
            "FILE",
            "--output",
            "-o",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the output even if it holds someone's work.")
    ] = False,
    prompt_flags: PromptFlags,
    group_by: Annotated[
        str | None, flag("Rows for which this has the same value form a chain.", "EXPRESSION")
    ] = None,
    adjacent: Annotated[
        bool, Option("--adjacent", help="Start a new chain whenever that value changes.")
    ] = False,
    model_flags: ModelFlags,
    schema_flags: SchemaFlags,
    request_flags: RequestFlags,
    label_flags: LabelFlags,
    precision: Annotated[
        float | None,
        flag(
            "Mark rows to read, so that this share of the others is right. Needs --examples.", "P"
        ),
    ] = None,
    evidence: Annotated[
        bool, Option("--evidence", help="Add columns for each field's probability and span.")
    ] = False,
    checkpoint: Annotated[
        Path | None, flag("Where finished rows are kept. Default: OUTPUT.checkpoint.", "FILE")
    ] = None,
    resume: Annotated[
        bool, Option(help="--no-resume neither reads nor writes a checkpoint.")
    ] = True,
    concurrency: ConcurrencyFlag = DEFAULT_CONCURRENCY,
    lookahead: Annotated[int, flag("Rows held in memory.", "N", min=1)] = DEFAULT_LOOKAHEAD,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first error.")] = False,
    progress: ProgressFlag = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Read and write CSV cells as they are, even formulas.")
    ] = False,
    input_flags: InputFlags,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print each row's whole prompt, and load no model.")
    ] = False,
) -> None:
    """Answer a prompt for each row of a table. Run it again to resume, or to retry failed rows.

    A template sees each column by name, `row` and `next` (this row and the one after it), and
    `previous` (the last good result of the row's chain).

    Correct the output in place, or type ok in its column `review`, and run the command again. Your
    cells are kept, and the rows that you checked become examples.

    \b
    Examples:
      export ASYNCSDK_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      asyncsdk batch reviews.csv -o moods.csv --choice happy --choice angry \\
          --prompt 'How does the writer feel? {{ review }}'
      asyncsdk batch lines.csv -o fixed.jsonl --group-by 'file[:8]' \\
          --prompt 'After "{{ previous | last_words(5) }}", correct: {{ text }}'
    """
    if str(output) == "-":
        output = None
    if overwrite and not output:
        raise ConfigError("--overwrite needs --output.")
    if adjacent and not group_by:
        raise ConfigError("--adjacent needs --group-by.")
    templates = templates_from(prompt_flags, group_by)
    schema = schema_from(schema_flags)
    options = options_from(request_flags, schema, evidence=evidence)
    shows_evidence = options.get("evidence")
    for name, value in {
        "--label": label_flags.label,
        "--nearest": label_flags.nearest,
        "--precision": precision,
    }.items():
        if value is not None and not label_flags.examples:
            raise ConfigError(f"{name} needs --examples.")
    if precision is not None:
        options = _with_precision(options, precision)
    if checkpoint and not resume:
        raise ConfigError("--checkpoint cannot go with --no-resume.")
    if output and resume and not checkpoint:
        checkpoint = Path(f"{output}.checkpoint")
    _check_distinct({"INPUT": source, "--output": output, "--checkpoint": checkpoint})
    for examples in label_flags.examples or ():
        _check_distinct({"--examples": examples, "--output": output})
    file = OutputFile(output, source, checkpoint, overwrite) if output else None
    settings: BatchOptions = {
        "concurrency": concurrency,
        "lookahead": lookahead,
        "ordered": True,
        "on_error": "raise" if fail_fast else "continue",
        "checkpoint": checkpoint,
        "progress": progress,
    }

    with open_table(
        source, templates.column_names, verbatim=verbatim, **vars(input_flags)
    ) as table:
        columns = OutputColumns(schema, table.columns, evidence=shows_evidence)
        templates = templates.bound_to(table, columns.fields)
        earlier = Corrections()
        if file:
            check_output(file, columns, table)
            earlier = read_corrections(file, table, templates, schema, columns, verbatim=verbatim)
        review = Review(schema, columns, precision, earlier, file)
        options = review.learn(options, label_flags, templates)
        run = TableRun(table, templates, columns, adjacent, review, not input_flags.all_rows)
        check_examples_and_labels(schema, options)
        if dry_run:
            with previews(schema, options) as preview:
                run.print_prompts(preview)
        run.check_templates()
        if dry_run:
            return
        client = client_from(model_flags, options)
        with open_output(file, review.names, columns.review, verbatim=verbatim) as write:
            if checkpoint:  # Before the model loads, which is slow.
                check_checkpoint(checkpoint)
            counts = anyio.run(run.write_results, client, schema, {**options, **settings}, write)
    if file:
        file.save_stamps(review.stamps)
    review.print_summary()
    print_notice(", ".join(f"{count:,} {kind}" for kind, count in counts.items()) + ".")
    if counts["failed"] or counts["cut off"]:
        raise typer.Exit(ExitCode.FAILED)


def _with_precision(options: Options, precision: float) -> Options:
    if not 0 < precision < 1:
        raise ConfigError(
            f"--precision is a share between 0 and 1, such as 0.95 (got {precision:g})."
        )
    if options.get("evidence") is False:
        raise ConfigError("--precision needs probabilities, so evidence=false cannot go with it.")
    return {**options, "evidence": True}


def _check_distinct(paths: dict[str, Path | None]) -> None:
    seen: dict[str, str] = {}
    for name, path in paths.items():
        if path and (other := seen.setdefault(os.path.realpath(path), name)) != name:
            raise ConfigError(f"{other} and {name} are the same file, {path}.")


class RowContext(NamedTuple):
    """A row, with the row after it and the key of its chain."""

    cells: TableRow
    following: TableRow | None
    key: Hashable
    position: int


@dataclass(frozen=True)
class TableRun:
    """The `rows` and the `prompt` that `asyncsdk batch` gives to `map` or `chain`."""

    table: Table
    templates: Templates
    columns: OutputColumns
    adjacent: bool
    """Whether a group that comes back later in the table starts a new chain."""
    review: Review
    skips_empty_rows: bool = True
    _known: dict[int, Result[Any]] = field(default_factory=dict)
    """A person's answers to the rows that have been read and not yet written, by position."""
    _overruled: dict[Hashable, tuple[Result[Any] | None, Result[Any]]] = field(default_factory=dict)
    """For each chain, a result of the model, and the person's answer that has come after it."""

    def __len__(self) -> int:
        """The total for the progress bar."""
        return self.table.size

    def __iter__(self) -> Iterator[RowContext]:
        last_key, key_changes = None, 0
        for number, (cells, following) in enumerate(pairwise(chain(self.table, [None])), 1):
            assert cells is not None
            try:
                key = self.templates.key(cells, following)
            except Exception as error:
                raise ConfigError(f"--group-by fails on row {number}: {error}") from error
            key_changes += key != last_key
            last_key = key
            yield RowContext(cells, following, key_changes if self.adjacent else key, number - 1)

    def prompt(self, row: RowContext, previous: Result[Any] | None = None) -> RowPrompt | None:
        if self.skips_empty_rows and self.templates.has_nothing_to_ask(row.cells):
            return None
        if previous is not None:
            value = json_value(previous)
        elif self.columns.is_json:
            value = NO_PREVIOUS_JSON
        else:
            value = ""
        try:
            return self.templates.prompt(row.cells, row.following, value)
        except Exception as error:
            raise RequestError(f"The prompt template fails: {error}") from error

    def _prompt_unless_answered(
        self, row: RowContext, previous: Result[Any] | None = None
    ) -> RowPrompt | None:
        """An answered row is skipped. Leaving it out would move the others in the checkpoint."""
        if answer := self.review.answer_to_row(row.position):
            if self.templates.chained:
                self._overruled[row.key] = (previous, answer)
            self._known[row.position] = answer
            return None
        if row.key in self._overruled:
            models, persons = self._overruled[row.key]
            if previous is models:  # The model has answered no row of this chain since.
                previous = persons
        prompt = self.prompt(row, previous)
        if prompt is not None and (answer := self.review.answer_to_prompt(prompt)):
            self._known[row.position] = answer
            return None
        return prompt

    def check_templates(self) -> None:
        """Raise if --group-by fails on any row, or the prompt fails on every row."""
        first_failure, any_rendered = None, False
        for row in self:
            if any_rendered:
                continue  # Iterating goes on, since it checks --group-by.
            try:
                any_rendered = self.prompt(row) is not None
            except RequestError as error:
                first_failure = first_failure or error.__cause__
        if first_failure and not any_rendered:
            message = f"The prompt template fails on every row: {first_failure}"
            raise ConfigError(message) from first_failure

    def print_prompts(self, preview: Callable[[RowPrompt], str]) -> None:
        """Print each row's prompt or error, and its `preview` if that adds to the prompt."""
        for row in self:
            shown: TableRow = {"chain": row.key} if self.templates.chained else {}
            try:
                shown |= _described(self.prompt(row), preview)
            except RequestError as error:
                shown["error"] = str(error.__cause__)
            print_json_line(shown)

    async def write_results(
        self, client: Client, schema: object, options: Mapping[str, Any], write: WriteRow
    ) -> Counter[str]:
        """Answer and write every row. Return how many ended in each way."""
        counts = Counter(computed=0, restored=0, failed=0)
        first_failure = ""
        async with client:
            await self.review.fit(client, options)
            async with aclosing(self._outcomes(client, schema, options)) as outcomes:
                async for outcome in outcomes:
                    known = self._known.pop(outcome.index, None)
                    is_known = known is not None
                    result = known or outcome.result
                    error = outcome.error or cut_off(result)
                    if error and options["on_error"] == "raise":
                        raise error
                    row = self.columns.output_row(outcome.row.cells, result, error)
                    write(self.review.finished(outcome.index, row, result, is_known=is_known))
                    counts["checked" if is_known else _ending(outcome, error)] += 1
                    if error and not first_failure:
                        first_failure = f"row {outcome.index + 1}: {error}"
        for row in self.review.other_rows():
            write(row)
        if first_failure:
            print_notice(f"The first failure was {first_failure}")
        return counts

    def _outcomes(
        self, client: Client, schema: object, options: Mapping[str, Any]
    ) -> Outcomes[RowContext, Any]:
        prompt = self._prompt_unless_answered
        if self.templates.chained:
            return client.chain(self, prompt, key=lambda row: row.key, schema=schema, **options)
        return client.map(self, prompt, schema=schema, **options)


def _ending(outcome: Outcome[RowContext, Any], error: Exception | None) -> str:
    if outcome.result is None:
        return "failed" if error else "skipped"
    if error:
        return "cut off"
    if outcome.result.closed_early:
        return "closed early"
    return "restored" if outcome.restored else "computed"


def _described(prompt: RowPrompt | None, preview: Callable[[RowPrompt], str]) -> TableRow:
    if prompt is None:
        return {"skipped": True}
    shown: TableRow = {}
    for part in [prompt] if isinstance(prompt, str) else prompt:
        if isinstance(part, str):
            shown["prompt"] = part
        else:
            shown["image"] = str(part.source)
    try:
        whole = preview(prompt)
    except RequestError as error:
        return shown | {"error": str(error)}
    if whole.removeprefix("[user]\n") != shown["prompt"]:
        shown["whole_prompt"] = whole
    return shown
