"""What a schema says about each position in a value, as far as a partial view needs to know."""

import re
from bisect import bisect_left
from typing import Any

from asyncsdk.schemas.forms import QUOTE_FORMAT
from asyncsdk.schemas.json import Node

_BRANCHES = ("allOf", "anyOf", "oneOf", "then", "else", "extends")
# Recognises a pattern of only digits, signs and points, such as the one for a `Decimal`.
_NUMERIC_PATTERN = re.compile(r"(?=.*(?:0-9|\\d))(?:\\[d.]|[-+*?!:|^$,()\[\]{}0-9])+")


class SchemaPosition:
    """Every subschema that may apply at one position. That includes every branch of a union."""

    def __init__(self, nodes: list[Node], known: dict[frozenset[int], "SchemaPosition"]) -> None:
        self._nodes = nodes
        self._known = known
        """All positions in the document, by their subschemas, so that recursion reuses them."""
        self._children: dict[str | int | None, SchemaPosition] = {}
        members = [member for node in nodes for member in _enum_members(node)]
        self._enum_strings = sorted(member for member in members if isinstance(member, str))
        self._formatted = any(map(_is_formatted, nodes))

        self.hides_containers = any(isinstance(member, dict | list) for member in members)
        """Whether to hide an unfinished list or object here, since it may be an enum member."""
        self.keys = dict.fromkeys(key for node in nodes for key in node.mapping("properties"))
        """The declared keys of an object here."""
        self.fixed_items = max((len(node.item_subschemas()[0]) for node in nodes), default=0)
        """How many items of a list here have a schema of their own."""
        self.may_be_list = any(map(_is_list, nodes))

    @classmethod
    def root(cls, node: Node) -> "SchemaPosition":
        return cls(_with_branches([node]), {})

    def hides_string(self, start: str) -> bool:
        """Whether to hide an unfinished string: part of an enum member, a date or an amount."""
        if self._formatted:
            return True
        index = bisect_left(self._enum_strings, start)
        return index < len(self._enum_strings) and self._enum_strings[index].startswith(start)

    def child(self, step: str | int) -> "SchemaPosition":
        """Return the position under a key or an index."""
        # Steps that the schema treats alike share one entry, so output cannot grow the cache.
        key: str | int | None = step
        if isinstance(step, int):
            key = min(step, self.fixed_items)
        elif step not in self.keys:
            key = None
        if key not in self._children:
            below = [child for node in self._nodes for child in _subschemas_at(node, key)]
            nodes = _with_branches(below)
            identity = frozenset(id(node.keywords) for node in nodes)
            if identity not in self._known:
                self._known[identity] = SchemaPosition(nodes, self._known)
            self._children[key] = self._known[identity]
        return self._children[key]


def _subschemas_at(node: Node, step: str | int | None) -> list[Node]:
    """Return those that may apply under a key or an index. `None` is any undeclared key."""
    if isinstance(step, int):
        first, rest = node.item_subschemas()
        if step < len(first):
            return [first[step]]
        return rest + node.children("unevaluatedItems")
    if step is not None and step in node.mapping("properties"):
        return [*node.children("patternProperties"), node.child("properties", step)]
    return node.children("patternProperties", "additionalProperties", "unevaluatedProperties")


def _with_branches(pending: list[Node]) -> list[Node]:
    """Return the nodes, with all that they refer to or branch into."""
    found: dict[int, Node] = {}
    for node in pending:
        if id(node.keywords) not in found:
            found[id(node.keywords)] = node
            pending += node.targets() + node.children(*_BRANCHES)
    return list(found.values())


# These check each keyword's type, since a draft does not check what lies under an unknown keyword.


def _enum_members(node: Node) -> list[Any]:
    listed = node.keywords.get("enum")
    members = list(listed) if isinstance(listed, list) else []
    if "const" in node.keywords:
        members.append(node.keywords["const"])
    return members


def _is_formatted(node: Node) -> bool:
    if node.keywords.get("format") not in (None, QUOTE_FORMAT):
        return True
    pattern = node.keywords.get("pattern")
    return isinstance(pattern, str) and _NUMERIC_PATTERN.fullmatch(pattern) is not None


def _is_list(node: Node) -> bool:
    if "type" not in node.keywords:
        return "items" in node.keywords or "prefixItems" in node.keywords
    kinds = node.keywords["type"]
    return "array" in (kinds if isinstance(kinds, list) else [kinds])
