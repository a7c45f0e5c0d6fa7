"""Bounds one piece of work, since a thread cannot be stopped from outside.

Size limits cannot foresee every way in which a constraint multiplies, so long loops call `spend`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits


@dataclass(slots=True)
class _Budget:
    deadline: float
    """On the thread's own CPU clock, so that a busy machine refuses nothing more."""
    not_before: float
    """On the wall clock, which is cheaper to read."""
    characters: int = 0


_current: ContextVar[_Budget | None] = ContextVar("asyncsdk_budget", default=None)


@contextmanager
def of(seconds: float) -> Iterator[None]:
    token = _current.set(_Budget(time.thread_time() + seconds, time.monotonic() + seconds))
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def for_rewriting(backend: str | None = None) -> Iterator[None]:
    try:
        with of(limits.REWRITE_SECONDS):
            yield
    except RecursionError:
        raise SchemaError("The constraint is nested too deeply.", backend=backend) from None
    except TimeoutError:
        message = "The constraint is too complex: it could not be rewritten within the time limit."
        raise SchemaError(message, backend=backend) from None


def spend(characters: int = 0) -> None:
    """Raise `TimeoutError` if time is up, or `SchemaError` if too much text has been made."""
    if (budget := _current.get()) is not None:
        if characters:
            budget.characters += characters
            most = limits.REWRITTEN_CHARACTERS
            limits.check("rewritten constraint", budget.characters, most, "characters")
        if time.monotonic() > budget.not_before and time.thread_time() > budget.deadline:
            raise TimeoutError
