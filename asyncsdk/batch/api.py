"""The functions that the client and the command line call. They check what the user passed."""

import inspect
import os
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from asyncsdk.batch.generation import Generation, PromptOrAwaitable, open_step
from asyncsdk.batch.job import Job
from asyncsdk.batch.outcomes import Outcomes
from asyncsdk.batch.rows import Row, Rows, check_rows
from asyncsdk.batch.settings import Settings
from asyncsdk.errors import ConfigError
from asyncsdk.types import Result


def map_rows(
    rows: Rows[Row],
    prompt: Callable[[Row], PromptOrAwaitable],
    generation: Generation,
    settings: Settings,
) -> Outcomes[Row, Any]:
    """Generate from `prompt(row)`. The rows are independent."""
    check_rows(rows)
    _check_function("prompt", prompt, ["row"])
    return _outcomes(rows, lambda row, _previous: prompt(row), None, generation, settings)


def chain_rows(
    rows: Rows[Row],
    prompt: Callable[[Row, Result[Any] | None], PromptOrAwaitable],
    key: Callable[[Row], Hashable] | None,
    generation: Generation,
    settings: Settings,
) -> Outcomes[Row, Any]:
    """Generate from `prompt(row, previous)`. Without a `key`, all rows form one chain."""
    check_rows(rows)
    key = _same_key if key is None else key
    _check_function("key", key, ["row"])
    if inspect.iscoroutinefunction(key):  # Each coroutine object would be a different key.
        raise ConfigError("`key` cannot be async. Work the key out in an async `rows`.")
    _check_function("prompt", prompt, ["row", "previous"])
    return _outcomes(rows, prompt, key, generation, settings)


async def check_checkpoint(path: str | os.PathLike[str]) -> None:
    """Raise unless a run could use this file now. A missing file is created."""
    from asyncsdk.batch.checkpoint import Checkpoint  # `import asyncsdk` does not load SQLite.

    async with Checkpoint(path).opened():
        pass


def _outcomes(
    rows: Rows[Row],
    prompt: Callable[[Row, Result[Any] | None], PromptOrAwaitable],
    key: Callable[[Row], Hashable] | None,
    generation: Generation,
    settings: Settings,
) -> Outcomes[Row, Any]:
    if generation.check is not None:
        _check_function("check", generation.check, ["row", "result"])
    step = partial(open_step, prompt, generation, settings.checkpoint)
    return Outcomes(Job(rows, step, settings, key))


def _same_key(_row: object) -> None:
    return None


def _check_function(name: str, function: Any, parameters: list[str]) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except ValueError:  # Built-ins such as `str` have no signature.
        return
    except TypeError:
        expected = f"a function f({', '.join(parameters)})"
        raise ConfigError(f"`{name}` must be {expected} (got {function!r:.80}).") from None
