"""Loads a Lark or GBNF grammar, and refuses one that is broken or too large."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import lark
from lark import Tree
from lark.grammar import Symbol

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.grammar.gbnf import gbnf_to_lark
from asyncsdk.schemas.regex import check_unrolled_size, unrolled_size
from asyncsdk.types import Spec

_LARK_LIBRARIES = ("common.lark", "python.lark", "unicode.lark")
_FACTORED_FROM = 50  # Lark turns a count this large into a few rules of their own.
_IMPORTED_SIZE = 32  # Assumed for a terminal that the grammar itself does not define.


class LoadedGrammar(NamedTuple):
    """A grammar with its imports, templates and shorthand resolved."""

    terminals: list[lark.lexer.TerminalDef]
    rules: list[lark.grammar.Rule]
    ignored: list[str]
    """The names of the terminals that may appear between any others."""


def detect_syntax(text: str) -> Literal["lark", "gbnf"]:
    """Take a grammar for GBNF if a line defines a rule with `::=`, and otherwise for Lark."""
    return "gbnf" if re.search(r"^[ \t]*[\w-]+\s*::=", text, re.M) else "lark"


def load_grammar(spec: Spec) -> LoadedGrammar:
    """Load a grammar. Raises `SchemaError` if it is broken or too large."""
    limits.check("grammar", len(spec.source), limits.GRAMMAR_CHARACTERS, "characters")
    limits.check_encodable("grammar", spec.source)
    try:
        text = gbnf_to_lark(spec.source) if spec.kind == "gbnf" else spec.source
        _check_expanded_size(text)
        builder = lark.load_grammar.GrammarBuilder(import_paths=[_refuse_files])
        builder.load_grammar(text, "<string>")
        grammar = LoadedGrammar(*builder.build().compile(["start"], set()))
        _check_definitions(grammar)
    except (SchemaError, TimeoutError):
        raise
    except Exception as error:
        raise SchemaError(f"The {spec.kind} grammar is broken: {error!s:.500}") from None
    return grammar


def _check_definitions(grammar: LoadedGrammar) -> None:
    defined = {rule.origin.name for rule in grammar.rules}
    if "start" not in defined:
        raise SchemaError("The grammar has no `start` rule.")
    symbols = (symbol for rule in grammar.rules for symbol in rule.expansion)
    for symbol in symbols:
        if not symbol.is_term and symbol.name not in defined:
            raise ValueError(f"the rule {symbol.name} is used, but not defined.")
    patterns = [terminal.pattern.to_regexp() for terminal in grammar.terminals]
    limits.check_encodable("grammar", "".join(patterns))  # Escapes have been decoded by now.
    check_unrolled_size("set of terminals", sum(map(unrolled_size, patterns)))
    for terminal in grammar.terminals:
        if terminal.pattern.min_width == 0:
            raise ValueError(f"the terminal {terminal.user_repr()} can match empty text.")


def _refuse_files(base: object, name: str) -> tuple[str, str]:
    """Handle `%import` for Lark, so that a grammar cannot read files."""
    is_from_library = isinstance(base, lark.load_grammar.PackageResource)
    if is_from_library or (base is None and name in _LARK_LIBRARIES):
        raise OSError  # Lark then looks in its own library.
    raise SchemaError(f"A grammar may import only Lark's own libraries, not {name!r}.")


def _check_expanded_size(text: str) -> None:
    """Raise `SchemaError` if the grammar would fill memory once Lark expands its shorthand."""
    # Only Lark's first step is safe, and it has no public name. Each later one, even finding the
    # names that are used, can take exponential time.
    parse: Any = lark.load_grammar._parse_grammar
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
    limits.check_time()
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
