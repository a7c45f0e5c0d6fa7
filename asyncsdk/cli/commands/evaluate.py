"""`asyncsdk eval`: reports how right the answers are on labelled rows."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import anyio
from typer import Argument, Option

from asyncsdk import Client, ConfigError, Report
from asyncsdk.batch import DEFAULT_CONCURRENCY
from asyncsdk.batch.checkpoint import check_checkpoint
from asyncsdk.cli.arguments import check_examples_and_labels, client_from, options_from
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
from asyncsdk.cli.reporting import warnings_as_notices
from asyncsdk.cli.review.labels import (
    Label,
    LabelFile,
    RowPair,
    example_files,
    pairs_of,
    read_labels,
    sample_and_picked,
    with_examples,
)
from asyncsdk.cli.schemas import schema_from
from asyncsdk.cli.templates import templates_from
from asyncsdk.tasks.evaluation.report import (
    MISTAKES_SHOWN,
    PRECISIONS_SHOWN,
    mistake_cells,
    table_text,
)

_SCORES = ("precision", "recall", "f1", "accuracy")


@expand_flag_groups
def evaluate(
    input_path: Annotated[
        Path, Argument(metavar="INPUT", help="Labelled rows: CSV, TSV, .xlsx or JSON, or -.")
    ],
    *,
    prompt_flags: PromptFlags,
    label_flags: LabelFlags,
    model_flags: ModelFlags,
    schema_flags: SchemaFlags,
    request_flags: RequestFlags,
    checkpoint: Annotated[Path | None, flag("Keep finished rows here, to resume.", "FILE")] = None,
    concurrency: ConcurrencyFlag = DEFAULT_CONCURRENCY,
    progress: ProgressFlag = None,
    input_flags: InputFlags,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Answer labelled rows, and print the scores, review thresholds and worst mistakes.

    \b
    Examples:
      export ASYNCSDK_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      asyncsdk eval held_out.csv --prompt '{{ text }}' --schema billing:Invoice \\
          --system 'Read the invoice.' --examples labelled.csv
    """
    templates = templates_from(prompt_flags)
    schema = schema_from(schema_flags)
    options = options_from(request_flags, schema)
    # No answer can match a false quote, which the score should show.
    scored = LabelFile(input_path, input_flags, true_quotes=False)
    files = [*example_files(label_flags, options), scored]
    *examples, (rows, _) = read_labels(files, templates, schema, label_flags.label)
    sample, picked = sample_and_picked(examples)
    options = with_examples(options, [*sample, *picked], label_flags)
    client = client_from(model_flags, options)
    # The model is slow to load, so all that can be checked without it comes first.
    check_examples_and_labels(schema, options)
    if checkpoint:
        check_checkpoint(checkpoint)
    settings = {"concurrency": concurrency, "checkpoint": checkpoint, "progress": progress}
    with warnings_as_notices():
        report = anyio.run(_run, client, pairs_of(rows), {"schema": schema, **options, **settings})
    if as_json:
        print(json.dumps(_as_data(report, input_path, rows)))
    else:
        print(_as_tables(report, rows))


async def _run(client: Client, pairs: list[RowPair], options: dict[str, Any]) -> Report:
    async with client:
        return await client.evaluate(pairs, **options)


def _as_tables(report: Report, rows: list[Label]) -> str:
    """The report, with each mistake under its place in the file, and not its index."""
    scores = str(replace(report, mistakes=()))
    if not report.mistakes:
        return scores
    mistakes = [
        [rows[each.index].place, *mistake_cells(each)[1:]]
        for each in report.mistakes[:MISTAKES_SHOWN]
    ]
    header = ["Where", "Field", "Expected", "Answer", "Probability"]
    return f"{scores}\n\n{table_text([header, *mistakes])}"


def _as_data(report: Report, input_path: Path, rows: list[Label]) -> dict[str, Any]:
    return {
        **{name: getattr(report, name) for name in _SCORES},
        "fields": {field: vars(scores) for field, scores in report.fields.items()},
        "thresholds": _thresholds(report, rows=False),
        "row_thresholds": _thresholds(report, rows=True),
        "mistakes": [
            {
                "file": str(input_path),
                "row": rows[each.index].line,
                "index": each.index,
                "field": each.field,
                "expected": each.expected,
                "actual": each.actual,
                "probability": each.probability,
                "error": each.error and f"{type(each.error).__name__}: {each.error}",
            }
            for each in report.mistakes
        ],
    }


def _thresholds(report: Report, *, rows: bool) -> dict[float, float | None]:
    found = {}
    with suppress(ConfigError):  # The run had no evidence.
        found = {goal: report.threshold(goal, rows=rows) for goal in PRECISIONS_SHOWN}
    return {goal: None if at == math.inf else at for goal, at in found.items()}
