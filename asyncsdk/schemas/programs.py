"""Turns a `Spec` into the `Program` that one backend compiles, with hints for closing."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.schemas.features import BACKEND_FEATURES
from asyncsdk.schemas.grammar import restate_grammar
from asyncsdk.schemas.json import Document, Probe, Shape, lower, reachable, rewrite
from asyncsdk.schemas.regex import Dialect, compile_pattern, restate_pattern
from asyncsdk.types import BackendName, Kind, Rule, Spec

_MAX_HINTS = 2048
_MAX_HINT_LENGTH = 2048
_DEFAULT_REACH = 48
_REACH_MARGIN = 16  # For the quotes and separators around a part.


class Hints(NamedTuple):
    """Facts that help to find a short ending. They may be wrong, so the matcher checks each one."""

    tails: tuple[bytes, ...] = ()
    """Shortest ways to finish an object, each from just inside the quotes of a required key."""
    examples: tuple[bytes, ...] = ()
    """Short matches of patterns."""
    reach: int = _DEFAULT_REACH
    """The most that one token can add to the shortest ending, in bytes."""
    optional_keys: int = 0
    """How many declared keys an ending may leave out."""
    is_pattern: bool = False
    value_end: bytes = b""
    """For tool calls that are not JSON: the text that ends a string."""
    after_values: bytes = b""
    """For such calls: the text that follows their last value."""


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
    with limits.for_rewriting(backend):
        if spec.kind == "json":
            return _json_program(spec.source, backend, probe)
        if spec.kind == "regex":
            return _regex_program(spec.source, backend)
        return _grammar_program(spec, backend)


def _json_program(schema_text: str, backend: BackendName, probe: Probe | None) -> Program:
    root, lost_in_rewriting = rewrite(Document(schema_text))
    schema, lost_in_lowering = lower(root, backend, probe)
    unenforced = tuple(dict.fromkeys([*lost_in_rewriting, *lost_in_lowering]))
    text = json.dumps(schema, ensure_ascii=False)
    return Program("json", text, unenforced=unenforced, hints=_hints_for(root))


def _regex_program(pattern: str, backend: BackendName) -> Program:
    compile_pattern(pattern)  # Raises if the pattern is broken or too large.
    features = BACKEND_FEATURES[backend]
    dialect = Dialect(ascii_words=features.dialect.ascii_words)
    (text, *also), exact, example = restate_pattern(pattern, dialect, searching=False)
    if also and not features.intersects:
        message = f'{backend} cannot enforce a look-ahead. Use backend="auto".'
        raise SchemaError(message, path="#", keyword="pattern", backend=backend)
    unenforced = () if exact else (Rule("#", "pattern"),)
    hints = Hints(examples=(example.encode()[-_MAX_HINT_LENGTH:],), is_pattern=True)
    return Program("regex", text, tuple(also), unenforced, hints)


def _grammar_program(spec: Spec, backend: BackendName) -> Program:
    features = BACKEND_FEATURES[backend]
    if not features.supports_recursion:
        message = f'{backend} cannot enforce a grammar. Use backend="auto".'
        raise SchemaError(message, backend=backend)
    text, unenforced, example = restate_grammar(spec, by_character=features.greedy_lexer)
    return Program("lark", text, unenforced=unenforced, hints=Hints(examples=(example.encode(),)))


def _hints_for(root: Shape) -> Hints:
    """Return the hints for a rewritten JSON Schema."""
    tails: dict[str, None] = {}
    examples: dict[str, None] = {}
    reach = optional_keys = 0
    for shape in reachable(root):
        if shape.kind == "object" and len(tails) < _MAX_HINTS:
            tails.update(dict.fromkeys(_tails_of(shape)))
        if shape.patterns and shape.example and len(examples) < _MAX_HINTS:
            examples[shape.example[1:]] = None
        reach = max(reach, _longest_optional_part(shape))
        optional_keys += len(shape.properties.keys() - shape.required)
    return Hints(
        tuple(sorted((tail.encode() for tail in tails), key=len)),
        tuple(example.encode() for example in examples),
        reach + _REACH_MARGIN,
        optional_keys,
    )


def _tails_of(shape: Shape) -> Iterator[str]:
    """Yield an object's shortest ending from just inside the quotes of each required key."""
    after = "}"
    for member in reversed(shape.required_member_examples()):
        tail = (member + after)[:_MAX_HINT_LENGTH]
        limits.count_text(len(tail))
        yield tail[1:]
        after = f", {tail}"


def _longest_optional_part(shape: Shape) -> int:
    """Measure the parts that the model may leave out. Only those can lengthen the ending."""
    lengths = [
        len(name) + len(child.example or "")
        for name, child in shape.properties.items()
        if name not in shape.required
    ]
    others = (*shape.options, *shape.prefix, *shape.further_children())
    lengths += [len(child.example or "") for child in others]
    lengths += [len(str(value)) for value in shape.values]
    return max(lengths, default=0)
