"""Turns a `Spec` into the `Program` that one backend compiles."""

import json
from dataclasses import dataclass, field

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget
from asyncsdk.schemas.features import BACKEND_FEATURES
from asyncsdk.schemas.grammar import restate_grammar
from asyncsdk.schemas.hints import Hints, hints_for_example, hints_for_shape
from asyncsdk.schemas.json import Document, Probe, lower, rewrite
from asyncsdk.schemas.regex import Dialect, compile_pattern, restate_pattern
from asyncsdk.types import BackendName, Kind, Rule, Spec

__all__ = ["Hints", "Program", "program_for"]


@dataclass(frozen=True)
class Program:
    """A constraint, written in the part of its language that one backend enforces correctly."""

    kind: Kind
    text: str
    """The JSON Schema, pattern or Lark grammar."""
    also: tuple[str, ...] = ()
    """For a regex, further patterns that the output must match. They come from look-aheads."""
    unenforced: tuple[Rule, ...] = ()
    """The rules of the original constraint that only final validation checks."""
    hints: Hints = field(default_factory=Hints)
    source: str | None = None
    """The text that its quotes are held to. Each request has its own, so a shared one has none."""
    json_from: bytes | None = None
    """For a grammar of tool calls: the text from which on the output is mostly JSON."""
    calls_have_quotes: bool = False


def program_for(spec: Spec, backend: BackendName, probe: Probe | None = None) -> Program:
    """Write a spec for one backend.

    `probe` says whether the backend compiles a JSON Schema. Rules that fail it are left to
    validation. Raises `SchemaError` if the spec is broken, or needs another backend.
    """
    with budget.for_rewriting(backend):
        if spec.kind == "json":
            return _json_program(spec.source, backend, probe)
        if spec.kind == "regex":
            return _regex_program(spec.source, backend)
        return _grammar_program(spec, backend)


def _json_program(source: str, backend: BackendName, probe: Probe | None) -> Program:
    root, lost_in_rewriting = rewrite(Document(source))
    schema, lost_in_lowering = lower(root, backend, probe)
    unenforced = tuple(dict.fromkeys([*lost_in_rewriting, *lost_in_lowering]))
    text = json.dumps(schema, ensure_ascii=False)
    return Program("json", text, unenforced=unenforced, hints=hints_for_shape(root))


def _regex_program(source: str, backend: BackendName) -> Program:
    compile_pattern(source)  # Raises if the pattern is broken or too large.
    features = BACKEND_FEATURES[backend]
    dialect = Dialect(ascii_words=features.dialect.ascii_words)
    (text, *also), exact, example = restate_pattern(source, dialect, searching=False)
    if also and not features.intersects:
        message = f'{backend} cannot enforce a look-ahead. Use backend="auto".'
        raise SchemaError(message, path="#", keyword="pattern", backend=backend)
    unenforced = () if exact else (Rule("#", "pattern"),)
    return Program("regex", text, tuple(also), unenforced, hints_for_example(example))


def _grammar_program(spec: Spec, backend: BackendName) -> Program:
    features = BACKEND_FEATURES[backend]
    if not features.supports_recursion:
        message = f'{backend} cannot enforce a grammar. Use backend="auto".'
        raise SchemaError(message, backend=backend)
    text, unenforced, example = restate_grammar(spec, by_character=features.greedy_lexer)
    return Program("lark", text, unenforced=unenforced, hints=Hints(examples=(example.encode(),)))
