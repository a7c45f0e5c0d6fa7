"""Finds the members of an `enum` or `const` that the other rules at its position allow."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from asyncsdk.schemas.json.document import Document
from asyncsdk.schemas.json.shapes import dumps
from asyncsdk.schemas.json.subschemas import DEFINITIONS, Node
from asyncsdk.schemas.json.validators import EnumValues, comparable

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


def _listed(keywords: Mapping[str, Any]) -> list[Any] | None:
    if isinstance(listed := keywords.get("enum"), list):
        return listed
    return [keywords["const"]] if "const" in keywords else None
