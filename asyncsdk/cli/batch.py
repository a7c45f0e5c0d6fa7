"""`asyncsdk batch`: answers a prompt for each row of a table."""

import os
from pathlib import Path
from typing import Annotated

import anyio
import typer
from typer import Argument, Option

from asyncsdk import ConfigError
from asyncsdk.batch import DEFAULT_CONCURRENCY, DEFAULT_LOOKAHEAD, BatchOptions, check_checkpoint
from asyncsdk.cli.arguments import client_from, options_from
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
from asyncsdk.cli.labelled import LabelFlags, with_examples
from asyncsdk.cli.output import OutputColumns, open_output, print_json_line
from asyncsdk.cli.output_file import OutputFile
from asyncsdk.cli.previews import check_examples_and_labels, previews
from asyncsdk.cli.reporting import ExitCode, print_notice
from asyncsdk.cli.schemas import schema_from
from asyncsdk.cli.table_run import TableRun
from asyncsdk.cli.tables import open_table
from asyncsdk.cli.templates import templates_from


@expand_flag_groups
def batch(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="CSV, TSV or JSON Lines, or - for standard input.")
    ],
    *,
    output: Annotated[
        Path | None,
        flag("A .csv, .tsv or .jsonl file. Default: standard output.", "FILE", "--output", "-o"),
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
    if label_flags.label is not None and not label_flags.examples:
        raise ConfigError("--label needs --examples.")
    request_options = with_examples(request_options, label_flags, templates, schema)
    if checkpoint and not resume:
        raise ConfigError("--checkpoint cannot go with --no-resume.")
    if output and resume and not checkpoint:
        checkpoint = Path(f"{output}.checkpoint")
    _check_distinct({"INPUT": source, "--output": output, "--checkpoint": checkpoint})
    for examples in label_flags.examples or ():
        _check_distinct({"--examples": examples, "--output": output})
    options: BatchOptions = {
        **request_options,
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
        columns = OutputColumns(schema, table.columns, evidence=request_options.get("evidence"))
        templates.bind(table, columns.fields)
        run = TableRun(table, templates, columns, adjacent)
        check_examples_and_labels(schema, request_options)
        if dry_run:
            with previews(schema, request_options) as preview:
                return run.check_templates(print_json_line, preview)
        run.check_templates()
        client = client_from(model_flags, request_options)
        file = OutputFile(output, source, checkpoint, overwrite) if output else None
        with open_output(file, columns.names, verbatim=verbatim) as write:
            if checkpoint:  # Before the model loads, which is slow.
                anyio.run(check_checkpoint, checkpoint)
            counts = anyio.run(run.write_results, client, schema, options, write)
    print_notice(", ".join(f"{count:,} {kind}" for kind, count in counts.items()) + ".")
    if counts["failed"] or counts["cut off"]:
        raise typer.Exit(ExitCode.FAILED)


def _check_distinct(paths: dict[str, Path | None]) -> None:
    seen: dict[str, str] = {}
    for name, path in paths.items():
        if path and (other := seen.setdefault(os.path.realpath(path), name)) != name:
            raise ConfigError(f"{other} and {name} are the same file, {path}.")
