"""`map` and `chain`: checks what the user passed, and returns the iterator that drives a run."""

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterable
from typing import Any, TypeVar

from asyncsdk.batch.job import Generation, Job, Outcome, PromptOrAwaitable, Row, Rows, Settings
from asyncsdk.batch.run import Run
from asyncsdk.errors import ClosedError, ConfigError
from asyncsdk.support.background import View
from asyncsdk.types import Result

T = TypeVar("T")


class Outcomes(AsyncIterator[Outcome[Row, T]]):
    """Yields each row's `Outcome`. The first read starts the run; leaving the loop aborts it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._run: Run | None = None
        self._exhausted = False
        self._aborted = False

    def __aiter__(self) -> AsyncIterator[Outcome[Row, T]]:
        return View(self.__anext__, self._abort, self.aclose)

    async def __anext__(self) -> Outcome[Row, T]:
        if self._exhausted:
            raise StopAsyncIteration
        if self._aborted:
            raise ClosedError("The run was left before its end.")
        if self._run is None:
            self._run = Run(self._job)
            self._run.start()
        try:
            return await self._run.next_outcome()
        except GeneratorExit:  # The event loop is gone, so `aclose` cannot be awaited.
            raise
        except BaseException as error:
            self._exhausted = isinstance(error, StopAsyncIteration)
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Abort the rows in flight, and wait until the checkpoint is closed. It raises nothing.

        Example:
            async with contextlib.aclosing(client.map(rows, prompt)) as outcomes:
                first = await anext(outcomes)
        """
        self._aborted = True
        if self._run is not None:
            await self._run.aclose()

    def _abort(self) -> None:
        if self._run is not None:
            self._aborted = True
            self._run.stop()

    def __del__(self) -> None:
        self._abort()


def map_rows(
    rows: Rows[Row],
    prompt: Callable[[Row], PromptOrAwaitable],
    generation: Generation,
    settings: Settings,
) -> Outcomes[Row, Any]:
    """Generate from `prompt(row)`. The rows are independent."""
    _check_function("prompt", prompt, ["row"])
    return _outcomes(Job(rows, lambda row, _previous: prompt(row), None, generation, settings))


def chain_rows(
    rows: Rows[Row],
    prompt: Callable[[Row, Result[Any] | None], PromptOrAwaitable],
    key: Callable[[Row], Hashable] | None,
    generation: Generation,
    settings: Settings,
) -> Outcomes[Row, Any]:
    """Generate from `prompt(row, previous)`. Without a `key`, all rows form one chain."""
    if key is None:
        key = _same_key
    _check_function("key", key, ["row"])
    if inspect.iscoroutinefunction(key):  # Each coroutine object would be a different key.
        raise ConfigError("`key` cannot be async. Work the key out in an async `rows`.")
    _check_function("prompt", prompt, ["row", "previous"])
    return _outcomes(Job(rows, prompt, key, generation, settings))


def _outcomes(job: Job) -> Outcomes[Any, Any]:
    if isinstance(job.rows, str | bytes) or not isinstance(job.rows, Iterable | AsyncIterable):
        raise ConfigError(f"`rows` must be an iterable of rows (got {job.rows!r:.80}).")
    if job.generation.check is not None:
        _check_function("check", job.generation.check, ["row", "result"])
    return Outcomes(job)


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
