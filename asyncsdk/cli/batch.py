"""`asyncsdk batch`."""

import os
from pathlib import Path
from typing import Annotated

import anyio
import typer
from typer import Argument, Option

from asyncsdk import ConfigError
from asyncsdk.batch.job import BatchOptions, Settings
from asyncsdk.cli import flags
from asyncsdk.cli.arguments import client_from, options_from, schema_from
from asyncsdk.cli.encodings import read_text
from asyncsdk.cli.flags import flag
from asyncsdk.cli.output import ResultColumns, print_json_line, writing
from asyncsdk.cli.reporting import Exit, note
from asyncsdk.cli.tables import open_table
from asyncsdk.cli.templates import Templates
from asyncsdk.cli.work import Work


@flags.with_groups
def batch(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="CSV, TSV or JSON Lines, or - for standard input.")
    ],
    *,
    output: Annotated[
        Path | None,
        flag("A .csv, .tsv or .jsonl file. Default: standard output.", "FILE", "--output", "-o"),
    ] = None,
    prompt: Annotated[
        str | None, flag("The prompt, as a Jinja template.", "TEMPLATE", "--prompt", "-p")
    ] = None,
    prompt_file: Annotated[Path | None, flag("The same, from a file.", "FILE")] = None,
    group_by: Annotated[
        str | None, flag("Rows with one value of this form a chain.", "EXPRESSION")
    ] = None,
    adjacent: Annotated[
        bool, Option("--adjacent", help="Start a new chain whenever that value changes.")
    ] = False,
    model: flags.Model,
    constraint: flags.Constraint,
    request: flags.Request,
    checkpoint: Annotated[
        Path | None, flag("Where finished rows are kept. Default: OUTPUT.checkpoint.", "FILE")
    ] = None,
    resume: Annotated[bool, Option(help="--no-resume neither reads nor writes one.")] = True,
    concurrency: Annotated[int, flag("Requests at once.", "N", min=1)] = Settings.concurrency,
    lookahead: Annotated[int, flag("Rows held in memory.", "N", min=1)] = Settings.lookahead,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first error.")] = False,
    progress: Annotated[bool | None, Option(help="Default: only in a terminal.")] = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Write CSV cells as they are, even if they are formulas.")
    ] = False,
    encoding: Annotated[str | None, flag("The input's. Default: detected.", "NAME")] = None,
    delimiter: Annotated[str | None, flag("The input's. Default: detected.", "CHAR")] = None,
    header_line: Annotated[int | None, flag("The input's. Default: detected.", "N", min=1)] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print each row's prompt, and load no model.")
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
    templates = _templates(prompt, prompt_file, group_by, adjacent)
    schema = schema_from(constraint)
    generating = options_from(request, schema)
    if checkpoint and not resume:
        raise ConfigError("--checkpoint cannot go with --no-resume.")
    if output and resume and not checkpoint:
        checkpoint = Path(f"{output}.checkpoint")
    _check_distinct({"INPUT": source, "--output": output, "--checkpoint": checkpoint})
    options: BatchOptions = {
        **generating,
        "concurrency": concurrency,
        "lookahead": lookahead,
        "ordered": True,
        "on_error": "raise" if fail_fast else "continue",
        "checkpoint": checkpoint,
        "progress": progress,
    }

    with open_table(
        source, templates.wanted, encoding=encoding, delimiter=delimiter, header_line=header_line
    ) as table:
        columns = ResultColumns(schema, table.columns)
        templates.bind(table, columns.fields)
        work = Work(table, templates, columns, adjacent)
        work.rehearse(print_json_line if dry_run else None)
        if dry_run:
            return
        client = client_from(model, generating)
        with writing(output, columns.names, verbatim=verbatim) as write:
            tally = anyio.run(work.run, client, schema, options, write)
    note(", ".join(f"{tally[it]:,} {it}" for it in ("computed", "restored", "failed")) + ".")
    if tally["failed"]:
        raise typer.Exit(Exit.FAILED)


def _templates(text: str | None, file: Path | None, group: str | None, adjacent: bool) -> Templates:
    if (text is None) == (file is None):
        raise ConfigError("Give either --prompt or --prompt-file.")
    if adjacent and not group:
        raise ConfigError("--adjacent needs --group-by.")
    # Editors end a file with a line break, which would change what a raw prompt asks for.
    templates = Templates(read_text(file).removesuffix("\n") if file else text or "", group)
    if group and not templates.chained:
        note("--group-by has no effect, as the prompt does not use `previous`.")
    return templates


def _check_distinct(paths: dict[str, Path | None]) -> None:
    seen: dict[str, str] = {}
    for name, path in paths.items():
        if path and (other := seen.setdefault(os.path.realpath(path), name)) != name:
            raise ConfigError(f"{other} and {name} are the same file, {path}.")
