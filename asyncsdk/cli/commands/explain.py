"""`asyncsdk explain`: prints the plan for a schema, or the format of a model."""

import asyncio
import json
from typing import Annotated

from typer import Option

from asyncsdk import ConfigError, EngineArgs
from asyncsdk.cli.arguments import options_from, parse_engine_arguments, previews
from asyncsdk.cli.flags import (
    BackendFlag,
    EngineFlag,
    RequestFlags,
    SchemaFlags,
    expand_flag_groups,
    flag,
)
from asyncsdk.cli.schemas import plan_for, schema_from
from asyncsdk.engines.rendering.weightless import format_of
from asyncsdk.formats.describing import describe, facts_of


@expand_flag_groups
def explain(
    schema_flags: SchemaFlags,
    backend: BackendFlag = "auto",
    system: Annotated[str | None, flag("A system message, for the prompt shown.", "TEXT")] = None,
    prompt: Annotated[str | None, flag("The user's text, for the prompt shown.", "TEXT")] = None,
    model: Annotated[
        str | None, flag("A hub id or a folder, whose format to show.", "NAME", "--model", "-m")
    ] = None,
    engine: EngineFlag = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say how a schema would be enforced, or how a model thinks and calls tools. No weights load.

    \b
    Examples:
      asyncsdk explain --schema invoice.json
      asyncsdk explain --schema billing:Invoice --backend xgrammar --json
      asyncsdk explain --model Qwen/Qwen3-8B
    """
    schema = schema_from(schema_flags)
    if model is not None:
        if schema is not None or system or prompt or backend != "auto":
            raise ConfigError("--model takes only --engine and --json. Explain a schema by itself.")
        return _explain_model(EngineArgs(model, **parse_engine_arguments(engine)), as_json=as_json)
    if engine:
        raise ConfigError("--engine needs --model.")
    if schema is None:
        raise ConfigError("Give one of --schema, --regex, --choice and --grammar, or --model.")
    options = options_from(RequestFlags(backend=backend, system=system), schema)
    plan = plan_for(schema, options)
    with previews(schema, options) as preview:
        whole_prompt = preview(prompt or "<the text>")
    if as_json:
        rules = [rule._asdict() for rule in plan.unenforced]
        shown = {"whole_prompt": whole_prompt} if prompt or system else {}
        print(json.dumps({"backend": plan.backend, "unenforced": rules, **shown}))
        return
    print(f"Backend: {plan.backend}")
    if plan.unenforced:
        print("Checked only once the answer is complete:")
    else:
        print("Every rule of the schema is enforced while the model writes.")
    for rule in plan.unenforced:
        print(f"  {rule.path}  {rule.keyword}")
    print(f"\nThe prompt, before the model's chat template:\n\n{whole_prompt}")


def _explain_model(args: EngineArgs, *, as_json: bool) -> None:
    format = asyncio.run(format_of(args))
    if as_json:
        print(json.dumps(facts_of(format), ensure_ascii=False))
    else:
        print(describe(format))
