"""Loads a Lark or GBNF grammar, and refuses one that is broken or too large."""

import re
from typing import Literal, NamedTuple

import lark

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.grammar.expansion import check_expanded_size
from asyncsdk.schemas.grammar.gbnf import gbnf_to_lark
from asyncsdk.schemas.regex import check_unrolled_size, unrolled_size
from asyncsdk.types import Spec

_LARK_LIBRARIES = ("common.lark", "python.lark", "unicode.lark")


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
        check_expanded_size(text)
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
    for name in {symbol.name for symbol in symbols if not symbol.is_term} - defined:
        raise ValueError(f"the rule {name} is used, but not defined.")
    sources = [terminal.pattern.to_regexp() for terminal in grammar.terminals]
    limits.check_encodable("grammar", "".join(sources))  # Escapes have been decoded by now.
    check_unrolled_size("set of terminals", sum(map(unrolled_size, sources)))
    for terminal in grammar.terminals:
        if terminal.pattern.min_width == 0:
            raise ValueError(f"the terminal {terminal.user_repr()} can match empty text.")


def _refuse_files(base: object, name: str) -> tuple[str, str]:
    """Handle `%import` for Lark, so that a grammar cannot read files."""
    if (base is None and name in _LARK_LIBRARIES) or isinstance(
        base, lark.load_grammar.PackageResource
    ):
        raise OSError  # Lark then looks in its own library.
    raise SchemaError(f"A grammar may import only Lark's own libraries, not {name!r}.")
