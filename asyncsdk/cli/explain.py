"""`asyncsdk explain`."""

import importlib.util
import json
from typing import Annotated

from typer import Option

from asyncsdk import ConfigError, Plan
from asyncsdk.cli import flags
from asyncsdk.cli.arguments import schema_from
from asyncsdk.cli.reporting import note
from asyncsdk.options import check_options
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.spec import Backend, Spec


@flags.with_groups
def explain(
    constraint: flags.Constraint,
    backend: flags.Backend = "auto",
    as_json: Annotated[bool, Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Say how a schema would be enforced. This needs no model.

    \b
    Examples:
      asyncsdk explain --schema invoice.json
      asyncsdk explain --schema billing:Invoice --backend xgrammar --json
    """
    schema = schema_from(constraint)
    if schema is None:
        raise ConfigError("Give one of --schema, --regex, --choice and --grammar.")
    plan = _plan(constraint_for(schema).spec, check_options({"backend": backend})["backend"])
    if as_json:
        rules = [rule._asdict() for rule in plan.unenforced]
        print(json.dumps({"backend": plan.backend, "unenforced": rules}))
        return
    print(f"Backend: {plan.backend}")
    if not plan.unenforced:
        print("Every rule of the schema is enforced while the model writes.")
        return
    print("Checked only once the answer is complete:")
    for rule in plan.unenforced:
        print(f"  {rule.path}  {rule.keyword}")


def _plan(spec: Spec, backend: Backend) -> Plan:
    if importlib.util.find_spec("llguidance") is None:
        from asyncsdk.schemas.programs import program_for

        note("The backends are not installed, so the schema was rewritten but not compiled.")
        name = "llguidance" if backend == "auto" else backend
        return Plan(name, program_for(spec, name).unenforced)

    from asyncsdk.decoding.router import router_without_a_model
    from asyncsdk.decoding.wire import Guidance

    compiled = router_without_a_model().route(Guidance(spec, backend)).result()
    return Plan(compiled.backend, compiled.program.unenforced)
