"""Merges the keywords of subschemas that must all hold into one shape."""

import math
from collections.abc import Callable, Sequence

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.forms import QUOTE_FORMAT
from asyncsdk.schemas.json import formats
from asyncsdk.schemas.json.document import Document
from asyncsdk.schemas.json.enums import EnumFilter
from asyncsdk.schemas.json.keywords import ABSENT, NUMBER_BOUNDS, states_type
from asyncsdk.schemas.json.shapes import Shape, StringPattern
from asyncsdk.schemas.json.subschemas import ANYTHING, NOTHING, Node, children_of_all, flatten
from asyncsdk.schemas.regex import pattern_occurs
from asyncsdk.types import Rule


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

    def fill(self, shape: Shape, kind: str, nodes: list[Node]) -> None:
        """Give the shape a JSON type, and the nodes' keywords for that type."""
        shape.kind, shape.type_inferred = kind, not states_type(nodes)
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
            if isinstance(source := node.keywords.get("pattern"), str):
                shape.patterns.append(StringPattern("pattern", source))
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
            if key_nodes and (shape.rest or shape.pattern_properties):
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
            for source in node.mapping("patternProperties"):
                own = node.child("patternProperties", source)
                others = [child for owner, child in additional if owner is not node]
                shape.pattern_properties[source] = self._shape_of([own, *others], shape.path)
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
        source = keywords.pop("pattern", None) or formats.PATTERNS.get(keywords.get("format", ""))
        if source is None and keywords.keys() & {"minLength", "maxLength"}:
            least, most = keywords.pop("minLength", 0), keywords.pop("maxLength", "")
            source = rf"^[\s\S]{{{least},{most}}}$"
        if (
            len(key_nodes) > 1
            or keywords.keys() - {"type", "title", "description"}
            or keywords.get("type", "string") != "string"
            or (source and shape.pattern_properties)
        ):
            self._unenforced.append(Rule(shape.path, "propertyNames"))
        if source and shape.rest and not shape.pattern_properties:
            shape.pattern_properties, shape.rest = {source: shape.rest}, None

    def _subschemas_for(self, node: Node, name: str) -> list[Node]:
        """Return the subschemas that one node applies to the value under a key."""
        limits.count_steps()
        if node.keywords.get(ABSENT) == name:
            return [node._replace(keywords=NOTHING)]
        subschemas = []
        if name in node.mapping("properties"):
            subschemas.append(node.child("properties", name))
        for source in node.mapping("patternProperties"):
            if pattern_occurs(source, name, strict_end=True):
                subschemas.append(node.child("patternProperties", source))
        subschemas = subschemas or node.children("additionalProperties")
        return [subschema for subschema in subschemas if subschema.keywords is not ANYTHING]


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
