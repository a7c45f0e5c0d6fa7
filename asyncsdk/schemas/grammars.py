"""Lark and GBNF grammars: checking them, recognising their sentences, and restating them."""

import re
import threading
import time
from collections import defaultdict
from functools import cache, cached_property
from typing import Any, Literal

import lark
import regex

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits, patterns
from asyncsdk.schemas.gbnf import gbnf_to_lark
from asyncsdk.schemas.spec import Rule, Spec

_BUNDLED = ("common.lark", "python.lark", "unicode.lark")


def detect_syntax(text: str) -> Literal["lark", "gbnf"]:
    return "gbnf" if re.search(r"^[ \t]*[\w-]+\s*::=", text, re.M) else "lark"


def load(spec: Spec, lexer: str = "dynamic") -> lark.Lark:
    limits.check("grammar", len(spec.source), limits.GRAMMAR_CHARACTERS, "characters")
    try:
        spec.source.encode()
        text = gbnf_to_lark(spec.source) if spec.kind == "gbnf" else spec.source
        options: Any = {"lexer": lexer, "ambiguity": "forest", "regex": True}
        parser = lark.Lark(text, import_paths=[_refuse_files], **options)
    except SchemaError:
        raise
    except Exception as error:
        raise SchemaError(f"The {spec.kind} grammar is broken: {error!s:.500}") from None
    if not parser.rules:
        raise SchemaError("The grammar has no `start` rule.")
    return parser


def _refuse_files(base: object, name: str) -> tuple[str, str]:
    if (base is None and name in _BUNDLED) or isinstance(base, lark.load_grammar.PackageResource):
        raise OSError  # Lark goes on to its own library.
    raise SchemaError(f"A grammar may import only Lark's own libraries, not {name!r}.")


class Recogniser:
    """Says whether a text is a sentence of a grammar, within a time limit."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._call = threading.local()
        self._quick = self._time_limited(load(spec))

    def complaint(self, text: str) -> str | None:
        """Why the text is no sentence, if it is none. May raise `TimeoutError`."""
        self._call.deadline = time.monotonic() + limits.PARSE_SECONDS
        try:
            try:
                self._quick.parse(text)
            except lark.LarkError:
                self._thorough.parse(text)
        except lark.LarkError as error:
            return str(error).strip().splitlines()[0]
        return None

    @cached_property
    def _thorough(self) -> lark.Lark:
        """Also tries the shorter matches of each terminal."""
        return self._time_limited(load(self._spec, "dynamic_complete"))

    def _time_limited(self, parser: lark.Lark) -> lark.Lark:
        compiled = {
            it.name: patterns.compile_checked(it.pattern.to_regexp()) for it in parser.terminals
        }

        def match(terminal: Any, text: str, index: int = 0) -> regex.Match[str] | None:
            if time.monotonic() > self._call.deadline:
                raise TimeoutError
            pattern = compiled.get(terminal.name)
            return pattern and pattern.match(text, index, timeout=limits.MATCH_SECONDS)

        earley: Any = parser.parser.parser
        earley.term_matcher = match
        return parser


def plain_lark(spec: Spec) -> tuple[str, tuple[Rule, ...]]:
    """The grammar with its imports, templates and shorthand resolved, and what that loses."""
    parser = load(spec)
    names = {"start": "start"} | {it.name: f"T{n}" for n, it in enumerate(parser.terminals)}
    alternatives = defaultdict(list)
    for rule in parser.rules:
        for symbol in (rule.origin, *rule.expansion):
            if symbol.is_term and symbol.name not in names:
                raise SchemaError(f"The terminal {symbol.name} is declared, but has no pattern.")
            names.setdefault(symbol.name, f"r{len(names)}")
        body = " ".join(names[symbol.name] for symbol in rule.expansion)
        alternatives[names[rule.origin.name]].append(body or '""')
    lines = [f"{name}: {' | '.join(bodies)}" for name, bodies in alternatives.items()]

    unenforced = []
    for terminal in parser.terminals:
        source = terminal.pattern.to_regexp()
        source = source.replace(_escaped_string(), r'"(?:[^"\\\n]|\\.)*"')
        written = patterns.portable(source, patterns.Dialect(lazy=True), searching=False)
        lines.append(f"{names[terminal.name]}: /{written.parts[0]}/")
        if not written.exact or written.parts[1:]:
            unenforced.append(Rule(f"#/{terminal.name}", "pattern"))
    lines += [f"%ignore {names[name]}" for name in parser.ignore_tokens]
    return "\n".join(lines) + "\n", tuple(unenforced)


@cache
def _escaped_string() -> str:
    """Lark's pattern for a quoted string, which looks behind where a plain one would do."""
    parser = lark.Lark("start: ESCAPED_STRING\n%import common.ESCAPED_STRING")
    return parser.get_terminal("ESCAPED_STRING").pattern.to_regexp()
