"""Lark and GBNF grammars: loads and checks them, and restates them for the backends.

GBNF is translated to Lark first, so every later step handles one syntax.
"""

from asyncsdk.schemas.grammar.loading import LoadedGrammar, detect_syntax, load_grammar
from asyncsdk.schemas.grammar.restating import restate_grammar

__all__ = ["LoadedGrammar", "detect_syntax", "load_grammar", "restate_grammar"]
