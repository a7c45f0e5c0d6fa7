"""Rewrites a JSON Schema of any draft into shapes, and notes the rules that do not carry over.

A place in a document is governed by a list of subschemas that must all hold. `$ref` and `allOf`
lengthen the list, and `anyOf` and its kin split it. What remains is merged keyword by keyword.
Objects are closed only after that, so that no branch shuts out the properties of another.
"""

import math
from collections import deque
from collections.abc import Container, Iterator, Sequence
from typing import Any

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, formats, limits, patterns
from asyncsdk.schemas.document import ANYTHING, MALFORMED, NOTHING, Document, Node
from asyncsdk.schemas.keywords import (
    NUMBER_BOUNDS,
    TYPES,
    common_types,
    mapping,
    states_type,
    tighten,
    tighten_size,
)
from asyncsdk.schemas.overlap import all_disjoint
from asyncsdk.schemas.shapes import Pattern, Shape, dumps, settle
from asyncsdk.schemas.spec import Rule

_MOST_SHAPES = 100_000
_MOST_BRANCHES = 128

_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")

_Decided = frozenset[tuple[int, str]]
_Split = tuple[Node, str, str, list[list[Node]]]


def rewrite(document: Document) -> tuple[Shape, list[Rule]]:
    rewriter = _Rewriter(document)
    try:
        root = rewriter.run()
    except MALFORMED as error:
        raise SchemaError(f"A part of the schema is broken: {error!s:.300}") from error
    if root.example is None:
        raise SchemaError("No value can satisfy this schema: its rules contradict each other.")
    return root, rewriter.unenforced


class _Rewriter:
    def __init__(self, document: Document) -> None:
        self.unenforced: list[Rule] = []
        self._document = document
        self._known: dict[object, Shape] = {}
        self._pending: deque[tuple[Shape, list[Node], _Decided, int]] = deque()
        self._made_up: dict[str, Any] = {}
        self._one_ofs: list[tuple[Shape, Node]] = []
        self._contested: set[int] = set()

    def run(self) -> Shape:
        root = self._shape([self._document.root], "#")
        while self._pending:
            if len(self._known) > _MOST_SHAPES:
                raise SchemaError(f"The schema combines into more than {_MOST_SHAPES:,} parts.")
            self._fill(*self._pending.popleft())
        settle(root)
        for shape, node in self._one_ofs:
            # A listed value that two branches allow is gone from its own, but not from the other.
            contested = id(node.keywords) in self._contested
            listed = all(option.kind == "enum" for option in shape.options)
            if (contested and not listed) or not all_disjoint(shape.options):
                self._leave(node, "oneOf")
        return root

    def _shape(
        self, nodes: Sequence[Node], path: str, decided: _Decided = frozenset(), branches: int = 1
    ) -> Shape:
        """The shape of all `nodes` together. It is filled in later, so that it may be cyclic."""
        flat = self._flatten(nodes)
        budget.spend(8 * len(flat))
        key = (tuple(id(node.keywords) for node in flat), decided)
        if key not in self._known:
            path = flat[-1].path if flat else path
            self._known[key] = Shape(path, description=self._description(nodes, flat))
            self._pending.append((self._known[key], flat, decided, branches))
        return self._known[key]

    def _flatten(self, nodes: Sequence[Node]) -> list[Node]:
        flat: dict[int, Node] = {}
        seen: set[int] = set()

        def visit(node: Node) -> None:
            if not node.keywords or id(node.keywords) in seen:
                return
            seen.add(id(node.keywords))
            for target in self._document.targets(node):
                visit(target)
            if "$ref" in node.keywords and self._document.draft <= 7:
                return  # These drafts ignore whatever stands beside a reference.
            for keyword in ("allOf", "extends")[: 1 + (self._document.draft == 3)]:
                for part in self._document.children(node, keyword):
                    visit(part)
            if node.keywords.keys() - {"$ref", "title", "$defs", "definitions"}:
                flat[id(node.keywords)] = node

        for node in nodes:
            visit(node)
        return list(flat.values())

    @staticmethod
    def _description(nodes: Sequence[Node], flat: Sequence[Node]) -> str | None:
        found = (node.keywords.get("description") for node in (*nodes, *flat))
        return next((text for text in found if isinstance(text, str)), None)

    def _fill(self, shape: Shape, nodes: list[Node], decided: _Decided, branches: int) -> None:
        if (values := self._listed_values(nodes)) is not None:
            shape.kind, shape.values = "enum", values
            return
        for node, keyword, name, alternatives in self._splits(nodes):
            if (mark := (id(node.keywords), keyword + name)) in decided:
                continue
            if branches > 1 and branches * len(alternatives) > _MOST_BRANCHES:
                self._leave(node, keyword)
                continue
            shape.kind = "union"
            shape.options = [
                self._shape(
                    [*nodes, *more], node.path, decided | {mark}, branches * len(alternatives)
                )
                for more in alternatives
            ]
            if keyword == "oneOf":
                self._one_ofs.append((shape, node))
            return

        nodes = [*nodes, *(more for node in nodes for more in self._negation(node))]
        kinds = common_types(nodes)
        if kinds is not None and len(kinds) == 1:
            self._fill_typed(shape, kinds[0], nodes)
        elif kinds is not None:
            shape.kind, shape.options = "union", [Shape(shape.path) for _ in kinds]
            for option, kind in zip(shape.options, kinds, strict=True):
                self._fill_typed(option, kind, nodes)

    def _listed_values(self, nodes: list[Node]) -> list[Any] | None:
        for node in nodes:
            if "const" in node.keywords or isinstance(node.keywords.get("enum"), list):
                listed = node.keywords.get("enum", [node.keywords.get("const")])
                if node.keywords.keys() <= {"enum", "title", "description"}:
                    nodes = [other for other in nodes if other is not node]
                elif len(listed) > 100:  # Looking each value up in the list itself is quadratic.
                    rest = {key: it for key, it in node.keywords.items() if key != "enum"}
                    nodes = [it._replace(keywords=rest) if it is node else it for it in nodes]
                distinct = {dumps(value): value for value in listed}.values()
                return [value for value in distinct if self._all_allow(nodes, value)]
        return None

    def _all_allow(self, nodes: list[Node], value: Any) -> bool:
        for node in sorted(nodes, key=lambda it: "oneOf" in it.keywords):
            if not self._document.allows(node, value):
                self._contested.add(id(node.keywords))
                return False
        return True

    def _splits(self, nodes: list[Node]) -> Iterator[_Split]:
        """Each choice between alternatives that the nodes hold."""
        document = self._document
        required = {name for node in nodes for name in self._required(node)}
        for node in nodes:
            if options := document.children(node, "anyOf"):
                yield node, "anyOf", "", [[option] for option in options]
            if options := document.children(node, "oneOf"):
                rivals = [it for it in options if it.keywords.keys() == {"required"}]
                # The other branches shrink to avoid these, which hides that these overlap them.
                avoided = [it for it in rivals if self._opposite(it)]
                if 0 < len(avoided) < len(options):
                    self._leave(node, "oneOf")
                yield node, "oneOf", "", [[it, *self._ruling_out(it, rivals)] for it in options]
            if condition := document.children(node, "if"):
                otherwise = self._opposite(condition[0], required)
                if otherwise is None:
                    self._leave(node, "if")
                met = [*condition, *document.children(node, "then")]
                yield node, "if", "", [met, [*(otherwise or ()), *document.children(node, "else")]]
            for negated in document.children(node, "not"):
                for opposite in self._opposite(negated, required) or ():
                    if options := document.children(opposite, "anyOf"):
                        yield node, "not", "", [[option] for option in options]
            for keyword in _DEPENDENCIES:
                for name, needs in mapping(node, keyword).items():
                    names = [needs] if isinstance(needs, str) else needs
                    listed = isinstance(names, list)
                    present = [self._node(node, {"required": [name, *(names if listed else ())]})]
                    present += [] if listed else [document.child(node, keyword, name)]
                    yield node, keyword, name, [[self._absent(node, name)], present]

    def _ruling_out(self, chosen: Node, rivals: list[Node]) -> Iterator[Node]:
        for option in rivals:
            budget.spend(64)
            if option is not chosen:
                yield from self._opposite(option) or ()

    def _negation(self, node: Node) -> list[Node]:
        if self._document.draft == 3 and "disallow" in node.keywords:
            self._leave(node, "disallow")
        if isinstance(names := node.keywords.get("type"), list) and dict in map(type, names):
            self._leave(node, "type")
        for negated in self._document.children(node, "not"):
            if (opposite := self._opposite(negated)) is not None:
                return opposite
            self._leave(node, "not")
        return []

    def _opposite(self, node: Node, required: Container[str] = ()) -> list[Node] | None:
        """Nodes that no instance of this one satisfies, in the simple cases.

        `required` names the keys that the instance is known to have.
        """
        match {key: it for key, it in node.keywords.items() if key not in ("title", "description")}:
            case {**rest} if not rest:
                return [self._node(node, {"type": []})]
            case {"required": [str(name)], **rest} if not rest:
                return [self._absent(node, name)]
            case {"type": str(kind), **rest} if not rest and kind != "integer":
                others = [it for it in TYPES if it != kind and (it, kind) != ("integer", "number")]
                return [self._node(node, {"type": others})]
            case {"properties": dict(rules), **rest} if len(rules) == 1:
                ((name, rule),) = rules.items()
                if rest in ({}, {"required": [name]}) and rule and "$ref" not in dumps(rule):
                    keywords: dict[str, Any] = {
                        "properties": {name: {"not": rule}},
                        "required": [name],
                    }
                    if rest and name not in required:
                        keywords = {"anyOf": [keywords, self._absent(node, name).keywords]}
                    return [self._node(node, keywords)]
        return None

    def _absent(self, near: Node, name: str) -> Node:
        return self._node(near, {"type": "object", "$absent": name})

    def _node(self, near: Node, keywords: dict[str, Any]) -> Node:
        # Nodes are known by identity, so equal made-up ones must be the same object.
        return near._replace(keywords=self._made_up.setdefault(dumps(keywords), keywords))

    def _fill_typed(self, shape: Shape, kind: str, nodes: list[Node]) -> None:
        shape.kind, shape.guessed = kind, not states_type(nodes)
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
                self.unenforced.append(Rule(shape.path, f"max{size}"))

    def _fill_number(self, shape: Shape, nodes: list[Node]) -> None:
        for node in nodes:
            for keyword in NUMBER_BOUNDS:
                flag = "exclusive" + keyword.capitalize()  # Up to draft 4, it is a boolean.
                tighten(shape, flag if node.keywords.get(flag) is True else keyword, node, keyword)
            keyword = "divisibleBy" if self._document.draft == 3 else "multipleOf"
            if step := node.keywords.get(keyword):
                known = shape.bounds.setdefault("multipleOf", step)
                if isinstance(known, int) and isinstance(step, int):
                    shape.bounds["multipleOf"] = math.lcm(known, step)
                elif known != step:
                    self._leave(node, keyword)
        if shape.bounds.get("multipleOf") == 1:
            shape.kind = "integer"
            del shape.bounds["multipleOf"]

    def _fill_string(self, shape: Shape, nodes: list[Node]) -> None:
        tighten_size(shape, "Length", nodes)
        for node in nodes:
            if isinstance(source := node.keywords.get("pattern"), str):
                shape.patterns.append(Pattern("pattern", source))
            if isinstance(name := node.keywords.get("format"), str):
                shape.format = name
                if name in formats.PATTERNS:
                    shape.patterns.append(Pattern("format", formats.PATTERNS[name]))
                else:
                    self._leave(node, "format")

    def _fill_array(self, shape: Shape, nodes: list[Node]) -> None:
        tighten_size(shape, "Items", nodes)
        children = self._document.children
        layouts = []
        for node in nodes:
            positional = isinstance(node.keywords.get("items"), list)
            first, then = ("items", "additionalItems") if positional else ("prefixItems", "items")
            # Before 2020, `items` holds for every item, whatever `prefixItems` says.
            stray = self._document.draft < 2020 and not positional and "items" in node.keywords
            layouts.append(([] if stray else children(node, first), children(node, then)))
            shape.unique |= node.keywords.get("uniqueItems") is True
            if "contains" in node.keywords:
                self._leave(node, "contains")
                least = int(node.keywords.get("minContains", 1))
                shape.bounds["minItems"] = max(shape.bounds.get("minItems", 0), least)
        for index in range(max((len(prefix) for prefix, _ in layouts), default=0)):
            rules = [it for prefix, rest in layouts for it in prefix[index : index + 1] or rest]
            shape.prefix.append(self._shape(rules, shape.path))
        rules = [rule for _, rest in layouts for rule in rest]
        rules = rules or [rule for node in nodes for rule in children(node, "unevaluatedItems")]
        if rules or not shape.prefix or shape.bounds.get("minItems", 0) > len(shape.prefix):
            shape.rest = self._shape(rules, shape.path)

    def _fill_object(self, shape: Shape, nodes: list[Node]) -> None:
        tighten_size(shape, "Properties", nodes)
        children = self._document.children
        listed = [name for node in nodes for name in mapping(node, "properties")]
        required = [name for node in nodes for name in self._required(node)]
        shape.required = set(required)
        key_rules = [rule for node in nodes for rule in children(node, "propertyNames")]
        keys = self._listed_values(self._flatten(key_rules))
        absent = [name for node in nodes if isinstance(name := node.keywords.get("$absent"), str)]
        for name in dict.fromkeys([*listed, *required, *map(str, keys or ()), *absent]):
            rules = [rule for node in nodes for rule in self._rules_for(node, name)]
            if not all(self._document.allows(rule, name) for rule in key_rules):
                rules = [key_rules[0]._replace(keywords=NOTHING)]
            shape.properties[name] = self._shape(rules, shape.path)
            if not rules and not any(name in mapping(node, "properties") for node in nodes):
                for node in nodes:  # A branch that was not taken may still evaluate the key.
                    if node.keywords.get("unevaluatedProperties") not in (None, True, {}):
                        self._leave(node, "unevaluatedProperties")
        if keys is not None:
            return

        more = [(node, rule) for node in nodes for rule in children(node, "additionalProperties")]
        for node in nodes:
            for source in mapping(node, "patternProperties"):
                own = self._document.child(node, "patternProperties", source)
                rules = [own, *(rule for owner, rule in more if owner is not node)]
                shape.patterned[source] = self._shape(rules, shape.path)
        rules = [rule for _, rule in more]
        rules = rules or [
            rule for node in nodes for rule in children(node, "unevaluatedProperties")
        ]
        closed = shape.patterned or any("properties" in node.keywords for node in nodes)
        too_few = not shape.patterned and shape.bounds.get("minProperties", 0) > len(listed)
        if rules or too_few or not closed:
            shape.rest = self._shape(rules, shape.path)
        if key_rules and (shape.rest or shape.patterned):
            self._restrict_keys(shape, self._flatten(key_rules))

    def _restrict_keys(self, shape: Shape, rules: list[Node]) -> None:
        keywords = {key: it for rule in rules for key, it in rule.keywords.items()}
        source = keywords.pop("pattern", None) or formats.PATTERNS.get(keywords.get("format", ""))
        if source is None and keywords.keys() & {"minLength", "maxLength"}:
            least, most = keywords.pop("minLength", 0), keywords.pop("maxLength", "")
            source = rf"^[\s\S]{{{least},{most}}}$"
        inexact = len(rules) > 1 or keywords.keys() - {"type", "title", "description"}
        if inexact or keywords.get("type", "string") != "string" or (source and shape.patterned):
            self.unenforced.append(Rule(shape.path, "propertyNames"))
        if source and shape.rest and not shape.patterned:
            shape.patterned, shape.rest = {source: shape.rest}, None

    def _required(self, node: Node) -> list[str]:
        if self._document.draft == 3:
            return [name for name, it in mapping(node, "properties").items() if it.get("required")]
        names = node.keywords.get("required")
        return names if isinstance(names, list) else []

    def _rules_for(self, node: Node, name: str) -> list[Node]:
        """What one subschema demands of the value under a name."""
        budget.spend()
        if node.keywords.get("$absent") == name:
            return [node._replace(keywords=NOTHING)]
        child = self._document.child
        rules = [child(node, "properties", name)] if name in mapping(node, "properties") else []
        for source in mapping(node, "patternProperties"):
            if patterns.search(source, name):
                rules.append(child(node, "patternProperties", source))
        rules = rules or self._document.children(node, "additionalProperties")
        return [rule for rule in rules if rule.keywords is not ANYTHING]

    def _leave(self, node: Node, keyword: str) -> None:
        self.unenforced.append(Rule(node.path, keyword))
