"""A constraint made ready for one backend."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import budget, grammars, patterns
from asyncsdk.schemas.document import Document
from asyncsdk.schemas.lowering import ABILITIES, Probe, lower
from asyncsdk.schemas.rewriting import rewrite
from asyncsdk.schemas.shapes import Shape, reachable
from asyncsdk.schemas.spec import BackendName, Kind, Rule, Spec

_MOST_HINTS = 2048
_LONGEST_HINT = 2048
_USUAL_REACH = 48


class Hints(NamedTuple):
    """Help for finding a short ending. Nothing here is trusted: the matcher checks it."""

    tails: tuple[bytes, ...] = ()
    """Shortest ways to finish an object, each from just inside the quotes of a required key."""
    examples: tuple[bytes, ...] = ()
    """Short matches of patterns."""
    reach: int = _USUAL_REACH
    """The most that one token can add to the shortest ending, in bytes."""


@dataclass(frozen=True)
class Program:
    kind: Kind
    text: str
    also: tuple[str, ...] = ()
    """Further patterns that a regex's text must match."""
    unenforced: tuple[Rule, ...] = ()
    hints: Hints = field(default_factory=Hints)


def program_for(spec: Spec, backend: BackendName, probe: Probe | None = None) -> Program:
    """Raises `SchemaError` if the constraint is broken, or beyond this backend."""
    with budget.for_rewriting(backend):
        if spec.kind == "json":
            return _json(spec.source, backend, probe)
        if spec.kind == "regex":
            return _regex(spec.source, backend)
        return _grammar(spec, backend)


def _grammar(spec: Spec, backend: BackendName) -> Program:
    if "$ref" in ABILITIES[backend].lacks:
        message = f'{backend} cannot enforce a grammar. Use backend="auto".'
        raise SchemaError(message, backend=backend)
    text, unenforced, example = grammars.plain_lark(spec, by_character=ABILITIES[backend].greedy)
    return Program("lark", text, (), unenforced, Hints(examples=(example.encode(),)))


def _json(source: str, backend: BackendName, probe: Probe | None) -> Program:
    root, unenforced = rewrite(Document(source))
    schema, more = lower(root, backend, probe)
    rules = tuple(dict.fromkeys([*unenforced, *more]))
    return Program("json", json.dumps(schema, ensure_ascii=False), (), rules, _hints(root))


def _regex(source: str, backend: BackendName) -> Program:
    patterns.compile_checked(source)
    can = ABILITIES[backend]
    dialect = patterns.Dialect(ascii_words=can.dialect.ascii_words)
    (text, *also), exact, example = patterns.portable(source, dialect, searching=False)
    if also and not can.intersects:
        message = f'{backend} cannot enforce a look-ahead. Use backend="auto".'
        raise SchemaError(message, path="#", keyword="pattern", backend=backend)
    unenforced = () if exact else (Rule("#", "pattern"),)
    hints = Hints(examples=(example.encode()[-_LONGEST_HINT:],))
    return Program("regex", text, tuple(also), unenforced, hints)


def _hints(root: Shape) -> Hints:
    tails: dict[str, None] = {}
    examples: dict[str, None] = {}
    reach = 0
    for shape in reachable(root):
        if shape.kind == "object" and len(tails) < _MOST_HINTS:
            tail = "}"
            for member in reversed(shape.required_members()):
                tail = (member + (tail if tail == "}" else f", {tail}"))[:_LONGEST_HINT]
                tails[tail[1:]] = None
                budget.spend(len(tail))
        if shape.patterns and shape.example and len(examples) < _MOST_HINTS:
            examples[shape.example[1:]] = None
        # Only a part that the model is free to leave out can lengthen the ending.
        for name, child in shape.properties.items():
            if name not in shape.required:
                reach = max(reach, len(name) + len(child.example or ""))
        for part in (*shape.options, *shape.prefix, *shape.patterned.values(), shape.rest):
            reach = max(reach, len(part.example or "") if part else 0)
        reach = max([reach, *(len(str(value)) for value in shape.values)])
    return Hints(
        tuple(sorted((tail.encode() for tail in tails), key=len)),
        tuple(example.encode() for example in examples),
        reach + 16,
    )
