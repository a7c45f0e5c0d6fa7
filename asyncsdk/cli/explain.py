"""`asyncsdk explain`: prints the plan for a schema."""

import json
from typing import Annotated

from typer import Option

from asyncsdk import ConfigError
from asyncsdk.cli.arguments import options_from
from asyncsdk.cli.flags import BackendFlag, RequestFlags, SchemaFlags, expand_flag_groups, flag
from asyncsdk.cli.previews import previews
from asyncsdk.cli.schemas import plan_for, schema_from


@expand_flag_groups
def explain(
    schema_flags: SchemaFlags,
    backend: BackendFlag = "auto",
    system: Annotated[str | None, flag("A system message, for the prompt shown.", "TEXT")] = None,
    prompt: Annotated[str | None, flag("The user's text, for the prompt shown.", "TEXT")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Say how a schema would be enforced, and show the whole prompt. This needs no model.

    \b
    Examples:
      asyncsdk explain --schema invoice.json
      asyncsdk explain --schema billing:Invoice --backend xgrammar --json
    """
    schema = schema_from(schema_flags)
    if schema is None:
        raise ConfigError("Give one of --schema, --regex, --choice and --grammar.")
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
