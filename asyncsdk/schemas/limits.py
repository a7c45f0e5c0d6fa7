"""Limits on constraints, set well above real use, so that an absurd one is refused quickly.

Limits on size cannot catch every constraint that grows exponentially, and a thread cannot be
stopped from outside. So long loops also call `check_time`, `count_text` or `count_steps`, which
raise once the work has gone on for too long.
"""

import math
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import get_args

from asyncsdk.errors import SchemaError
from asyncsdk.support.threads import take_turns

SCHEMA_CHARACTERS = 1_000_000
SCHEMA_DEPTH = 100
SCHEMA_VISITS = 1_000_000
"""How many subschemas may apply to one value. Each path to a subschema counts separately."""
SIZES = {"Length": 100_000, "Items": 10_000, "Properties": 10_000}
"""Limits on `minLength`, `maxItems` and the like, which backends enforce by unrolling.

A larger minimum is refused. A larger maximum is left to validation.
"""
LABELS = 2_000
CHOICES = 10_000
PATTERN_CHARACTERS = 500_000
PATTERN_EXPANSION = 1_000_000
"""The parts of a pattern, once its repeats are written out."""
GRAMMAR_CHARACTERS = 200_000
GRAMMAR_EXPANSION = 1_000_000
"""The symbols of a grammar, once its shorthand is written out."""
UNION_STEPS = 50_000
UNION_STEPS_PER_VALUE = 50
"""How often Pydantic may check a value of one output, where a type has unions within unions.

Each value in the output adds `UNION_STEPS_PER_VALUE` to `UNION_STEPS`.
"""
SENTENCE_CHARACTERS = 100_000
"""The shortest text of a grammar's rule. A rule that needs more is never offered to the model."""
REWRITE_STEPS = 250_000
"""The visits to subschemas, and matches of patterns, while a JSON Schema's rules are combined."""
REWRITTEN_CHARACTERS = 100_000_000
"""All the text that is produced while one constraint is rewritten."""

REWRITE_SECONDS = 60.0
MATCH_SECONDS = 1.0
"""For one match of one pattern."""
VALIDATION_SECONDS = 20.0
"""For the validation of one output."""

_TYPE_CHARACTERS = 16  # About the least that a generic type adds to a JSON Schema.


def check(what: str, size: int, limit: int, unit: str) -> None:
    """Raise `SchemaError` if `size` is over `limit`."""
    if size > limit:
        raise SchemaError(f"The {what} is too large: over the limit of {limit:,} {unit}.")


def check_encodable(what: str, text: str) -> None:
    """Raise `SchemaError` if the text holds a lone surrogate, which UTF-8 cannot encode."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        nearby = text[max(error.start - 20, 0) : error.start + 20]
        raise SchemaError(
            f"The {what} holds the lone surrogate U+{ord(text[error.start]):04X}, which is not a "
            f"character and cannot be written: {nearby!r}."
        ) from None


def check_schema(schema: object) -> None:
    """Refuse a dict or type that is too large or deep for `repr`, `hash` and `json.dumps`."""
    check("schema", minimum_length(schema, SCHEMA_CHARACTERS), SCHEMA_CHARACTERS, "characters")


def minimum_length(schema: object, limit: int) -> int:
    """Return a lower bound on the schema's length as text, and check its depth and strings.

    Counting stops past `limit`, since shared parts can make the length exponential.
    """
    size = 0
    pending: list[tuple[Collection[object], int]] = [((schema,), 0)]
    while pending:
        items, depth = pending.pop()
        size += len(items)
        for item in items:
            if size > limit:
                return size
            if isinstance(item, str):
                size += len(item)
                if size <= limit:
                    check_encodable("schema", item)
                continue
            if isinstance(item, Mapping):
                pending += [(item.keys(), depth + 1), (item.values(), depth + 1)]
            elif isinstance(item, list | tuple):
                pending.append((item, depth + 1))
            elif isinstance(item, int | float | None):
                continue
            elif arguments := get_args(item):
                size += _TYPE_CHARACTERS
                pending.append((arguments, depth + 1))
            else:
                continue
            if depth >= SCHEMA_DEPTH:
                message = f"The schema is nested too deeply: the limit is {SCHEMA_DEPTH} levels."
                raise SchemaError(message)
    return size


@dataclass(slots=True)
class _Work:
    """What one rewriting or validation has used so far, and when it must end."""

    cpu_deadline: float
    """On the thread's CPU clock, so that load on the machine does not cause a timeout."""
    wall_deadline: float
    """On the wall clock, which is cheaper to read and so is checked first."""
    characters: int = 0
    steps_left: float = math.inf


_current_work: ContextVar[_Work | None] = ContextVar("asyncsdk_work", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Give the block `seconds` of CPU time, and count its text from zero."""
    token = _current_work.set(_Work(time.thread_time() + seconds, time.monotonic() + seconds))
    try:
        yield
    finally:
        _current_work.reset(token)


@contextmanager
def for_rewriting(backend: str | None = None) -> Iterator[None]:
    """Give the block the time for rewriting. Out of time or stack, it raises `SchemaError`."""
    try:
        with time_limit(REWRITE_SECONDS):
            yield
    except RecursionError:
        raise SchemaError("The constraint is nested too deeply.", backend=backend) from None
    except TimeoutError:
        message = "The constraint is too complex: it could not be rewritten within the time limit."
        raise SchemaError(message, backend=backend) from None


@contextmanager
def step_limit() -> Iterator[None]:
    """Hold the block to `REWRITE_STEPS`. This has an effect only inside a `time_limit`."""
    work = _current_work.get() or _Work(math.inf, math.inf)
    work.steps_left = REWRITE_STEPS
    try:
        yield
    finally:
        work.steps_left = math.inf


def check_time() -> None:
    """Raise `TimeoutError` if the enclosing `time_limit` has passed.

    This also gives other offloaded work its turn, and stops work that nobody awaits any more.
    """
    take_turns()
    work = _current_work.get()
    if work and time.monotonic() > work.wall_deadline and time.thread_time() > work.cpu_deadline:
        raise TimeoutError


def count_text(characters: int) -> None:
    """Check the time, and count produced text. Raises `SchemaError` if there is too much."""
    check_time()
    if work := _current_work.get():
        work.characters += characters
        check("rewritten constraint", work.characters, REWRITTEN_CHARACTERS, "characters")


def count_steps(count: int = 1) -> None:
    """Check the time, and count steps, each about as costly as a visit to a subschema."""
    check_time()
    if work := _current_work.get():
        work.steps_left -= count
        if work.steps_left < 0:
            raise SchemaError(
                "The schema is too complex: its rules take over the limit of "
                f"{REWRITE_STEPS:,} steps to combine."
            )
