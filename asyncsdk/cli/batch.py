"""`asyncsdk batch`: answers a prompt for each row of a table."""

import os
from pathlib import Path
from typing import Annotated

import anyio
import typer
from typer import Argument, Option

from asyncsdk import ConfigError
from asyncsdk.batch import DEFAULT_CONCURRENCY, DEFAULT_LOOKAHEAD, BatchOptions
from asyncsdk.batch.checkpoint import check_checkpoint
from asyncsdk.cli.arguments import client_from, options_from
from asyncsdk.cli.corrections import Corrections, read_corrections
from asyncsdk.cli.flags import (
    ConcurrencyFlag,
    InputFlags,
    ModelFlags,
    ProgressFlag,
    PromptFlags,
    RequestFlags,
    SchemaFlags,
    expand_flag_groups,
    flag,
)
from asyncsdk.cli.labelled import LabelFlags
from asyncsdk.cli.output import OutputColumns, check_output, open_output, print_json_line
from asyncsdk.cli.output_file import OutputFile
from asyncsdk.cli.previews import check_examples_and_labels, previews
from asyncsdk.cli.reporting import ExitCode, print_notice
from asyncsdk.cli.review import Review
from asyncsdk.cli.schemas import schema_from
from asyncsdk.cli.table_run import TableRun
from asyncsdk.cli.tables import open_table
from asyncsdk.cli.templates import templates_from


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
    output = None if str(output) == "-" else output
    if overwrite and not output:
        raise ConfigError("--overwrite needs --output.")
    if adjacent and not group_by:
        raise ConfigError("--adjacent needs --group-by.")
    templates = templates_from(prompt_flags, group_by)
    schema = schema_from(schema_flags)
    request_options = options_from(request_flags, schema, evidence=evidence)
    shows_evidence = request_options.get("evidence")
    for name, value in {
        "--label": label_flags.label,
        "--nearest": label_flags.nearest,
        "--precision": precision,
    }.items():
        if value is not None and not label_flags.examples:
            raise ConfigError(f"{name} needs --examples.")
    if precision is not None:
        if not 0 < precision < 1:
            raise ConfigError(
                f"--precision is a share between 0 and 1, such as 0.95 (got {precision:g})."
            )
        if shows_evidence is False:
            raise ConfigError(
                "--precision needs probabilities, so evidence=false cannot go with it."
            )
        request_options = {**request_options, "evidence": True}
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
        templates.bind(table, columns.fields)
        earlier = Corrections()
        if file:
            check_output(file, columns, table)
            earlier = read_corrections(file, table, templates, schema, columns, verbatim=verbatim)
        review = Review(schema, columns, precision, earlier, file)
        request_options = review.with_examples(request_options, label_flags, templates)
        run = TableRun(table, templates, columns, adjacent, review, not input_flags.all_rows)
        check_examples_and_labels(schema, request_options)
        if dry_run:
            with previews(schema, request_options) as preview:
                return run.check_templates(print_json_line, preview)
        run.check_templates()
        client = client_from(model_flags, request_options)
        options = {**request_options, **settings}
        with open_output(file, review.names, columns.review, verbatim=verbatim) as write:
            if checkpoint:  # Before the model loads, which is slow.
                check_checkpoint(checkpoint)
            counts = anyio.run(run.write_results, client, schema, options, write)
    if file:
        file.save_stamps(review.stamps)
    review.print_summary()
    print_notice(", ".join(f"{count:,} {kind}" for kind, count in counts.items()) + ".")
    if counts["failed"] or counts["cut off"]:
        raise typer.Exit(ExitCode.FAILED)


def _check_distinct(paths: dict[str, Path | None]) -> None:
    seen: dict[str, str] = {}
    for name, path in paths.items():
        if path and (other := seen.setdefault(os.path.realpath(path), name)) != name:
            raise ConfigError(f"{other} and {name} are the same file, {path}.")
