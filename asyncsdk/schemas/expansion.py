"""Refuses a Lark grammar that would fill memory, before Lark writes its shorthand out."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from lark import Tree, load_grammar
from lark.grammar import Symbol

from asyncsdk.schemas import budget, limits, patterns

_FACTORED_FROM = 50  # Lark turns a count this large into a few rules of their own.
_IMPORTED_SIZE = 32


def check_grammar(text: str) -> None:
    # Each later step of Lark's, even finding the names that are used, can take exponential time.
    parse: Any = load_grammar._parse_grammar
    _Measure(parse(text, "<string>")).run()


class _Measure:
    def __init__(self, grammar: Any) -> None:
        self._size = 0
        self._terminals: defaultdict[str, list[Any]] = defaultdict(list)
        self._terminal_sizes: dict[str, int] = {}
        self._templates: defaultdict[str, list[tuple[list[str], Any]]] = defaultdict(list)
        self._instances: set[str] = set()
        self._rules: list[tuple[Any, dict[str, str]]] = []
        for statement in grammar.children:
            if statement.data in ("override", "extend"):
                (statement,) = statement.children
            *head, body = statement.children
            if statement.data in ("term", "ignore"):
                self._terminals[str(head[0]) if head else "%ignore"].append(body)
            elif statement.data == "rule":
                if params := [str(it) for it in head[2].children]:
                    self._templates[str(head[1])].append((params, body))
                else:
                    self._rules.append((body, {}))

    def run(self) -> None:
        for name in self._terminals:
            self._add(self._terminal(name))
        for body, bound in self._rules:  # The list grows as templates are met.
            side_rules: list[int] = []
            self._add(sum(_alternatives(body, side_rules)) + sum(side_rules))
            for part in body.iter_subtrees():
                if part.data == "literal":
                    self._add(self._pattern(part))
                elif part.data == "template_usage":
                    self._argument(part, bound)

    def _add(self, size: int) -> None:
        self._size = _check(self._size + size)

    def _terminal(self, name: str) -> int:
        if name not in self._terminal_sizes:
            self._terminal_sizes[name] = 1  # Lark refuses a cycle.
            bodies = self._terminals.get(name, ())
            self._terminal_sizes[name] = sum(map(self._pattern, bodies)) or _IMPORTED_SIZE
        return self._terminal_sizes[name]

    def _pattern(self, node: Any) -> int:
        if not isinstance(node, Tree):
            return self._terminal(node.name) if isinstance(node, Symbol) else 0
        if node.data == "literal":
            token: Any = node.children[0]
            return len(token) - 2 if token.type == "STRING" else patterns.unrolled_size(token)
        size = sum(map(self._pattern, node.children)) or 1
        if node.data == "expr" and node.children[1] == "~":
            size *= max(int(str(node.children[2])), 1)
        return _check(size)

    def _argument(self, node: Any, bound: dict[str, str]) -> str:
        """What tells one use of a template from another. A new use becomes a rule."""
        if isinstance(node, Symbol):
            return bound.get(node.name, node.name)
        if node.data == "value":
            return self._argument(node.children[0], bound)
        if node.data != "template_usage":
            return "..".join(node.children)
        template, *arguments = (self._argument(it, bound) for it in node.children)
        _check(sum(map(len, arguments)))
        name = f"{template}{{{','.join(arguments)}}}"
        if name not in self._instances:
            self._instances.add(name)
            self._add(len(name))
            for params, body in self._templates.get(template, ()):
                self._rules.append((body, dict(zip(params, arguments, strict=False))))
        return name


def _check(size: int) -> int:
    budget.spend()
    limits.check("grammar", size, limits.GRAMMAR_EXPANSION, "symbols, once it is written out")
    return size


def _alternatives(node: Any, side_rules: list[int]) -> tuple[int, int]:
    """How many plain sequences a part of a rule becomes, and how many symbols they hold in all."""
    if not isinstance(node, Tree) or node.data in ("value", "template_usage"):
        return 1, 1
    parts = [_alternatives(it, side_rules) for it in node.children if isinstance(it, Tree)]
    if node.data == "expansion":
        return _in_a_row(parts)
    if node.data == "maybe":
        parts.append((1, parts[0][1] // parts[0][0]))  # Lark fills its place with blanks.
    elif node.data == "expr":
        operator, *numbers = map(str, node.children[1:])
        least, most = (int(numbers[0]), int(numbers[-1])) if numbers else (0, 1)
        if operator in "*+":
            side_rules.append(2 * sum(parts[0]))
            return (1 if operator == "+" else 2), 1
        if most >= _FACTORED_FROM:
            side_rules.append(sum(_in_a_row(parts * 5)) + 16 * most.bit_length())
            return 1, 2
        parts = [_in_a_row(parts * count) for count in range(max(least, 0), most + 1)]
    return sum(count for count, _ in parts) or 1, _check(sum(symbols for _, symbols in parts))


def _in_a_row(parts: Iterable[tuple[int, int]]) -> tuple[int, int]:
    count, symbols = 1, 0
    for more, their_symbols in parts:
        count, symbols = count * more, symbols * more + their_symbols * count
        _check(count + symbols)
    return count, symbols
