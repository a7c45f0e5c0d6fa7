"""What a schema says about each position in a value, as far as a partial view needs to know."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from asyncsdk.schemas.json import Document, Node
from asyncsdk.schemas.quote import QUOTE_FORMAT

_BRANCHES = ("allOf", "anyOf", "oneOf", "then", "else", "extends")
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_OTHER_ITEMS = ("additionalItems", "unevaluatedItems")
# Recognises a pattern of only digits, signs and points, such as the one for a `Decimal`.
_NUMERIC_PATTERN = re.compile(r"(?=.*(?:0-9|\\d))(?:\\[d.]|[-+*?!:|^$,()\[\]{}0-9])+")


class SchemaPosition:
    """Every subschema that may apply at one position. That includes every branch of a union."""

    def __init__(
        self, document: Document, nodes: list[Node], known: dict[frozenset[int], "SchemaPosition"]
    ) -> None:
        self._document = document
        self._nodes = nodes
        self._known = known
        """All positions in the document, by their subschemas, so that recursion reuses them."""
        self._children: dict[str | int | None, SchemaPosition] = {}
        subschemas = [node.keywords for node in nodes]
        members = [member for keywords in subschemas for member in _enum_members(keywords)]
        self._enum_strings = sorted(member for member in members if isinstance(member, str))
        self._formatted = any(map(_is_formatted, subschemas))

        self.hides_containers = any(isinstance(member, dict | list) for member in members)
        """Whether to hide an unfinished list or object here, since it may be an enum member."""
        self.keys = dict.fromkeys(
            key for keywords in subschemas for key in _get(keywords, "properties", dict)
        )
        """The declared keys of an object here."""
        self.fixed_items = max((len(_prefix(document, node)) for node in nodes), default=0)
        """How many items of a list here have a schema of their own."""
        self.may_be_list = any(map(_is_list, subschemas))

    @classmethod
    def root(cls, document: Document) -> "SchemaPosition":
        return cls(document, _with_branches(document, [document.root]), {})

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
            below = [child for node in self._nodes for child in self._subschemas_at(node, key)]
            nodes = _with_branches(self._document, below)
            identity = frozenset(id(node.keywords) for node in nodes)
            if identity not in self._known:
                self._known[identity] = SchemaPosition(self._document, nodes, self._known)
            self._children[key] = self._known[identity]
        return self._children[key]

    def _subschemas_at(self, node: Node, step: str | int | None) -> Iterator[Node]:
        """Yield a node's subschemas for one step. `None` stands for any undeclared key."""
        document, keywords = self._document, node.keywords
        others: tuple[str, ...] = ()
        if isinstance(step, int):
            if step < len(prefix := _prefix(document, node)):
                yield prefix[step]
            else:
                others = _OTHER_ITEMS if isinstance(keywords.get("items"), list) else ("items",)
        else:
            for pattern in _get(keywords, "patternProperties", dict):
                yield document.child(node, "patternProperties", pattern)
            if step is not None and step in _get(keywords, "properties", dict):
                yield document.child(node, "properties", step)
            else:
                others = _OTHER_KEYS
        for keyword in others:
            yield from document.children(node, keyword)


def _with_branches(document: Document, pending: list[Node]) -> list[Node]:
    """Return the nodes, with all that they refer to or branch into."""
    found: dict[int, Node] = {}
    for node in pending:
        if id(node.keywords) not in found:
            found[id(node.keywords)] = node
            pending += document.targets(node)
            pending += [
                branch for keyword in _BRANCHES for branch in document.children(node, keyword)
            ]
    return list(found.values())


def _prefix(document: Document, node: Node) -> list[Node]:
    older_draft = isinstance(node.keywords.get("items"), list)
    return document.children(node, "items" if older_draft else "prefixItems")


def _get(keywords: Any, keyword: str, kind: type) -> Any:
    """Return a keyword's value, or an empty one if it is missing or of the wrong kind."""
    # The draft has not checked the parts under keywords that it does not know.
    value = keywords.get(keyword)
    return value if isinstance(value, kind) else kind()


def _enum_members(keywords: Any) -> list[Any]:
    members = list(_get(keywords, "enum", list))
    if "const" in keywords:
        members.append(keywords["const"])
    return members


def _is_formatted(keywords: Any) -> bool:
    return (
        keywords.get("format") not in (None, QUOTE_FORMAT)
        or _NUMERIC_PATTERN.fullmatch(_get(keywords, "pattern", str)) is not None
    )


def _is_list(keywords: Any) -> bool:
    if "type" not in keywords:
        return "items" in keywords or "prefixItems" in keywords
    kinds = keywords["type"]
    return "array" in kinds if isinstance(kinds, list) else kinds == "array"
