"""Refuses a Lark grammar that would fill memory, before Lark writes its shorthand out."""

from collections.abc import Iterable
from typing import Any

from lark import Tree
from lark.grammar import Symbol

from asyncsdk.schemas import budget, limits, patterns

_FACTORED_FROM = 50  # Lark turns a count this large into a few rules of their own.


def check_grammar(grammar: Any) -> None:
    """Takes Lark's parsed grammar, in which a terminal holds the terminals that it uses."""
    known: dict[int, int] = {}
    size = sum(_terminal_size(tree, known) for _, (tree, _) in grammar.term_defs)
    templates = {name: (params, tree) for name, params, tree, _ in grammar.rule_defs if params}
    pending = [(tree, {}) for _, params, tree, _ in grammar.rule_defs if tree and not params]
    used: set[str] = set()

    def name_of(node: Any, bound: dict[str, str]) -> str:
        if isinstance(node, Symbol):
            return bound.get(node.name, node.name)
        if node.data != "template_usage":
            return name_of(node.children[0], bound) if node.data == "value" else str(node.children)
        template, *arguments = (name_of(it, bound) for it in node.children)
        _check(sum(map(len, arguments)))
        name = f"{template}{{{','.join(arguments)}}}"
        if name not in used and template in templates:
            nonlocal size
            size += len(name)
            used.add(name)
            params, tree = templates[template]
            pending.append((tree, dict(zip(params, arguments, strict=False))))
        return name

    for tree, bound in pending:  # The list grows as templates are met.
        side_rules: list[int] = []
        size += sum(_alternatives(tree, side_rules)) + sum(side_rules)
        size += sum(_terminal_size(it, known) for it in tree.find_data("literal"))
        for usage in tree.find_data("template_usage"):
            name_of(usage, bound)
        _check(size)
    _check(size)


def _check(size: int) -> int:
    budget.spend()
    limits.check("grammar", size, limits.GRAMMAR_EXPANSION, "symbols, once it is written out")
    return size


def _terminal_size(node: Any, known: dict[int, int]) -> int:
    if not isinstance(node, Tree):
        return 0
    if id(node) not in known:
        if node.data == "literal":
            token: Any = node.children[0]
            size = len(token) if token.type == "STRING" else patterns.unrolled_size(token)
        else:
            size = sum(_terminal_size(it, known) for it in node.children) or 1
        if node.data == "expr" and node.children[1] == "~":
            size *= max(int(str(node.children[2])), 1)
        known[id(node)] = _check(size)
    return known[id(node)]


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
