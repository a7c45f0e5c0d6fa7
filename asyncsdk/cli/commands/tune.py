"""`asyncsdk tune`: trains an adapter on labelled rows."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
from typer import Argument

from asyncsdk import ConfigError, EngineArgs, tuning
from asyncsdk.cli.arguments import parse_engine_arguments, parse_options
from asyncsdk.cli.flags import (
    EngineFlag,
    InputFlags,
    ProgressFlag,
    PromptFlags,
    SchemaFlags,
    expand_flag_groups,
    flag,
)
from asyncsdk.cli.reporting import print_notice, warnings_as_notices
from asyncsdk.cli.review.labels import LabelFile, pairs_of, read_labels
from asyncsdk.cli.schemas import schema_from
from asyncsdk.cli.tables import BadRows
from asyncsdk.cli.templates import templates_from
from asyncsdk.tuning.recipe import BadPairs


@expand_flag_groups
def tune(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Tables of labelled rows.")],
    *,
    output: Annotated[Path, flag("The adapter's folder.", "FOLDER", "--output", "-o")],
    prompt_flags: PromptFlags,
    label: Annotated[
        str | None, flag("The column with the answer. Default: one for each field.", "COLUMN")
    ] = None,
    model: Annotated[
        str, flag("A hub id or a folder.", "NAME", "--model", "-m", envvar="ASYNCSDK_MODEL")
    ],
    engine: EngineFlag = None,
    schema_flags: SchemaFlags,
    system: Annotated[str | None, flag("A system message. The adapter keeps it.", "TEXT")] = None,
    option: Annotated[
        list[str] | None,
        flag("Another option, such as epochs=3. Repeatable.", "NAME=VALUE", "--option", "-O"),
    ] = None,
    progress: ProgressFlag = None,
    input_flags: InputFlags,
) -> None:
    """Train an adapter on labelled rows, and compare it with using them as examples.

    \b
    Examples:
      export ASYNCSDK_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      asyncsdk tune checked.xlsx -o adapters/bills --schema bills:Bill --prompt '{{ text }}'
    """
    templates, schema = templates_from(prompt_flags), schema_from(schema_flags)
    if schema is None:
        raise ConfigError("Say what an answer is, with --schema, --choice, --regex or --grammar.")
    options = parse_options(option, {"system": system, "progress": progress})
    args = EngineArgs(model, **parse_engine_arguments(engine))

    files = [LabelFile(path, input_flags) for path in inputs]
    rows = [row for file in read_labels(files, templates, schema, label) for row in file.rows]
    pairs = pairs_of(rows)
    try:
        with warnings_as_notices():
            anyio.run(partial(tuning.tune, args, pairs, schema=schema, out=output, **options))
    except BadPairs as error:
        raise BadRows([f"{rows[at].place}: {why}" for at, why in error.problems.items()]) from None
    print_notice(f"Use it with --lora {shlex.quote(str(output))}, and the same --prompt.")
