"""Rewrites a JSON Schema of any draft into shapes, and lists the rules that shapes cannot hold.

Each position in a value has a list of subschemas that must all hold. `$ref` and `allOf` add to the
list. Keywords such as `anyOf` split it into alternatives (`_Brancher`). What remains is merged
keyword by keyword (`Merger`). Objects are closed to further keys only at that last step, so that
no branch shuts out the properties of another.
"""

from collections import deque
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.forms import QUOTE_FORMAT
from asyncsdk.schemas.json.document import Document, refusing_broken_parts
from asyncsdk.schemas.json.merging import EnumFilter, Merger
from asyncsdk.schemas.json.shapes import VALUE_KINDS, Shape, add_examples_and_prune, dumps
from asyncsdk.schemas.json.subschemas import ABSENT, TYPES, UNENFORCED, Node, flatten
from asyncsdk.schemas.json.validators import comparable
from asyncsdk.types import Rule

_MAX_SHAPES = 100_000
_MAX_BRANCHES = 128
_MAX_COMPARED_OPTIONS = 128
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")

_Decided = frozenset[tuple[int, str]]
"""The identities of the splits in which an alternative has already been chosen."""


def rewrite(document: Document) -> tuple[Shape, list[Rule]]:
    """Return the root shape, and the rules that are left to validation.

    Raises `SchemaError` if the schema is broken, is too large, or allows no value.
    """
    rewriter = _Rewriter(document)
    with refusing_broken_parts(), limits.step_limit():
        root = rewriter.run()
    if root.example is None:
        raise SchemaError("No value can satisfy this schema: its rules contradict each other.")
    return root, rewriter.unenforced


class _Rewriter:
    def __init__(self, document: Document) -> None:
        self.unenforced: list[Rule] = []
        self._document = document
        self._brancher = _Brancher(self.unenforced)
        self._enums = EnumFilter(document)
        self._merger = Merger(document, self._enums, self.unenforced, self._shape_of)
        self._shapes: dict[object, Shape] = {}
        self._unfilled: deque[tuple[Shape, list[Node], _Decided, int]] = deque()
        self._one_ofs: list[tuple[Shape, Node]] = []
        self._nullables: list[Shape] = []

    def run(self) -> Shape:
        root = self._shape_of([self._document.root], "#")
        while self._unfilled:
            if len(self._shapes) > _MAX_SHAPES:
                raise SchemaError(f"The schema combines into more than {_MAX_SHAPES:,} parts.")
            self._fill(*self._unfilled.popleft())
        for union in self._nullables:
            if _admits_null(union.options[0]):
                del union.options[1]
        add_examples_and_prune(root)
        for union, node in self._one_ofs:
            if not self._enforces_one_of(union, node):
                self.unenforced.append(Rule(node.path, "oneOf"))
        return root

    def _shape_of(
        self, nodes: Sequence[Node], path: str, decided: _Decided = frozenset(), branches: int = 1
    ) -> Shape:
        """Return the shape of all the nodes together. It is filled in later, to allow cycles.

        `branches` is how many alternatives the decided splits have made at this position.
        """
        flat = flatten(nodes)
        limits.count_text(8 * len(flat))
        nullable = {(id(node.keywords), "nullable") for node in flat if node.is_nullable} - decided
        adds_null = bool(nullable) and all(self._document.allows(node, None) for node in nodes)
        key = (tuple(id(node.keywords) for node in flat), decided, adds_null)
        if key not in self._shapes:
            path = flat[-1].path if flat else path
            shape = Shape(path)
            shape.description = _first_annotation([*nodes, *flat], "description", str)
            shape.given_examples = _first_annotation([*nodes, *flat], "examples", list) or []
            shape.title = _first_annotation(flat[::-1], "title", str)
            self._unfilled.append((shape, flat, decided | nullable, branches))
            if adds_null:
                shape = Shape(path, "union", options=[shape, Shape(path, "null")])
                self._nullables.append(shape)
            self._shapes[key] = shape
        return self._shapes[key]

    def _fill(self, shape: Shape, nodes: list[Node], decided: _Decided, branches: int) -> None:
        """Make the shape an enum, or a union over the first open split, or else fill it by type."""
        self.unenforced += [
            Rule(node.path, name) for node in nodes for name in node.keywords.get(UNENFORCED, ())
        ]
        if (values := self._enums.listed_values(nodes)) is not None:
            shape.kind, shape.values = "enum", values
            shape.quoted = any(node.keywords.get("format") == QUOTE_FORMAT for node in nodes)
            if shape.quoted:
                self.unenforced.append(Rule(shape.path, "format"))
            return
        for split in self._brancher.splits(nodes, decided):
            total = branches * len(split.alternatives)
            if branches > 1 and total > _MAX_BRANCHES:
                self.unenforced.append(Rule(split.node.path, split.keyword))
                continue
            shape.kind = "union"
            shape.options = [
                self._shape_of([*nodes, *added], split.node.path, decided | {split.identity}, total)
                for added in split.alternatives
            ]
            if split.keyword == "oneOf":
                self._one_ofs.append((shape, split.node))
            return
        negations = [added for node in nodes for added in self._brancher.negation(node)]
        self._merger.fill(shape, nodes + negations)

    def _enforces_one_of(self, union: Shape, node: Node) -> bool:
        """Whether each value of the union satisfies exactly one branch of the node's `oneOf`."""
        # An enum member that two branches allow has been removed from every branch that is an
        # enum. A branch of another kind still admits it, though the two now look disjoint.
        lost_member = id(node.keywords) in self._enums.rejecting_nodes
        if lost_member and any(option.kind != "enum" for option in union.options):
            return False
        if len(union.options) > _MAX_COMPARED_OPTIONS:
            return False
        options = union.options
        return all(_disjoint(a, b) for index, a in enumerate(options) for b in options[:index])


class _Split(NamedTuple):
    """A choice between alternatives, which one keyword of one node offers."""

    node: Node
    keyword: str
    alternatives: list[list[Node]]
    """For each alternative, the further subschemas that hold in it."""
    key: str = ""
    """For a dependency, the key whose presence decides it."""

    @property
    def identity(self) -> tuple[int, str]:
        return id(self.node.keywords), self.keyword + self.key


class _Brancher:
    """Turns `anyOf`, `oneOf`, `if`, `not` and dependencies into plain alternatives.

    Rules that it cannot express are added to `unenforced`.
    """

    def __init__(self, unenforced: list[Rule]) -> None:
        self._unenforced = unenforced
        self._synthetic: dict[str, Any] = {}

    def splits(self, nodes: list[Node], decided: Container[tuple[int, str]]) -> Iterator[_Split]:
        """Yield each choice between alternatives in the nodes, unless its identity is `decided`."""
        required = {name for node in nodes for name in node.required_keys()}

        def undecided(node: Node, keyword: str) -> list[Node]:
            is_decided = (id(node.keywords), keyword) in decided
            return [] if is_decided else node.children(keyword)

        for node in nodes:
            if options := undecided(node, "anyOf"):
                yield _Split(node, "anyOf", [[option] for option in options])
            if options := undecided(node, "oneOf"):
                yield self._split_one_of(node, options)
            if condition := undecided(node, "if"):
                yield self._split_if(node, condition, required)
            for negated in undecided(node, "not"):
                for opposite in self._opposite(negated, required) or ():
                    if options := opposite.children("anyOf"):
                        yield _Split(node, "not", [[option] for option in options])
            for keyword in _DEPENDENCIES:
                for key, needs in node.mapping(keyword).items():
                    if (id(node.keywords), keyword + key) not in decided:
                        yield self._split_dependency(node, keyword, key, needs)

    def negation(self, node: Node) -> list[Node]:
        """Return subschemas that enforce the node's `not`, if it has one that is simple enough."""
        # Draft 3 has two more ways to combine schemas. Both are left to validation.
        if node.draft == 3 and "disallow" in node.keywords:
            self._unenforced.append(Rule(node.path, "disallow"))
        if isinstance(names := node.keywords.get("type"), list) and dict in map(type, names):
            self._unenforced.append(Rule(node.path, "type"))
        for negated in node.children("not"):
            if (opposite := self._opposite(negated)) is not None:
                return opposite
            self._unenforced.append(Rule(node.path, "not"))
        return []

    def _split_one_of(self, node: Node, options: list[Node]) -> _Split:
        """Split a `oneOf`. Each alternative excludes the other options that only require a key."""
        only_required = [option for option in options if option.keywords.keys() == {"required"}]
        # Those options may still overlap the rest. The later check for overlap cannot see that,
        # since the rest have been narrowed.
        excluded = [option for option in only_required if self._opposite(option)]
        if 0 < len(excluded) < len(options):
            self._unenforced.append(Rule(node.path, "oneOf"))
        alternatives = [[option, *self._exclusions(option, only_required)] for option in options]
        return _Split(node, "oneOf", alternatives)

    def _exclusions(self, chosen: Node, options: list[Node]) -> Iterator[Node]:
        """Yield subschemas that rule out each option but the chosen one, where that is possible."""
        for option in options:
            limits.count_text(64)
            if option is not chosen:
                yield from self._opposite(option) or ()

    def _split_if(self, node: Node, condition: list[Node], required: Container[str]) -> _Split:
        opposite = self._opposite(condition[0], required)
        if opposite is None:
            self._unenforced.append(Rule(node.path, "if"))
        met = [*condition, *node.children("then")]
        not_met = [*(opposite or ()), *node.children("else")]
        return _Split(node, "if", [met, not_met])

    def _split_dependency(self, node: Node, keyword: str, key: str, needs: Any) -> _Split:
        """Split on whether a key is present. `needs` is a key, a list of keys or a schema."""
        names = [needs] if isinstance(needs, str) else needs
        if isinstance(names, list):
            present = [self._synthetic_node(node, {"required": [key, *names]})]
        else:
            present = [self._synthetic_node(node, {"required": [key]})]
            present.append(node.child(keyword, key))
        absent = [self._synthetic_node(node, {ABSENT: key})]  # A value of any other type lacks it.
        return _Split(node, keyword, [absent, present], key)

    def _opposite(self, node: Node, required: Container[str] = ()) -> list[Node] | None:
        """Return subschemas that exclude every value of the node, or `None` if it is too complex.

        `required` names the keys that the value is known to have.
        """
        annotations = ("title", "description")
        match {key: value for key, value in node.keywords.items() if key not in annotations}:
            case {**rest} if not rest:
                return [self._synthetic_node(node, {"type": []})]
            case {"required": [str(name)], **rest} if not rest:
                return [self._without_key(node, name)]
            case {"type": str(kind), **rest} if not rest and kind != "integer":
                excluded = ("number", "integer") if kind == "number" else (kind,)
                others = [other for other in TYPES if other not in excluded]
                return [self._synthetic_node(node, {"type": others})]
            case {"properties": dict(properties), **rest} if len(properties) == 1:
                ((name, subschema),) = properties.items()
                if (
                    rest in ({}, {"required": [name]})
                    and subschema
                    and "$ref" not in dumps(subschema)
                ):
                    keywords: dict[str, Any] = {
                        "properties": {name: {"not": subschema}},
                        "required": [name],
                    }
                    if rest and name not in required:
                        keywords = {"anyOf": [keywords, self._without_key(node, name).keywords]}
                    return [self._synthetic_node(node, keywords)]
        return None

    def _without_key(self, origin: Node, name: str) -> Node:
        return self._synthetic_node(origin, {"type": "object", ABSENT: name})

    def _synthetic_node(self, origin: Node, keywords: dict[str, Any]) -> Node:
        """Make a subschema that is not in the document. It takes the path of `origin`."""
        limits.count_steps()
        # Nodes are compared by identity, so equal keywords must be the same object.
        return origin._replace(keywords=self._synthetic.setdefault(dumps(keywords), keywords))


def _disjoint(a: Shape, b: Shape, depth: int = 3) -> bool:
    """Whether types, enum members or required keys show that no value fits both shapes."""
    limits.count_steps()
    if not depth or "any" in (a.kind, b.kind):
        return False
    if "union" in (a.kind, b.kind):
        union, other = (a, b) if a.kind == "union" else (b, a)
        return all(_disjoint(option, other, depth - 1) for option in union.options)
    if a.kind == b.kind == "enum":
        return set(map(comparable, a.values)).isdisjoint(map(comparable, b.values))
    if a.kind == b.kind == "object":
        shared = a.required & b.required
        return any(_disjoint(a.properties[key], b.properties[key], depth - 1) for key in shared)
    return not (a.type_inferred or b.type_inferred) and not _json_types(a) & _json_types(b)


def _json_types(shape: Shape) -> set[str]:
    """Return the JSON types of the shape's values. Integers count as numbers."""
    if shape.kind == "enum":
        return {VALUE_KINDS.get(type(value), "number") for value in shape.values}
    return {"number" if shape.kind == "integer" else shape.kind}


def _admits_null(shape: Shape) -> bool:
    return (
        shape.kind in ("any", "null")
        or None in shape.values
        or any(map(_admits_null, shape.options))
    )


def _first_annotation(nodes: Sequence[Node], keyword: str, kind: type) -> Any:
    values = (node.keywords.get(keyword) for node in nodes)
    return next((value for value in values if isinstance(value, kind)), None)
