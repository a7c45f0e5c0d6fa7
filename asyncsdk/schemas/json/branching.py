"""Turns `anyOf`, `oneOf`, `if`, `not` and dependencies into plain alternatives."""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from asyncsdk.schemas import limits
from asyncsdk.schemas.json.keywords import ABSENT, TYPES
from asyncsdk.schemas.json.shapes import dumps
from asyncsdk.schemas.json.subschemas import Node
from asyncsdk.types import Rule

_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")


class Split(NamedTuple):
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


class Brancher:
    """Finds splits and negations. Rules that it cannot express are added to `unenforced`."""

    def __init__(self, unenforced: list[Rule]) -> None:
        self._unenforced = unenforced
        self._synthetic: dict[str, Any] = {}

    def splits(self, nodes: list[Node], decided: Container[tuple[int, str]]) -> Iterator[Split]:
        """Yield each choice between alternatives in the nodes, unless its identity is `decided`."""
        required = {name for node in nodes for name in node.required_keys()}

        def undecided(node: Node, keyword: str) -> list[Node]:
            is_decided = (id(node.keywords), keyword) in decided
            return [] if is_decided else node.children(keyword)

        for node in nodes:
            if options := undecided(node, "anyOf"):
                yield Split(node, "anyOf", [[option] for option in options])
            if options := undecided(node, "oneOf"):
                yield self._split_one_of(node, options)
            if condition := undecided(node, "if"):
                yield self._split_if(node, condition, required)
            for negated in undecided(node, "not"):
                for opposite in self._opposite(negated, required) or ():
                    if options := opposite.children("anyOf"):
                        yield Split(node, "not", [[option] for option in options])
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

    def _split_one_of(self, node: Node, options: list[Node]) -> Split:
        """Split a `oneOf`. Each alternative excludes the other options that only require a key."""
        only_required = [option for option in options if option.keywords.keys() == {"required"}]
        # Those options may still overlap the rest. The later check for overlap cannot see that,
        # since the rest have been narrowed.
        excluded = [option for option in only_required if self._opposite(option)]
        if 0 < len(excluded) < len(options):
            self._unenforced.append(Rule(node.path, "oneOf"))
        alternatives = [[option, *self._exclusions(option, only_required)] for option in options]
        return Split(node, "oneOf", alternatives)

    def _exclusions(self, chosen: Node, options: list[Node]) -> Iterator[Node]:
        """Yield subschemas that rule out each option but the chosen one, where that is possible."""
        for option in options:
            limits.count_text(64)
            if option is not chosen:
                yield from self._opposite(option) or ()

    def _split_if(self, node: Node, condition: list[Node], required: Container[str]) -> Split:
        opposite = self._opposite(condition[0], required)
        if opposite is None:
            self._unenforced.append(Rule(node.path, "if"))
        met = [*condition, *node.children("then")]
        not_met = [*(opposite or ()), *node.children("else")]
        return Split(node, "if", [met, not_met])

    def _split_dependency(self, node: Node, keyword: str, key: str, needs: Any) -> Split:
        """Split on whether a key is present. `needs` is a key, a list of keys or a schema."""
        names = [needs] if isinstance(needs, str) else needs
        if isinstance(names, list):
            present = [self._synthetic_node(node, {"required": [key, *names]})]
        else:
            present = [self._synthetic_node(node, {"required": [key]})]
            present.append(node.child(keyword, key))
        absent = [self._synthetic_node(node, {ABSENT: key})]  # A value of any other type lacks it.
        return Split(node, keyword, [absent, present], key)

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
