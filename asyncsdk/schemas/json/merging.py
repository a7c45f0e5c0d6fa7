"""Merges the keywords of subschemas that must all hold into one shape."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.forms import QUOTE_FORMAT
from asyncsdk.schemas.json import formats
from asyncsdk.schemas.json.document import Document
from asyncsdk.schemas.json.shapes import Shape, StringPattern, dumps
from asyncsdk.schemas.json.subschemas import (
    ABSENT,
    ANYTHING,
    DEFINITIONS,
    NOTHING,
    NUMBER_BOUNDS,
    TYPE_KEYWORDS,
    TYPES,
    Node,
    children_of_all,
    flatten,
)
from asyncsdk.schemas.json.validators import EnumValues, comparable
from asyncsdk.schemas.regex import pattern_occurs
from asyncsdk.types import Rule

# Checking a flattened list of nodes needs none of these, once the enums have been intersected.
_NEEDS_NO_CHECK = {"enum", "allOf", "$ref", "title", "description", *DEFINITIONS}
_UNLISTED = object()


class EnumFilter:
    """Filters listed values, in time that is linear in the lengths of the lists."""

    def __init__(self, document: Document) -> None:
        self.rejecting_nodes: set[int] = set()
        """The identities of the nodes that ruled out a member of some enum."""
        self._document = document
        self._branch_indexes: dict[int, defaultdict[Hashable, list[Any]]] = {}

    def listed_values(self, nodes: list[Node]) -> list[Any] | None:
        """Return the `enum` or `const` values that all nodes allow, or `None` if none lists any.

        The nodes must have been flattened.
        """
        lists = [listed for node in nodes if (listed := _listed(node.keywords)) is not None]
        if not lists:
            return None
        values = list({dumps(value): value for value in lists[0]}.values())
        for listed in lists[1:]:
            members = listed if isinstance(listed, EnumValues) else EnumValues(listed)
            values = [value for value in values if comparable(value) in members.comparables]
        # A `oneOf` is asked last, so that it is recorded only if no other node rejects the value.
        for node in sorted(nodes, key=lambda node: "oneOf" in node.keywords):
            if node.keywords.keys() - _NEEDS_NO_CHECK:
                allowed = [value for value in values if self._allows(node, value)]
                if len(allowed) < len(values):
                    self.rejecting_nodes.add(id(node.keywords))
                values = allowed
        return values

    def _allows(self, node: Node, value: Any) -> bool:
        """Check a value, skipping the branches of a union that list only other values."""
        keywords = dict(node.keywords)
        for keyword in ("anyOf", "oneOf"):
            if isinstance(branches := keywords.get(keyword), list):
                index = self._branch_index(branches)
                keywords[keyword] = index.get(comparable(value), []) + index[_UNLISTED]
        return self._document.allows(node._replace(keywords=keywords), value)

    def _branch_index(self, branches: list[Any]) -> defaultdict[Hashable, list[Any]]:
        """Return the branches that list each value. The rest are under `_UNLISTED`."""
        if id(branches) not in self._branch_indexes:
            index = self._branch_indexes[id(branches)] = defaultdict(list)
            for branch in branches:
                is_plain = isinstance(branch, dict) and not branch.keys() & {"$ref", "nullable"}
                listed = _listed(branch) if is_plain else None
                for key in {_UNLISTED} if listed is None else set(map(comparable, listed)):
                    index[key].append(branch)
        return self._branch_indexes[id(branches)]


class Merger:
    """Fills in shapes. Rules that a shape cannot hold are added to `unenforced`.

    `shape_of` returns the shape of a child, given its subschemas and its parent's path.
    """

    def __init__(
        self,
        document: Document,
        enums: EnumFilter,
        unenforced: list[Rule],
        shape_of: Callable[[Sequence[Node], str], Shape],
    ) -> None:
        self._enums = enums
        self._document = document
        self._unenforced = unenforced
        self._shape_of = shape_of

    def fill(self, shape: Shape, nodes: list[Node]) -> None:
        """Give the shape the one type that the nodes allow, or make it a union of their types."""
        stated = [names for node in nodes if (names := _type_names(node)) is not None]
        kinds = _common_types(stated) if stated else _implied_types(nodes)
        if not stated and not kinds:
            return  # It allows any value.
        typed = [shape]
        if len(kinds) != 1:
            typed = [Shape(shape.path) for _ in kinds]
            shape.kind, shape.options = "union", typed
        for each, kind in zip(typed, kinds, strict=True):
            each.type_inferred = not stated
            self._fill_as(kind, each, nodes)

    def _fill_as(self, kind: str, shape: Shape, nodes: list[Node]) -> None:
        """Give the shape a JSON type, and the nodes' keywords for that type."""
        shape.kind = kind
        if kind == "object":
            self._fill_object(shape, nodes)
        elif kind == "array":
            self._fill_array(shape, nodes)
        elif kind == "string":
            self._fill_string(shape, nodes)
        elif kind in ("integer", "number"):
            self._fill_number(shape, nodes)
        for size, limit in limits.SIZES.items():
            if shape.bounds.get(f"min{size}", 0) > limit:
                message = f"`min{size}` at {shape.path} is too large: the limit is {limit:,}."
                raise SchemaError(message, path=shape.path, keyword=f"min{size}")
            if shape.bounds.get(f"max{size}", 0) > limit:
                del shape.bounds[f"max{size}"]
                self._unenforced.append(Rule(shape.path, f"max{size}"))

    def _fill_number(self, shape: Shape, nodes: list[Node]) -> None:
        for node in nodes:
            for keyword in NUMBER_BOUNDS:
                # Up to draft 4, `exclusiveMinimum: true` makes `minimum` exclusive.
                exclusive = "exclusive" + keyword.capitalize()
                bound = exclusive if node.keywords.get(exclusive) is True else keyword
                _tighten(shape, bound, node.keywords.get(keyword))
            keyword = "divisibleBy" if node.draft == 3 else "multipleOf"
            if step := node.keywords.get(keyword):
                known = shape.bounds.setdefault("multipleOf", step)
                if isinstance(known, int) and isinstance(step, int):
                    shape.bounds["multipleOf"] = math.lcm(known, step)
                elif known != step:
                    self._unenforced.append(Rule(node.path, keyword))
        if shape.bounds.get("multipleOf") == 1:
            shape.kind = "integer"
            del shape.bounds["multipleOf"]

    def _fill_string(self, shape: Shape, nodes: list[Node]) -> None:
        _tighten_size(shape, "Length", nodes)
        for node in nodes:
            if isinstance(pattern := node.keywords.get("pattern"), str):
                shape.patterns.append(StringPattern("pattern", pattern))
            if isinstance(name := node.keywords.get("format"), str):
                shape.format = name
                if name == QUOTE_FORMAT:
                    shape.quoted = True
                elif name in formats.PATTERNS:
                    shape.patterns.append(StringPattern("format", formats.PATTERNS[name]))
                else:
                    self._unenforced.append(Rule(node.path, "format"))

    def _fill_array(self, shape: Shape, nodes: list[Node]) -> None:
        _tighten_size(shape, "Items", nodes)
        layouts = []
        for node in nodes:
            layouts.append(node.item_subschemas())
            shape.unique |= node.keywords.get("uniqueItems") is True
            if "contains" in node.keywords:
                self._unenforced.append(Rule(node.path, "contains"))
                least = int(node.keywords.get("minContains", 1))
                shape.bounds["minItems"] = max(shape.bounds.get("minItems", 0), least)
        for index in range(max((len(prefix) for prefix, _ in layouts), default=0)):
            items = [item for prefix, rest in layouts for item in prefix[index : index + 1] or rest]
            shape.prefix.append(self._shape_of(items, shape.path))
        further = [item for _, rest in layouts for item in rest]
        unevaluated = [] if further else children_of_all(nodes, "unevaluatedItems")
        contained = children_of_all(nodes, "contains")
        too_few = shape.bounds.get("minItems", 0) > len(shape.prefix)
        if further or unevaluated or contained or too_few or not shape.prefix:
            shape.rest = self._shape_of(further or unevaluated, shape.path)
        if shape.rest and unevaluated and contained:  # `contains` evaluates the items that it fits.
            options = [self._shape_of([node], shape.path) for node in contained]
            shape.rest = Shape(shape.path, "union", options=[*options, shape.rest])

    def _fill_object(self, shape: Shape, nodes: list[Node]) -> None:
        _tighten_size(shape, "Properties", nodes)
        declared = [name for node in nodes for name in node.mapping("properties")]
        required = [name for node in nodes for name in node.required_keys()]
        shape.required = set(required)
        key_nodes = children_of_all(nodes, "propertyNames")
        allowed_keys = self._enums.listed_values(flatten(key_nodes))
        absent = [name for node in nodes if isinstance(name := node.keywords.get(ABSENT), str)]
        for name in dict.fromkeys([*declared, *required, *map(str, allowed_keys or ()), *absent]):
            value_nodes = [child for node in nodes for child in self._subschemas_for(node, name)]
            if not all(self._document.allows(node, name) for node in key_nodes):
                value_nodes = [key_nodes[0]._replace(keywords=NOTHING)]
            shape.properties[name] = self._shape_of(value_nodes, shape.path)
            if not value_nodes:
                self._leave_unevaluated(nodes, name)
        # If `propertyNames` lists the keys, all of them have just been added.
        if allowed_keys is None:
            self._fill_further_keys(shape, nodes, len(declared))
            if key_nodes and shape.is_open:
                self._restrict_keys(shape, flatten(key_nodes))

    def _leave_unevaluated(self, nodes: list[Node], name: str) -> None:
        """Leave `unevaluatedProperties` to validation, if no node declares the key."""
        # The rule cannot simply be applied: a branch that was not taken may evaluate the key.
        if not any(name in node.mapping("properties") for node in nodes):
            for node in nodes:
                if node.keywords.get("unevaluatedProperties") not in (None, True, {}):
                    self._unenforced.append(Rule(node.path, "unevaluatedProperties"))

    def _fill_further_keys(self, shape: Shape, nodes: list[Node], declared_count: int) -> None:
        """Decide which undeclared keys an object may have.

        An object that declares keys gets no others, unless the schema describes or needs them.
        """
        additional = [
            (node, child) for node in nodes for child in node.children("additionalProperties")
        ]
        for node in nodes:
            for pattern in node.mapping("patternProperties"):
                own = node.child("patternProperties", pattern)
                others = [child for owner, child in additional if owner is not node]
                shape.pattern_properties[pattern] = self._shape_of([own, *others], shape.path)
        further = [child for _, child in additional]
        further = further or children_of_all(nodes, "unevaluatedProperties")
        has_patterns = bool(shape.pattern_properties)
        closed = has_patterns or any("properties" in node.keywords for node in nodes)
        too_few = not has_patterns and shape.bounds.get("minProperties", 0) > declared_count
        if further or too_few or not closed:
            shape.rest = self._shape_of(further, shape.path)

    def _restrict_keys(self, shape: Shape, key_nodes: list[Node]) -> None:
        """Enforce `propertyNames` as a pattern for the further keys, as far as possible."""
        keywords = {key: value for node in key_nodes for key, value in node.keywords.items()}
        if keywords.get("format") == QUOTE_FORMAT:
            shape.quoted_keys = True
            del keywords["format"]
        pattern = keywords.pop("pattern", None) or formats.PATTERNS.get(keywords.get("format", ""))
        if pattern is None and keywords.keys() & {"minLength", "maxLength"}:
            least, most = keywords.pop("minLength", 0), keywords.pop("maxLength", "")
            pattern = rf"^[\s\S]{{{least},{most}}}$"
        if (
            len(key_nodes) > 1
            or keywords.keys() - {"type", "title", "description"}
            or keywords.get("type", "string") != "string"
            or (pattern and shape.pattern_properties)
        ):
            self._unenforced.append(Rule(shape.path, "propertyNames"))
        if pattern and shape.rest and not shape.pattern_properties:
            shape.pattern_properties, shape.rest = {pattern: shape.rest}, None

    def _subschemas_for(self, node: Node, name: str) -> list[Node]:
        """Return the subschemas that one node applies to the value under a key."""
        limits.count_steps()
        if node.keywords.get(ABSENT) == name:
            return [node._replace(keywords=NOTHING)]
        subschemas = []
        if name in node.mapping("properties"):
            subschemas.append(node.child("properties", name))
        for pattern in node.mapping("patternProperties"):
            if pattern_occurs(pattern, name, strict_end=True):
                subschemas.append(node.child("patternProperties", pattern))
        subschemas = subschemas or node.children("additionalProperties")
        return [subschema for subschema in subschemas if subschema.keywords is not ANYTHING]


def _listed(keywords: Mapping[str, Any]) -> list[Any] | None:
    if isinstance(listed := keywords.get("enum"), list):
        return listed
    return [keywords["const"]] if "const" in keywords else None


def _type_names(node: Node) -> list[str] | None:
    """Return the names under `type`, or `None` if every type is allowed."""
    # Draft 3 also has the type `any`, and allows a schema in place of a name.
    stated = node.keywords.get("type", "any")
    names = []
    for entry in [stated] if isinstance(stated, str) else stated:
        name = entry.get("type", "any") if isinstance(entry, dict) else entry
        if name == "any" or not isinstance(name, str):
            return None
        names.append(name)
    return names


def _common_types(stated: list[list[str]]) -> list[str]:
    """Return the types that every list allows. `number` includes `integer`."""
    kinds = list(TYPES)
    for names in stated:
        allowed = [*names, "integer"] if "number" in names else names
        kinds = [kind for kind in kinds if kind in allowed]
    if "number" in kinds:
        kinds.remove("integer")
    return kinds


def _implied_types(nodes: list[Node]) -> list[str]:
    """Return the types that the keywords suggest: `minItems` implies an array, for example."""
    present = {keyword for node in nodes for keyword in node.keywords}
    implied = [kind for kind, keywords in TYPE_KEYWORDS.items() if present.intersection(keywords)]
    string_formats = (*formats.PATTERNS, QUOTE_FORMAT)
    if not implied and any(node.keywords.get("format") in string_formats for node in nodes):
        return ["string"]
    return implied


def _tighten_size(shape: Shape, size: str, nodes: list[Node]) -> None:
    """Keep the strictest bounds on a size, which is `Length`, `Items` or `Properties`."""
    for node in nodes:
        for keyword in (f"min{size}", f"max{size}"):
            _tighten(shape, keyword, node.keywords.get(keyword))
    shape.bounds = {keyword: int(bound) for keyword, bound in shape.bounds.items()}
    if shape.bounds.get(f"min{size}") == 0:
        del shape.bounds[f"min{size}"]


def _tighten(shape: Shape, bound: str, value: object) -> None:
    """Set a bound to `value`, if that is a number and is stricter than the current one."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        stricter = max if "min" in bound.lower() else min
        shape.bounds[bound] = stricter(value, shape.bounds.get(bound, value))
