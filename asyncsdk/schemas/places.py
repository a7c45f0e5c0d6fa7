"""What a schema says about each position in a value, as far as a partial view needs to know."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from asyncsdk.schemas.document import Document, Node

_BRANCHES = ("allOf", "anyOf", "oneOf", "then", "else", "extends")
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_OTHER_ITEMS = ("additionalItems", "unevaluatedItems")
# Digits, signs and points alone: this is how a `Decimal` is written.
_NUMERIC_PATTERN = re.compile(r"(?=.*(?:0-9|\\d))(?:\\[d.]|[-+*?!:|^$,()\[\]{}0-9])+")


class Place:
    """Every subschema that may apply at one position. Of a union, that is each branch."""

    def __init__(
        self, document: Document, nodes: list[Node], known: dict[frozenset[int], "Place"]
    ) -> None:
        self._document = document
        self._nodes = nodes
        self._known = known
        self._children: dict[str | int | None, Place] = {}
        rules = [node.keywords for node in nodes]
        members = [member for rule in rules for member in _members(rule)]
        self._strings = sorted(member for member in members if isinstance(member, str))
        self._formatted = any(map(_is_formatted, rules))

        self.holds_containers = any(isinstance(member, dict | list) for member in members)
        """Whether a list or object here may be an enum member, to be shown only when whole."""
        self.keys = dict.fromkeys(key for rule in rules for key in _get(rule, "properties", dict))
        """The declared keys of an object here."""
        self.fixed_items = max((len(_prefix(document, node)) for node in nodes), default=0)
        """How many items of a list here have a schema of their own."""
        self.may_be_list = any(map(_is_list, rules))

    @classmethod
    def root(cls, document: Document) -> "Place":
        return cls(document, _with_branches(document, [document.root]), {})

    def holds_string(self, start: str) -> bool:
        """Whether an unfinished string would mislead: half of an enum member, date or amount."""
        index = bisect_left(self._strings, start)
        nearest = self._strings[index : index + 1]
        return self._formatted or any(it.startswith(start) for it in nearest)

    def child(self, step: str | int) -> "Place":
        # Steps that the schema does not tell apart share an entry, so the model cannot add any.
        slot = min(step, self.fixed_items) if isinstance(step, int) else step
        key = slot if isinstance(slot, int) or slot in self.keys else None
        if key not in self._children:
            below = [child for node in self._nodes for child in self._below(node, key)]
            nodes = _with_branches(self._document, below)
            identity = frozenset(id(node.keywords) for node in nodes)
            if identity not in self._known:
                self._known[identity] = Place(self._document, nodes, self._known)
            self._children[key] = self._known[identity]
        return self._children[key]

    def _below(self, node: Node, step: str | int | None) -> Iterator[Node]:
        document, rule = self._document, node.keywords
        others: tuple[str, ...] = ()
        if isinstance(step, int):
            if step < len(prefix := _prefix(document, node)):
                yield prefix[step]
            else:
                others = _OTHER_ITEMS if isinstance(rule.get("items"), list) else ("items",)
        else:
            for pattern in _get(rule, "patternProperties", dict):
                yield document.child(node, "patternProperties", pattern)
            if step is not None and step in _get(rule, "properties", dict):
                yield document.child(node, "properties", step)
            else:
                others = _OTHER_KEYS
        for keyword in others:
            yield from document.children(node, keyword)


def _with_branches(document: Document, pending: list[Node]) -> list[Node]:
    found: dict[int, Node] = {}
    for node in pending:
        if id(node.keywords) not in found:
            found[id(node.keywords)] = node
            pending += document.targets(node)
            pending += [it for keyword in _BRANCHES for it in document.children(node, keyword)]
    return list(found.values())


def _prefix(document: Document, node: Node) -> list[Node]:
    older_draft = isinstance(node.keywords.get("items"), list)
    return document.children(node, "items" if older_draft else "prefixItems")


def _get(rule: Any, keyword: str, kind: type) -> Any:
    """A draft does not check the parts under keywords that it does not know."""
    value = rule.get(keyword)
    return value if isinstance(value, kind) else kind()


def _members(rule: Any) -> list[Any]:
    return [*_get(rule, "enum", list), *([rule["const"]] if "const" in rule else ())]


def _is_formatted(rule: Any) -> bool:
    return "format" in rule or _NUMERIC_PATTERN.fullmatch(_get(rule, "pattern", str)) is not None


def _is_list(rule: Any) -> bool:
    kinds = rule.get("type", ["array"] if "items" in rule or "prefixItems" in rule else [])
    return "array" in (kinds if isinstance(kinds, list) else [kinds])
