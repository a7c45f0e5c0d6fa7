"""A checked JSON Schema of any draft, with its references and a validator that cannot hang."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

import jsonschema
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, checkers, limits, patterns

# A schema that names no draft is read as the newest one under which it is valid.
_DRAFTS: dict[int, Any] = {
    2020: jsonschema.Draft202012Validator,
    2019: jsonschema.Draft201909Validator,
    7: jsonschema.Draft7Validator,
    6: jsonschema.Draft6Validator,
    4: jsonschema.Draft4Validator,
    3: jsonschema.Draft3Validator,
}
_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends")
_NESTED = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
MALFORMED: tuple[type[Exception], ...] = (
    *(TypeError, ValueError, AttributeError, ArithmeticError),
    *(re.error, jsonschema.exceptions.UnknownType),
)
"""What a broken part raises. A draft checks neither other drafts' keywords nor unknown ones."""


class Node(NamedTuple):
    """A subschema, where it stands, and what its references are relative to."""

    keywords: Mapping[str, Any]
    path: str
    resolver: Any


ANYTHING: Mapping[str, Any] = {}
NOTHING: Mapping[str, Any] = {"enum": []}


class Document:
    def __init__(self, source: str, *, trusted: bool = False) -> None:
        """Parse and check a schema. A `trusted` one skips the slow check against its draft."""
        limits.check("schema", len(source), limits.SCHEMA_CHARACTERS, "characters")
        self.source = source
        try:
            schema = json.loads(source)
        except (ValueError, RecursionError) as error:
            raise SchemaError(f"The schema is not JSON: {error}") from None
        limits.check_schema(schema)
        self.draft = 2020 if trusted else _checked_draft(schema)
        stock = _DRAFTS[self.draft]
        self._specification = specification_with(stock.ID_OF(stock.META_SCHEMA))
        resource: Resource[Any] = self._specification.create_resource(schema)
        registry: Registry[Any] = Registry()  # It has no way to fetch anything.
        try:
            self.root = _node(schema, "#", registry.resolver_with_root(resource))
            self._check_reachable()
        except MALFORMED as error:
            raise SchemaError(f"A part of the schema is broken: {error!s:.300}") from error
        self._validator = checkers.bounded(stock)(
            schema, registry=registry, format_checker=_DRAFTS[2020].FORMAT_CHECKER
        )

    def child(self, node: Node, *steps: str | int) -> Node:
        budget.spend()
        schema: Any = node.keywords
        for step in steps:
            schema = schema[step]
        resolver = node.resolver
        if isinstance(schema, dict):
            resolver = resolver.in_subresource(self._specification.create_resource(schema))
        escaped = (str(step).replace("~", "~0").replace("/", "~1") for step in steps)
        return _node(schema, "/".join((node.path, *escaped)), resolver)

    def children(self, node: Node, keyword: str) -> list[Node]:
        """The subschemas under a keyword, whether it holds one or a list of them."""
        value = node.keywords.get(keyword)
        if isinstance(value, list):
            return [self.child(node, keyword, index) for index in range(len(value))]
        return [self.child(node, keyword)] if isinstance(value, dict | bool) else []

    def targets(self, node: Node) -> list[Node]:
        """What the node refers to."""
        found = []
        for keyword in REFERENCES:
            if isinstance(reference := node.keywords.get(keyword), str):
                budget.spend()
                try:
                    resolved = node.resolver.lookup(reference)
                except (Unresolvable, ValueError, TypeError, AttributeError):
                    resolved = None
                if resolved is None or not isinstance(resolved.contents, dict | bool):
                    raise SchemaError(
                        f"{keyword} {reference!r} at {node.path} points to no schema in this "
                        "document. Remote references are never fetched.",
                        path=node.path,
                        keyword=keyword,
                    )
                found.append(_node(resolved.contents, unquote(reference), resolved.resolver))
        return found

    def errors(self, instance: Any) -> Iterator[jsonschema.ValidationError]:
        """May raise `TimeoutError`, if a pattern takes too long."""
        yield from self._validator.iter_errors(instance)

    def allows(self, node: Node, instance: Any) -> bool:
        errors = self._validator.descend(instance, node.keywords, resolver=node.resolver)
        return next(errors, None) is None

    def _check_reachable(self) -> None:
        beside: dict[int, list[int]] = {}
        sources: set[str] = set()
        unrolled = 0
        pending = [self.root]
        while pending:
            node = pending.pop()
            keywords = node.keywords
            if id(keywords) in beside:
                continue
            if isinstance(keywords, dict):
                # The whole document is read under one draft.
                keywords.pop("$schema", None)
            for keyword in ("pattern", "patternProperties"):
                for source in _checked_patterns(node, keyword):
                    unrolled += 0 if source in sources else patterns.unrolled_size(source)
                    sources.add(source)
                    patterns.check_unrolled("set of patterns", unrolled)
            parts = self.targets(node)
            parts += [part for keyword in _IN_PLACE for part in self.children(node, keyword)]
            beside[id(keywords)] = [id(part.keywords) for part in parts]
            pending += parts
            for keyword in _NESTED:
                pending += self.children(node, keyword)
            for keyword in _MAPS:
                if isinstance(named := keywords.get(keyword), dict):
                    names = [name for name, value in named.items() if isinstance(value, dict)]
                    pending += [self.child(node, keyword, name) for name in names]
        visits: dict[int, int] = {}
        for place in reversed(beside):
            _count_visits(place, beside, visits)


def _count_visits(place: int, beside: dict[int, list[int]], visits: dict[int, int]) -> int:
    """Validation meets a subschema again for each path of references that leads to it."""
    if place not in visits:
        visits[place] = 1  # A cycle counts once.
        visits[place] += sum(_count_visits(it, beside, visits) for it in beside[place])
        limits.check("schema", visits[place], limits.SCHEMA_VISITS, "subschemas for one value")
    return visits[place]


def _node(schema: Any, path: str, resolver: Any) -> Node:
    if not isinstance(schema, dict):
        schema = NOTHING if schema is False else ANYTHING
    return Node(schema, path, resolver)


def _checked_draft(schema: Any) -> int:
    candidates = _DRAFTS
    if isinstance(schema, dict) and isinstance(address := schema.get("$schema"), str):
        for number, draft in _DRAFTS.items():
            if (f"draft-0{number}" if number < 10 else f"draft/{number}-") in address:
                candidates = {number: draft}
    for number, draft in candidates.items():
        # Draft 3 lets unknown types through, so it has to be named.
        if (number > 3 or len(candidates) == 1) and _meta_validator(draft).is_valid(schema):
            return number
    problems = _meta_validator(next(iter(candidates.values()))).iter_errors(schema)
    problem = next(problems)
    with suppress(TypeError):  # It cannot rank errors under draft 3's schemas that stand for types.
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
    return checkers.bounded(draft)(draft.META_SCHEMA)


def _checked_patterns(node: Node, keyword: str) -> Iterator[str]:
    value = node.keywords.get(keyword)
    for pattern in [value] if isinstance(value, str) else value if isinstance(value, dict) else ():
        try:
            patterns.compile_checked(pattern)
        except SchemaError as error:
            message = f"{error} It is the {keyword} at {node.path}."
            raise SchemaError(message, path=node.path, keyword=keyword) from None
        yield pattern
