"""Finds which draft of JSON Schema a schema follows, and checks the schema against that draft."""

from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import jsonschema

from asyncsdk.errors import SchemaError
from asyncsdk.schemas.json.validators import bounded_validator_class

DRAFTS: dict[int, Any] = {
    2020: jsonschema.Draft202012Validator,
    2019: jsonschema.Draft201909Validator,
    7: jsonschema.Draft7Validator,
    6: jsonschema.Draft6Validator,
    4: jsonschema.Draft4Validator,
    3: jsonschema.Draft3Validator,
}
"""jsonschema's validator class for each draft, newest first."""


def named_draft(schema: Any) -> int | None:
    """Return the draft that the schema's `$schema` names, if it names one."""
    if isinstance(schema, dict) and isinstance(address := schema.get("$schema"), str):
        for number in DRAFTS:
            if (f"draft-0{number}" if number < 10 else f"draft/{number}-") in address:
                return number
    return None


def detect_draft(schema: Any) -> int:
    """Return the draft that the schema names, or else the newest under which it is valid.

    Raises `SchemaError` if the schema is not valid under that draft.
    """
    named = named_draft(schema)
    candidates = DRAFTS if named is None else {named: DRAFTS[named]}
    for number, draft in candidates.items():
        # Draft 3 accepts misspelt types, so it is used only if the schema names it.
        if (number > 3 or len(candidates) == 1) and _meta_validator(draft).is_valid(schema):
            return number
    problems = _meta_validator(next(iter(candidates.values()))).iter_errors(schema)
    problem = next(problems)
    with suppress(TypeError):  # `best_match` fails where draft 3 has a schema as a type.
        problem = jsonschema.exceptions.best_match([problem, *islice(problems, 100)])
    steps = [str(step) for step in problem.absolute_path]
    while steps and steps[-1].isdigit():
        steps.pop()
    path, keyword = "/".join(["#", *steps[:-1]]), steps[-1] if steps else None
    raise SchemaError(
        f"The schema is broken at {'/'.join(['#', *steps])}: {problem.message:.300}",
        path=path,
        keyword=keyword,
    )


@cache
def _meta_validator(draft: Any) -> Any:
    return bounded_validator_class(draft)(draft.META_SCHEMA)
