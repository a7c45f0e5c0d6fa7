"""Functions that stand in a schema. Pydantic calls one with the arguments that the model wrote."""

import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any

from asyncsdk.errors import SchemaError

Function = Callable[..., Any]

_ADVICE = "To get the arguments as a value, pass a model or a dataclass."
_SCHEDULERS = ("asyncio", "anyio", "trio", "concurrent", "contextlib", "threading")


def called_function(target: Any) -> Function | None:
    """Return the function that Pydantic's `call` runs, or `None` for a named tuple's class.

    Raises `SchemaError` for a lambda, whose arguments have no types, and for an async function,
    which nothing would await.
    """
    while isinstance(target, partial):
        target = target.func
    if isinstance(target, type):
        return None
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        raise SchemaError(f"The async function {_name(target)} is not a schema. {_ADVICE}")
    if getattr(target, "__name__", None) == "<lambda>":
        raise SchemaError(f"A lambda is not a schema. {_ADVICE}")
    function: Function = target
    return function


def warn_of_calls(functions: Sequence[Function]) -> None:
    """Warn at the caller's line. In a task of its own, where no caller shows, at the function's."""
    for function in functions:
        message = (
            f"The schema calls the function {_name(function)} with what the model writes, and the "
            f"value is what it returns. {_ADVICE}"
        )
        level, module = _first_frame_outside_the_sdk(sys._getframe())
        defined = inspect.unwrap(function)
        if module not in _SCHEDULERS or not hasattr(defined, "__code__"):
            warnings.warn(message, stacklevel=level)
            continue
        file, line = defined.__code__.co_filename, defined.__code__.co_firstlineno
        registry = defined.__globals__.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, UserWarning, file, line, defined.__module__, registry)


def refuse_with_checkpoint(functions: Sequence[Function]) -> None:
    if functions:
        raise SchemaError(
            f"The schema calls the function {_name(functions[0])}, so it cannot go with a "
            f"checkpoint: restoring a row would call it again. {_ADVICE}"
        )


def _first_frame_outside_the_sdk(frame: FrameType) -> tuple[int, str]:
    """Return its `stacklevel`, and the top-level package of its code."""
    level = 1
    while (package := _package(frame)) == "asyncsdk" and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    return level, package


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _name(function: Function) -> str:
    return f"`{getattr(function, '__qualname__', function)}`"
