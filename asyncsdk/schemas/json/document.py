"""`Document`: a parsed and checked JSON Schema of any draft."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

import jsonschema
from referencing import Registry

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.json.subschemas import BY_NAME, FOR_CONTENTS, FOR_SAME_VALUE, NOTHING, Node
from asyncsdk.schemas.json.validators import FORMAT_CHECKER, EnumValues, bounded_validator_class
from asyncsdk.schemas.regex import check_unrolled_size, compile_pattern, unrolled_size

DRAFTS: dict[int, Any] = {
    2020: jsonschema.Draft202012Validator,
    2019: jsonschema.Draft201909Validator,
    7: jsonschema.Draft7Validator,
    6: jsonschema.Draft6Validator,
    4: jsonschema.Draft4Validator,
    3: jsonschema.Draft3Validator,
}
"""jsonschema's validator class for each draft, newest first."""
BROKEN_SCHEMA_ERRORS: tuple[type[Exception], ...] = (
    *(TypeError, ValueError, AttributeError, ArithmeticError),
    *(re.error, jsonschema.exceptions.UnknownType),
)
"""What using a broken subschema can raise.

The check against a draft misses subschemas under unknown keywords, or those of another draft.
"""


@contextmanager
def refusing_broken_parts() -> Iterator[None]:
    """Turn the errors that a broken subschema causes in the block into `SchemaError`."""
    try:
        yield
    except BROKEN_SCHEMA_ERRORS as error:
        raise SchemaError(f"A part of the schema is broken: {error!s:.300}") from error


class Document:
    """Holds a schema's root, and validates values in bounded time."""

    def __init__(self, text: str, *, trusted: bool = False) -> None:
        """Parse and check a schema. A `trusted` one skips the slow check against its draft."""
        limits.check("schema", len(text), limits.SCHEMA_CHARACTERS, "characters")
        self.text = text
        try:
            schema = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise SchemaError(f"The schema is not JSON: {error}") from None
        limits.check_schema(schema)
        limits.check_encodable("schema", json.dumps(schema, ensure_ascii=False))
        named_draft = _named_draft(schema)
        self.draft = 2020 if trusted else _checked_draft(schema, named_draft)
        with refusing_broken_parts():
            self.root = Node.root(schema, self.draft)
            _check_reachable(self.root)
        # A trusted schema comes from a Python type, whose patterns keep Python's meaning.
        bounded = bounded_validator_class(
            DRAFTS[self.draft], any_draft=named_draft is None, strict_end=not trusted
        )
        # An empty registry never fetches a reference.
        self._validator = bounded(schema, registry=Registry(), format_checker=FORMAT_CHECKER)

    def errors(self, instance: Any) -> Iterator[jsonschema.ValidationError]:
        """Yield each way in which a value breaks the schema. May raise `TimeoutError`."""
        yield from self._validator.iter_errors(instance)

    def allows(self, node: Node, instance: Any) -> bool:
        """Whether a value satisfies one subschema."""
        errors = self._validator.descend(instance, node.keywords, resolver=node.resolver)
        return next(errors, None) is None


def _named_draft(schema: Any) -> int | None:
    """Return the draft that the schema's `$schema` names, if it names one."""
    if isinstance(schema, dict) and isinstance(address := schema.get("$schema"), str):
        for draft in DRAFTS:
            marker = f"draft-0{draft}" if draft < 10 else f"draft/{draft}-"
            if marker in address:
                return draft
    return None


def _checked_draft(schema: Any, named: int | None) -> int:
    """Return the `named` draft, or else the newest under which the schema is valid.

    Raises `SchemaError` if the schema is not valid under that draft.
    """
    # Draft 3 accepts misspelt types, so it is used only if the schema names it.
    candidates = [named] if named else [draft for draft in DRAFTS if draft != 3]
    for draft in candidates:
        if _meta_validator(draft).is_valid(schema):
            return draft
    problems = _meta_validator(candidates[0]).iter_errors(schema)
    problem = next(problems)
    with suppress(TypeError):  # `best_match` fails where draft 3 has a schema as a type.
        problem = jsonschema.exceptions.best_match([problem, *islice(problems, 100)])
    route = [str(key) for key in problem.absolute_path]
    while route and route[-1].isdigit():
        route.pop()
    raise SchemaError(
        f"The schema is broken at {'/'.join(['#', *route])}: {problem.message:.300}",
        path="/".join(["#", *route[:-1]]),
        keyword=route[-1] if route else None,
    )


@cache
def _meta_validator(draft: int) -> Any:
    return bounded_validator_class(DRAFTS[draft])(DRAFTS[draft].META_SCHEMA)


def _check_reachable(root: Node) -> None:
    """Check the references, patterns and size of every subschema that the root can reach."""
    # For each subschema, the others that apply to the same value. All are given by identity.
    applied_with: dict[int, list[int]] = {}
    includes: dict[int, list[int]] = {}
    paths: dict[int, str] = {}
    patterns: set[str] = set()
    unrolled = 0
    pending = [root]
    while pending:
        node = pending.pop()
        identity = id(node.keywords)
        if identity in paths:
            continue
        paths[identity] = node.path
        _prepare(node.keywords)
        for pattern in _checked_patterns(node):
            if pattern not in patterns:
                patterns.add(pattern)
                unrolled += unrolled_size(pattern)
                check_unrolled_size("set of patterns", unrolled)
        includes[identity] = [id(other.keywords) for other in node.included()]
        applied = node.targets() + node.children(*FOR_SAME_VALUE)
        applied_with[identity] = [id(other.keywords) for other in applied]
        pending += applied + node.children(*FOR_CONTENTS, *BY_NAME)
    _check_no_cycle(includes, paths)
    visits: dict[int, int] = {}
    for identity in reversed(applied_with):
        _count_visits(identity, applied_with, visits)


def _prepare(keywords: Any) -> None:
    """Make a subschema ready for validation, in place."""
    keywords.pop("$schema", None)  # The whole document is read under one draft.
    if keywords is not NOTHING and isinstance(keywords.get("enum"), list):
        keywords["enum"] = EnumValues(keywords["enum"])


def _checked_patterns(node: Node) -> Iterator[str]:
    """Yield the node's own patterns. Raises `SchemaError` for one that is broken."""
    for keyword in ("pattern", "patternProperties"):
        value = node.keywords.get(keyword)
        for pattern in [value] if isinstance(value, str) else node.mapping(keyword):
            try:
                compile_pattern(pattern, strict_end=True)
            except SchemaError as error:
                message = f"{error} It is the {keyword} at {node.path}."
                raise SchemaError(message, path=node.path, keyword=keyword) from None
            yield pattern


def _check_no_cycle(includes: dict[int, list[int]], paths: dict[int, str]) -> None:
    """Refuse a subschema that includes itself, since no value could ever be checked against it."""
    try:
        TopologicalSorter(includes).prepare()
    except CycleError as error:
        cycle = [paths[identity] for identity in reversed(error.args[1])]
        raise SchemaError(
            f"The references form a cycle that describes no value: {' -> '.join(cycle):.300}. A "
            "schema may refer to itself only for a part of the value, such as a property or item.",
            path=cycle[0],
            keyword="$ref",
        ) from None


def _count_visits(identity: int, applied_with: dict[int, list[int]], visits: dict[int, int]) -> int:
    """Count the subschemas that validation visits for one value, once for each path to them."""
    if identity not in visits:
        visits[identity] = 1  # A cycle counts once.
        visits[identity] += sum(
            _count_visits(other, applied_with, visits) for other in applied_with[identity]
        )
        limits.check("schema", visits[identity], limits.SCHEMA_VISITS, "subschemas for one value")
    return visits[identity]
