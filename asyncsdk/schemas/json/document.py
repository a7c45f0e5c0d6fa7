"""`Document`: a parsed and checked JSON Schema of any draft."""

import json
import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple
from urllib.parse import unquote

import jsonschema
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, limits
from asyncsdk.schemas.json.format_checks import FORMAT_CHECKER
from asyncsdk.schemas.json.validators import Members, bounded_validator_class
from asyncsdk.schemas.json.versions import DRAFTS, detect_draft, named_draft
from asyncsdk.schemas.regex import check_unrolled_size, compile_pattern, unrolled_size

# Keywords that hold subschemas: by name, for the same value, and for the value's children.
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_FOR_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends")
_FOR_CHILDREN = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
BROKEN_SCHEMA_ERRORS: tuple[type[Exception], ...] = (
    *(TypeError, ValueError, AttributeError, ArithmeticError),
    *(re.error, jsonschema.exceptions.UnknownType),
)
"""What using a broken subschema can raise.

The check against a draft misses subschemas under unknown keywords, or those of another draft.
"""


class Node(NamedTuple):
    """One subschema of a document. `id(node.keywords)` is its identity."""

    keywords: Mapping[str, Any]
    path: str
    """Its JSON pointer, such as `#/properties/tags`."""
    resolver: Any
    """Looks up references relative to this subschema."""


# The keywords of the schemas `true` and `false`.
ANYTHING: Mapping[str, Any] = {}
NOTHING: Mapping[str, Any] = {"enum": []}


class Document:
    """Gives access to a schema's subschemas, and validates values in bounded time."""

    def __init__(self, source: str, *, trusted: bool = False) -> None:
        """Parse and check a schema. A `trusted` one skips the slow check against its draft."""
        limits.check("schema", len(source), limits.SCHEMA_CHARACTERS, "characters")
        self.source = source
        try:
            schema = json.loads(source)
        except (ValueError, RecursionError) as error:
            raise SchemaError(f"The schema is not JSON: {error}") from None
        limits.check_schema(schema)
        limits.check_encodable("schema", json.dumps(schema, ensure_ascii=False))
        any_draft = named_draft(schema) is None
        self.draft = 2020 if trusted else detect_draft(schema)
        validator_class = DRAFTS[self.draft]
        self._specification = specification_with(validator_class.ID_OF(validator_class.META_SCHEMA))
        resource: Resource[Any] = self._specification.create_resource(schema)
        registry: Registry[Any] = Registry()  # An empty registry never fetches a reference.
        try:
            self.root = _node(schema, "#", registry.resolver_with_root(resource))
            self._check_reachable()
        except BROKEN_SCHEMA_ERRORS as error:
            raise SchemaError(f"A part of the schema is broken: {error!s:.300}") from error
        # A trusted schema comes from a Python type, whose patterns keep Python's meaning.
        bounded = bounded_validator_class(
            validator_class, any_draft=any_draft, strict_end=not trusted
        )
        self._validator = bounded(schema, registry=registry, format_checker=FORMAT_CHECKER)

    def child(self, node: Node, *steps: str | int) -> Node:
        """Return the subschema at some keys and indexes below a node."""
        budget.step()
        schema: Any = node.keywords
        for step in steps:
            schema = schema[step]
        resolver = node.resolver
        if isinstance(schema, dict):
            resolver = resolver.in_subresource(self._specification.create_resource(schema))
        escaped = (str(step).replace("~", "~0").replace("/", "~1") for step in steps)
        return _node(schema, "/".join((node.path, *escaped)), resolver)

    def children(self, node: Node, keyword: str) -> list[Node]:
        """Return the subschemas under a keyword, whether it holds one or a list of them."""
        value = node.keywords.get(keyword)
        if isinstance(value, list):
            return [self.child(node, keyword, index) for index in range(len(value))]
        return [self.child(node, keyword)] if isinstance(value, dict | bool) else []

    def targets(self, node: Node) -> list[Node]:
        """Return the subschemas that the node refers to."""
        found = []
        for keyword in _REFERENCES:
            if isinstance(reference := node.keywords.get(keyword), str):
                budget.step()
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

    def included(self, node: Node) -> list[Node]:
        """Return the subschemas that hold wherever the node does: by reference, or by `allOf`."""
        parts = self.targets(node)
        if not self.is_only_reference(node):
            for keyword in ("allOf", "extends") if self.draft == 3 else ("allOf",):
                parts += self.children(node, keyword)
        return parts

    def is_only_reference(self, node: Node) -> bool:
        """Whether the node is a `$ref` in a draft that ignores the keywords beside one."""
        return "$ref" in node.keywords and self.draft <= 7

    def errors(self, instance: Any) -> Iterator[jsonschema.ValidationError]:
        """Yield each way in which a value breaks the schema. May raise `TimeoutError`."""
        yield from self._validator.iter_errors(instance)

    def allows(self, node: Node, instance: Any) -> bool:
        """Whether a value satisfies one subschema."""
        errors = self._validator.descend(instance, node.keywords, resolver=node.resolver)
        return next(errors, None) is None

    def _check_reachable(self) -> None:
        """Check the references, patterns and size of every subschema that the root can reach."""
        # For each subschema, the others that apply to the same value. All are given by identity.
        applied_with: dict[int, list[int]] = {}
        includes: dict[int, list[int]] = {}
        paths: dict[int, str] = {}
        sources: set[str] = set()
        unrolled = 0
        pending = [self.root]
        while pending:
            node = pending.pop()
            keywords = node.keywords
            if id(keywords) in applied_with:
                continue
            if isinstance(keywords, dict):
                # The whole document is read under one draft.
                keywords.pop("$schema", None)
                if keywords is not NOTHING and isinstance(keywords.get("enum"), list):
                    keywords["enum"] = Members(keywords["enum"])
            for keyword in ("pattern", "patternProperties"):
                for source in _checked_patterns(node, keyword):
                    unrolled += 0 if source in sources else unrolled_size(source)
                    sources.add(source)
                    check_unrolled_size("set of patterns", unrolled)
            paths[id(keywords)] = node.path
            includes[id(keywords)] = [id(part.keywords) for part in self.included(node)]
            parts = self.targets(node)
            parts += [part for keyword in _FOR_SAME_VALUE for part in self.children(node, keyword)]
            applied_with[id(keywords)] = [id(part.keywords) for part in parts]
            pending += parts
            for keyword in _FOR_CHILDREN:
                pending += self.children(node, keyword)
            for keyword in _BY_NAME:
                if isinstance(named := keywords.get(keyword), dict):
                    names = [name for name, value in named.items() if isinstance(value, dict)]
                    pending += [self.child(node, keyword, name) for name in names]
        _check_no_cycle(includes, paths)
        visits: dict[int, int] = {}
        for identity in reversed(applied_with):
            _count_visits(identity, applied_with, visits)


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


def _node(schema: Any, path: str, resolver: Any) -> Node:
    if not isinstance(schema, dict):
        schema = NOTHING if schema is False else ANYTHING
    return Node(schema, path, resolver)


def _checked_patterns(node: Node, keyword: str) -> Iterator[str]:
    """Yield the patterns under a keyword. Raises `SchemaError` for one that is broken."""
    value = node.keywords.get(keyword)
    for pattern in [value] if isinstance(value, str) else value if isinstance(value, dict) else ():
        try:
            compile_pattern(pattern, strict_end=True)
        except SchemaError as error:
            message = f"{error} It is the {keyword} at {node.path}."
            raise SchemaError(message, path=node.path, keyword=keyword) from None
        yield pattern
