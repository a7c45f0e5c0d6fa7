"""Refuses a Lark grammar that would fill memory, before Lark expands its shorthand."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from lark import Tree, load_grammar
from lark.grammar import Symbol

from asyncsdk.schemas import budget, limits
from asyncsdk.schemas.regex import unrolled_size

_FACTORED_FROM = 50  # Lark turns a count this large into a few rules of their own.
_IMPORTED_SIZE = 32  # Assumed for a terminal that the grammar itself does not define.


def check_expanded_size(text: str) -> None:
    """Raise `SchemaError` if the grammar would expand beyond the limit."""
    # Only Lark's first step is safe. Each later one, even finding the names that are used, can
    # take exponential time.
    parse: Any = load_grammar._parse_grammar
    _SizeCounter(parse(text, "<string>")).run()


class _SizeCounter:
    """Adds up the expanded sizes of a parsed grammar's terminals, rules and template uses."""

    def __init__(self, grammar: Any) -> None:
        self._size = 0
        self._terminals: defaultdict[str, list[Any]] = defaultdict(list)
        self._terminal_sizes: dict[str, int] = {}
        self._templates: defaultdict[str, list[tuple[list[str], Any]]] = defaultdict(list)
        self._template_uses: set[str] = set()
        self._rules: list[tuple[Any, dict[str, str]]] = []
        """The body of each rule, and the arguments of its template if it has one."""
        for statement in grammar.children:
            if statement.data in ("override", "extend"):
                (statement,) = statement.children
            *head, body = statement.children
            if statement.data in ("term", "ignore"):
                self._terminals[str(head[0]) if head else "%ignore"].append(body)
            elif statement.data == "rule":
                if params := [str(param) for param in head[2].children]:
                    self._templates[str(head[1])].append((params, body))
                else:
                    self._rules.append((body, {}))

    def run(self) -> None:
        for name in self._terminals:
            self._add(self._terminal_size(name))
        for body, bindings in self._rules:  # Each new use of a template is appended.
            extra_rule_sizes: list[int] = []
            self._add(sum(_count_sequences(body, extra_rule_sizes)) + sum(extra_rule_sizes))
            for part in body.iter_subtrees():
                if part.data == "literal":
                    self._add(self._pattern_size(part))
                elif part.data == "template_usage":
                    self._instantiate(part, bindings)

    def _add(self, size: int) -> None:
        self._size = _checked(self._size + size)

    def _terminal_size(self, name: str) -> int:
        if name not in self._terminal_sizes:
            self._terminal_sizes[name] = 1  # Lark refuses a cycle.
            bodies = self._terminals.get(name, ())
            self._terminal_sizes[name] = sum(map(self._pattern_size, bodies)) or _IMPORTED_SIZE
        return self._terminal_sizes[name]

    def _pattern_size(self, node: Any) -> int:
        if not isinstance(node, Tree):
            return self._terminal_size(node.name) if isinstance(node, Symbol) else 0
        if node.data == "literal":
            token: Any = node.children[0]
            return len(token) - 2 if token.type == "STRING" else unrolled_size(token)
        size = sum(map(self._pattern_size, node.children)) or 1
        if node.data == "expr" and node.children[1] == "~":
            size *= max(int(str(node.children[2])), 1)
        return _checked(size)

    def _instantiate(self, node: Any, bindings: dict[str, str]) -> str:
        """Name a template use or an argument of one. A use that is new is queued as a rule."""
        if isinstance(node, Symbol):
            return bindings.get(node.name, node.name)
        if node.data == "value":
            return self._instantiate(node.children[0], bindings)
        if node.data != "template_usage":
            return "..".join(node.children)
        template, *arguments = (self._instantiate(child, bindings) for child in node.children)
        _checked(sum(map(len, arguments)))
        name = f"{template}{{{','.join(arguments)}}}"
        if name not in self._template_uses:
            self._template_uses.add(name)
            self._add(len(name))
            for params, body in self._templates.get(template, ()):
                self._rules.append((body, dict(zip(params, arguments, strict=False))))
        return name


def _checked(size: int) -> int:
    budget.spend()
    limits.check("grammar", size, limits.GRAMMAR_EXPANSION, "symbols, once it is written out")
    return size


def _count_sequences(node: Any, extra_rule_sizes: list[int]) -> tuple[int, int]:
    """Count the plain sequences that a part of a rule becomes, and all the symbols in them.

    Lark makes separate rules for some repeats. Their sizes are appended to `extra_rule_sizes`.
    """
    if not isinstance(node, Tree) or node.data in ("value", "template_usage"):
        return 1, 1
    parts = [
        _count_sequences(child, extra_rule_sizes)
        for child in node.children
        if isinstance(child, Tree)
    ]
    if node.data == "expansion":
        return _concatenate(parts)
    if node.data == "maybe":
        parts.append((1, parts[0][1] // parts[0][0]))  # Lark puts placeholders for an absent part.
    elif node.data == "expr":
        operator, *numbers = map(str, node.children[1:])
        least, most = (int(numbers[0]), int(numbers[-1])) if numbers else (0, 1)
        if operator in "*+":
            extra_rule_sizes.append(2 * sum(parts[0]))
            return (1 if operator == "+" else 2), 1
        if most >= _FACTORED_FROM:
            extra_rule_sizes.append(sum(_concatenate(parts * 5)) + 16 * most.bit_length())
            return 1, 2
        parts = [_concatenate(parts * count) for count in range(max(least, 0), most + 1)]
    return sum(count for count, _ in parts) or 1, _checked(sum(symbols for _, symbols in parts))


def _concatenate(parts: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """Combine the results of `_count_sequences` for parts that follow one another."""
    count, symbols = 1, 0
    for part_count, part_symbols in parts:
        count, symbols = count * part_count, symbols * part_count + part_symbols * count
        _checked(count + symbols)
    return count, symbols
