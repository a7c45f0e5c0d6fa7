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
from asyncsdk.cli.labelled import LabelFlags, Labelled, noting, read_labelled, with_examples
from asyncsdk.cli.previews import check_examples_and_labels
from asyncsdk.cli.reporting import warnings_as_notices
from asyncsdk.cli.schemas import schema_from
from asyncsdk.cli.tables import BadRows
from asyncsdk.cli.templates import RowPrompt, templates_from
from asyncsdk.tasks.report import MISTAKES_SHOWN, PRECISIONS_SHOWN, as_text, mistake_cells

_SCORES = ("precision", "recall", "f1", "accuracy")


@expand_flag_groups
def evaluate(
    source: Annotated[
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
    problems: list[str] = []
    with noting(problems):
        options = with_examples(options, label_flags, templates, schema)
    with noting(problems):  # No answer can match a false quote, which the score should show.
        rows = read_labelled(
            source, input_flags, templates, schema, label_flags.label, true_quotes=False
        )
    if problems:
        raise BadRows(problems)
    pairs = [(each.prompt, each.value) for each in rows]
    client = client_from(model_flags, options)
    # The model is slow to load, so all that can be checked without it comes first.
    check_examples_and_labels(schema, options)
    if checkpoint:
        check_checkpoint(checkpoint)
    settings = {"concurrency": concurrency, "checkpoint": checkpoint, "progress": progress}
    with warnings_as_notices():
        report = anyio.run(_run, client, pairs, {"schema": schema, **options, **settings})
    print(json.dumps(_as_data(report, source, rows)) if as_json else _as_tables(report, rows))


async def _run(
    client: Client, pairs: list[tuple[RowPrompt, Any]], options: dict[str, Any]
) -> Report:
    async with client:
        return await client.evaluate(pairs, **options)


def _as_tables(report: Report, rows: list[Labelled]) -> str:
    """The report, with each mistake under its place in the file, and not its index."""
    scores = str(replace(report, mistakes=()))
    if not report.mistakes:
        return scores
    mistakes = [
        [rows[each.index].place, *mistake_cells(each)[1:]]
        for each in report.mistakes[:MISTAKES_SHOWN]
    ]
    header = ["Where", "Field", "Expected", "Answer", "Probability"]
    return f"{scores}\n\n{as_text([header, *mistakes])}"


def _as_data(report: Report, source: Path, rows: list[Labelled]) -> dict[str, Any]:
    return {
        **{name: getattr(report, name) for name in _SCORES},
        "fields": {field: vars(scores) for field, scores in report.fields.items()},
        "thresholds": _thresholds(report, rows=False),
        "row_thresholds": _thresholds(report, rows=True),
        "mistakes": [
            {
                "file": str(source),
                "row": rows[each.index].line,
                **{name: getattr(each, name) for name in ("index", "field", "expected", "actual")},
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
