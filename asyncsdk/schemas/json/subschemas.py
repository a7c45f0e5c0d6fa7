"""The keywords of JSON Schema, and the one way to walk subschemas and follow references.

A `Node` is a subschema of a caller's schema. It knows its path, its draft and its references.
`walk` is for plain dicts whose subschemas all lie in place, such as a lowered schema.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from referencing import Registry, Specification
from referencing import jsonschema as drafts
from referencing.exceptions import Unresolvable

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.types.paths import Path, pointer_of

JsonSchema = dict[str, Any]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
ABSENT = "$absent"
"""An internal keyword. Its value is a key that the object must not have."""
UNENFORCED = "$unenforced"
"""An internal keyword. It names the rules of a Python type that only validation can check."""
NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
TYPE_KEYWORDS = {
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties"),
        *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties", ABSENT),
    ),
    "array": (
        *("items", "prefixItems", "unevaluatedItems"),
        *("minItems", "maxItems", "uniqueItems", "contains"),
    ),
    "string": ("pattern", "minLength", "maxLength"),
    "number": (*NUMBER_BOUNDS, "multipleOf", "divisibleBy"),
}
"""The keywords that apply to one type of value."""

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
DEFINITIONS = ("$defs", "definitions")
"""Keywords that hold subschemas by name, only so that references can point to them."""
BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
"""Keywords that hold a subschema for each key, or for each pattern of keys."""
FOR_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends")
"""Keywords that hold one subschema or a list of them, which describe the value itself."""
FOR_CONTENTS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
"""Keywords that hold one subschema or a list of them, which describe its items, keys or values."""

# The keywords of the schemas `true` and `false`.
ANYTHING: Mapping[str, Any] = {}
NOTHING: Mapping[str, Any] = {"enum": []}

_NAMING = frozenset((*BY_NAME, *DEFINITIONS))
_HOLDING = _NAMING.union(FOR_SAME_VALUE, FOR_CONTENTS)
_NULLABLE = {"nullable": True}
_SPECIFICATIONS: dict[int, Specification[Any]] = {
    2020: drafts.DRAFT202012,
    2019: drafts.DRAFT201909,
    7: drafts.DRAFT7,
    6: drafts.DRAFT6,
    4: drafts.DRAFT4,
    3: drafts.DRAFT3,
}


def _held_by(schema: Mapping[str, Any], keyword: str) -> list[tuple[Path, Any]]:
    """Return each subschema under a keyword, with the route to it."""
    value = schema.get(keyword)
    if keyword in _NAMING:
        named = value.items() if isinstance(value, dict) else ()
        # `dependencies` also holds lists of keys.
        return [((keyword, name), held) for name, held in named if isinstance(held, dict | bool)]
    if isinstance(value, list):
        return [((keyword, index), held) for index, held in enumerate(value)]
    return [((keyword,), value)] if isinstance(value, dict | bool) else []


def walk(schema: JsonSchema) -> Iterator[JsonSchema]:
    """Yield a schema and each subschema in it that is a dict. No reference is followed.

    The caller may change each one before its own subschemas are read.
    """
    pending = [schema]
    for current in pending:
        yield current
        for keyword in current:
            if keyword in _HOLDING:
                pending += [held for _, held in _held_by(current, keyword) if type(held) is dict]


def definition_name(reference: str) -> str:
    """Return the key in `$defs` that a reference of a lowered schema points to."""
    return reference.removeprefix("#/$defs/")


class Node(NamedTuple):
    """One subschema of a document. `id(node.keywords)` is its identity."""

    keywords: Mapping[str, Any]
    path: str
    """Its JSON pointer, such as `#/properties/tags`."""
    draft: int
    """The draft of JSON Schema that the whole document is read under, such as 7 or 2020."""
    resolver: Any
    """Looks up references relative to this subschema."""

    @classmethod
    def root(cls, schema: Any, draft: int) -> "Node":
        registry: Registry[Any] = Registry()  # An empty registry never fetches a reference.
        resolver = registry.resolver_with_root(_SPECIFICATIONS[draft].create_resource(schema))
        return cls(_keywords_of(schema), "#", draft, resolver)

    @property
    def is_only_reference(self) -> bool:
        """Whether it is a `$ref` in a draft that ignores the keywords beside one."""
        return "$ref" in self.keywords and self.draft <= 7

    @property
    def is_nullable(self) -> bool:
        """Whether it has OpenAPI's `nullable: true`, which allows null whatever else it says."""
        return self.keywords.get("nullable") is True

    def mapping(self, keyword: str) -> dict[str, Any]:
        """Return the object under a keyword, or an empty one."""
        value = self.keywords.get(keyword)
        return value if isinstance(value, dict) else {}

    def required_keys(self) -> list[str]:
        """Return the keys that it requires. Draft 3 has a flag on each property instead."""
        if self.draft == 3:
            properties = self.mapping("properties")
            return [name for name, subschema in properties.items() if subschema.get("required")]
        names = self.keywords.get("required")
        return names if isinstance(names, list) else []

    def child(self, *route: str | int) -> "Node":
        """Return the subschema that some keys and indexes lead to."""
        limits.count_steps()
        schema: Any = self.keywords
        for key in route:
            schema = schema[key]
        resolver = self.resolver
        if isinstance(schema, dict):
            resolver = resolver.in_subresource(_SPECIFICATIONS[self.draft].create_resource(schema))
        return Node(_keywords_of(schema), self.path + pointer_of(route), self.draft, resolver)

    def children(self, *keywords: str) -> list["Node"]:
        """Return the subschemas under some keywords, in that order."""
        return [
            self.child(*route)
            for keyword in keywords
            if keyword in self.keywords
            for route, _ in _held_by(self.keywords, keyword)
        ]

    def item_subschemas(self) -> tuple[list["Node"], list["Node"]]:
        """Return the subschemas for the first items of an array, and those for the rest."""
        if isinstance(self.keywords.get("items"), list):
            return self.children("items"), self.children("additionalItems")
        if self.draft < 2020 and "items" in self.keywords:
            return [], self.children("items")  # These drafts have no `prefixItems`.
        return self.children("prefixItems"), self.children("items")

    def targets(self) -> list["Node"]:
        """Return the subschemas that it refers to. Raises `SchemaError` if one is missing."""
        return [
            self._target(keyword, reference)
            for keyword in REFERENCES
            if isinstance(reference := self.keywords.get(keyword), str)
        ]

    def included(self) -> list["Node"]:
        """Return the subschemas that hold wherever it does: by reference, or by `allOf`."""
        if self.is_only_reference:
            return self.targets()
        keywords = ("allOf", "extends") if self.draft == 3 else ("allOf",)
        return self.targets() + self.children(*keywords)

    def _target(self, keyword: str, reference: str) -> "Node":
        limits.count_steps()
        try:
            found = self.resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            found = None
        if found is None or not isinstance(found.contents, dict | bool):
            raise SchemaError(
                f"{keyword} {reference!r} at {self.path} points to no schema in this "
                "document. Remote references are never fetched.",
                path=self.path,
                keyword=keyword,
            )
        return Node(_keywords_of(found.contents), unquote(reference), self.draft, found.resolver)


def children_of_all(nodes: Iterable[Node], keyword: str) -> list[Node]:
    """Return the subschemas that any of the nodes has under a keyword."""
    return [child for node in nodes for child in node.children(keyword)]


def flatten(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes and all that they include, except those that state no rule themselves."""
    flat: dict[int, Node] = {}
    seen: set[int] = set()

    def visit(node: Node) -> None:
        if not node.keywords or id(node.keywords) in seen:
            return
        seen.add(id(node.keywords))
        for included in node.included():
            visit(included)
        if node.is_only_reference:
            if node.is_nullable:
                flat[id(_NULLABLE)] = node._replace(keywords=_NULLABLE)
        elif node.keywords.keys() - {"$ref", "title", *DEFINITIONS}:
            flat[id(node.keywords)] = node

    for node in nodes:
        visit(node)
    return list(flat.values())


def _keywords_of(schema: Any) -> Mapping[str, Any]:
    if isinstance(schema, dict):
        return schema
    return NOTHING if schema is False else ANYTHING
