"""Rewrites a JSON Schema of any draft into shapes, and lists the rules that shapes cannot hold.

Each position in a value has a list of subschemas that must all hold. `$ref` and `allOf` add to the
list. Keywords such as `anyOf` split it into alternatives (`branching`). What remains is merged
keyword by keyword (`merging`). Objects are closed to further keys only at that last step, so that
no branch shuts out the properties of another.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.forms import QUOTE_FORMAT
from asyncsdk.schemas.json.branching import Brancher
from asyncsdk.schemas.json.document import Document, refusing_broken_parts
from asyncsdk.schemas.json.enums import EnumFilter
from asyncsdk.schemas.json.examples import add_examples_and_prune
from asyncsdk.schemas.json.keywords import UNENFORCED, common_types
from asyncsdk.schemas.json.merging import Merger
from asyncsdk.schemas.json.overlap import all_disjoint
from asyncsdk.schemas.json.shapes import Shape
from asyncsdk.schemas.json.subschemas import Node, flatten
from asyncsdk.types import Rule

_MAX_SHAPES = 100_000
_MAX_BRANCHES = 128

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
        self._brancher = Brancher(self.unenforced)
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
            annotation = partial(_first_annotation, [*nodes, *flat])
            shape = Shape(path, description=annotation("description", str))
            shape.given_examples = annotation("examples", list) or []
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
            self.unenforced += [Rule(shape.path, "format")] if shape.quoted else []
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
        self._fill_by_type(shape, nodes)

    def _fill_by_type(self, shape: Shape, nodes: list[Node]) -> None:
        nodes = [*nodes, *(added for node in nodes for added in self._brancher.negation(node))]
        kinds = common_types(nodes)
        if kinds is not None and len(kinds) == 1:
            self._merger.fill(shape, kinds[0], nodes)
        elif kinds is not None:
            shape.kind, shape.options = "union", [Shape(shape.path) for _ in kinds]
            for option, kind in zip(shape.options, kinds, strict=True):
                self._merger.fill(option, kind, nodes)

    def _enforces_one_of(self, union: Shape, node: Node) -> bool:
        """Whether each value of the union satisfies exactly one branch of the node's `oneOf`."""
        # An enum member that two branches allow has been removed from every branch that is an
        # enum. A branch of another kind still admits it, though the two now look disjoint.
        lost_member = id(node.keywords) in self._enums.rejecting_nodes
        if lost_member and any(option.kind != "enum" for option in union.options):
            return False
        return all_disjoint(union.options)


def _admits_null(shape: Shape) -> bool:
    return (
        shape.kind in ("any", "null")
        or None in shape.values
        or any(map(_admits_null, shape.options))
    )


def _first_annotation(nodes: Sequence[Node], keyword: str, kind: type) -> Any:
    values = (node.keywords.get(keyword) for node in nodes)
    return next((value for value in values if isinstance(value, kind)), None)
