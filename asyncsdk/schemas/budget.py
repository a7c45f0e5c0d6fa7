"""Limits the time that rewriting or validation takes, and the text that it produces.

Limits on the input cannot catch every constraint that grows exponentially, and a thread cannot be
stopped from outside. So long loops call `spend`, which raises once the budget is used up.
It also lets other offloaded work have its turn, and stops work that nobody awaits any more.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from asyncsdk.errors import SchemaError
from asyncsdk.schemas import limits
from asyncsdk.support.threads import take_turns


@dataclass(slots=True)
class _Budget:
    cpu_deadline: float
    """On the thread's CPU clock, so that load on the machine does not cause a timeout."""
    wall_deadline: float
    """On the wall clock, which is cheaper to read and so is checked first."""
    characters: int = 0
    """How much text has been produced so far."""
    steps_left: float = math.inf
    """How many more steps are allowed."""


_current: ContextVar[_Budget | None] = ContextVar("asyncsdk_budget", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Give the block a new budget of `seconds` of CPU time."""
    token = _current.set(_Budget(time.thread_time() + seconds, time.monotonic() + seconds))
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def for_rewriting(backend: str | None = None) -> Iterator[None]:
    """Give the block the budget for rewriting. Out of time or stack, it raises `SchemaError`."""
    try:
        with time_limit(limits.REWRITE_SECONDS):
            yield
    except RecursionError:
        raise SchemaError("The constraint is nested too deeply.", backend=backend) from None
    except TimeoutError:
        message = "The constraint is too complex: it could not be rewritten within the time limit."
        raise SchemaError(message, backend=backend) from None


@contextmanager
def step_limit() -> Iterator[None]:
    """Limit the steps that the block takes of the current budget, if there is one."""
    budget = _current.get() or _Budget(math.inf, math.inf)
    budget.steps_left = limits.REWRITE_STEPS
    try:
        yield
    finally:
        budget.steps_left = math.inf


def step(count: int = 1) -> None:
    """Count steps, each about as costly as a visit to a subschema, and check the current budget."""
    spend()
    if (budget := _current.get()) is not None:
        budget.steps_left -= count
        if budget.steps_left < 0:
            raise SchemaError(
                "The schema is too complex: its rules take over the limit of "
                f"{limits.REWRITE_STEPS:,} steps to combine."
            )


def spend(characters: int = 0) -> None:
    """Count `characters` of produced text, and check the current budget, if there is one.

    Raises `TimeoutError` if time is up, or `SchemaError` if too much text has been produced.
    """
    take_turns()
    if (budget := _current.get()) is not None:
        if characters:
            budget.characters += characters
            limit = limits.REWRITTEN_CHARACTERS
            limits.check("rewritten constraint", budget.characters, limit, "characters")
        if time.monotonic() > budget.wall_deadline and time.thread_time() > budget.cpu_deadline:
            raise TimeoutError
