"""The front door."""

import re
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from types import TracebackType
from typing import Any, Self, TypeVar, Unpack, overload

import anyio

from asyncsdk.batch.job import BatchOptions, Built, Call, Job, Row, Rows, Settings, split_options
from asyncsdk.batch.outcomes import Outcomes
from asyncsdk.engines.args import EngineArgs, EngineKeywords
from asyncsdk.engines.base import Engine
from asyncsdk.engines.embedded import EmbeddedEngine
from asyncsdk.engines.host import EngineHost, timed_out
from asyncsdk.engines.restarting import RestartingEngine
from asyncsdk.errors import ConfigError, InvalidOutputError, OutputError, RequestError
from asyncsdk.options import Options, check_options, merge_options
from asyncsdk.prompts import Prompt, PromptInput, build_prompt
from asyncsdk.result import Result, Stats, Usage
from asyncsdk.schemas.constraint import resolve
from asyncsdk.schemas.forms import Form
from asyncsdk.schemas.spec import Backend, Plan
from asyncsdk.stream import Stream

T = TypeVar("T")

MAX_SAMPLES = 1024
DEFAULT_MAX_IN_FLIGHT = 16_384


class Client:
    """A model behind an async API. One client serves any number of loops and threads.

    Args:
        model: A hub id or a folder, to go with `engine_args`; or a whole `EngineArgs`.
        defaults: Options for every call that does not set them itself.
        max_in_flight: How many requests may run or queue at once. One more gets
            `OverloadedError`.
        auto_restart: Whether to restart the engine when it dies, with growing pauses.
    """

    def __init__(
        self,
        model: str | EngineArgs | Engine,
        *,
        defaults: Options | None = None,
        max_in_flight: int = DEFAULT_MAX_IN_FLIGHT,
        auto_restart: bool = False,
        **engine_args: Unpack[EngineKeywords],
    ) -> None:
        self._defaults = check_options(defaults or {})
        if engine_args and isinstance(model, EngineArgs | Engine):
            names = ", ".join(engine_args)
            raise ConfigError(f"Engine arguments ({names}) can only go with a model's name.")
        if not isinstance(model, Engine):
            args = model if isinstance(model, EngineArgs) else EngineArgs(model, **engine_args)
            model = EmbeddedEngine(args, self._defaults)
        if not isinstance(auto_restart, bool):
            raise ConfigError(f"`auto_restart` must be True or False (got {auto_restart!r}).")
        self._engine = model
        self._max_in_flight = max_in_flight
        served = RestartingEngine(model) if auto_restart else model
        self._host = EngineHost(served, _count("max_in_flight", max_in_flight))

    @classmethod
    def remote(
        cls,
        base_url: str,
        model: str | None = None,
        api_key: str | None = None,
        *,
        defaults: Options | None = None,
        max_in_flight: int = DEFAULT_MAX_IN_FLIGHT,
    ) -> Self:
        """The same client, against a vLLM server. `base_url` ends in `/v1`."""
        from asyncsdk.engines.remote import RemoteEngine  # Its HTTP client is slow to import.

        engine = RemoteEngine(base_url, model, api_key)
        return cls(engine, defaults=defaults, max_in_flight=max_in_flight)

    def __repr__(self) -> str:
        return f"Client({self._engine.model!r})"

    async def start(self) -> Self:
        """Start the engine, unless it is running. This also revives a closed or dead one."""
        await self._host.start()
        return self

    async def aclose(self) -> None:
        """Abort every request and stop the engine."""
        await self._host.aclose()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.aclose()

    @overload
    async def generate(
        self,
        prompt: PromptInput,
        *,
        schema: re.Pattern[str] | None = None,
        **options: Unpack[Options],
    ) -> Result[str]: ...
    @overload
    async def generate(
        self, prompt: PromptInput, *, schema: type[T] | Form[T], **options: Unpack[Options]
    ) -> Result[T]: ...
    @overload
    async def generate(
        self, prompt: PromptInput, *, schema: object, **options: Unpack[Options]
    ) -> Result[Any]: ...
    async def generate(
        self, prompt: PromptInput, *, schema: object = None, **options: Unpack[Options]
    ) -> Result[Any]:
        """Return a value that is valid under `schema`, or plain text if there is none."""
        built, merged = self._prepare_call(prompt, schema, options)
        return await self._generate(built, schema, merged)

    @overload
    def stream(
        self,
        prompt: PromptInput,
        *,
        schema: re.Pattern[str] | None = None,
        **options: Unpack[Options],
    ) -> Stream[str]: ...
    @overload
    def stream(
        self, prompt: PromptInput, *, schema: type[T] | Form[T], **options: Unpack[Options]
    ) -> Stream[T]: ...
    @overload
    def stream(
        self, prompt: PromptInput, *, schema: object, **options: Unpack[Options]
    ) -> Stream[Any]: ...
    def stream(
        self, prompt: PromptInput, *, schema: object = None, **options: Unpack[Options]
    ) -> Stream[Any]:
        """Like `generate`, but the output can be read as it is written."""
        if options.get("retries"):
            raise ConfigError("`retries` cannot go with `stream`: sent text cannot be taken back.")
        built, merged = self._prepare_call(prompt, schema, options)
        return Stream(self._host, built, schema, merged)

    @overload
    async def sample(
        self,
        prompt: PromptInput,
        n: int,
        *,
        schema: re.Pattern[str] | None = None,
        **options: Unpack[Options],
    ) -> list[Result[str]]: ...
    @overload
    async def sample(
        self, prompt: PromptInput, n: int, *, schema: type[T] | Form[T], **options: Unpack[Options]
    ) -> list[Result[T]]: ...
    @overload
    async def sample(
        self, prompt: PromptInput, n: int, *, schema: object, **options: Unpack[Options]
    ) -> list[Result[Any]]: ...
    async def sample(
        self, prompt: PromptInput, n: int, *, schema: object = None, **options: Unpack[Options]
    ) -> list[Result[Any]]:
        """Return `n` independent answers. The first failure is raised, and aborts the rest."""
        built, merged = self._prepare_call(prompt, schema, options)
        if _count("n", n) > MAX_SAMPLES:
            raise ConfigError(f"`n` is {n}; the limit is {MAX_SAMPLES}.")
        if n > 1 and merged.get("temperature", self._engine.default_temperature) == 0:
            raise ConfigError("At temperature 0 all samples are the same: raise it, or use n=1.")
        results: dict[int, Result[Any]] = {}

        # The prefix cache gives the samples one prefill, just as it does for vLLM's own `n`.
        async def draw(index: int) -> None:
            own = merged.copy()
            if (seed := own.get("seed")) is not None:
                own["seed"] = (seed + index) % 2**63
            results[index] = await self._generate(built, schema, own)

        try:
            async with anyio.create_task_group() as group:
                for index in range(n):
                    group.start_soon(draw, index)
        except ExceptionGroup as failures:
            first = failures.exceptions[0]
            raise first from first.__cause__
        return [results[index] for index in range(n)]

    @overload
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], Built],
        *,
        schema: re.Pattern[str] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, str]: ...
    @overload
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], Built],
        *,
        schema: type[T] | Form[T],
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, T]: ...
    @overload
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], Built],
        *,
        schema: object,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]: ...
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], Built],
        *,
        schema: object = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]:
        """Generate from `prompt(row)` for many rows at once, and yield each row's `Outcome`."""
        return Outcomes(Job(rows, prompt, *self._prepare_run(schema, options)))

    @overload
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[str] | None], Built],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: re.Pattern[str] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, str]: ...
    @overload
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[T] | None], Built],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: type[T] | Form[T],
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, T]: ...
    @overload
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[Any] | None], Built],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: object,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]: ...
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[Any] | None], Built],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: object = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]:
        """Like `map`, but `prompt(row, previous)` sees the last good result of the row's key.

        Rows with one key run in order, and different keys together. No `key` means one chain.
        """
        return Outcomes(
            Job(rows, prompt, *self._prepare_run(schema, options), chained=True, key=key)
        )

    async def prepare(self, schema: object, backend: Backend = "auto") -> Plan:
        """Compile and cache a constraint ahead of use, and say how it will be enforced.

        `"auto"` stands for the client's default backend, where it has one.
        """
        check_options({"backend": backend})
        chosen = self._defaults.get("backend") if backend == "auto" else backend
        constraint = await resolve(schema)
        return await self._host.prepare(constraint.spec, chosen)

    async def stats(self) -> Stats:
        """Return the current load, and the cache and token counts so far."""
        return await self._host.stats()

    async def healthy(self) -> bool:
        """Ask the engine for a sign of life. A stopped, dead or frozen one gives `False`."""
        return await self._host.healthy()

    def _prepare_call(
        self, prompt: PromptInput, schema: object, options: Options
    ) -> tuple[Prompt, Options]:
        merged = merge_options(self._defaults, options, constrained=schema is not None)
        return build_prompt(prompt, merged), merged

    def _prepare_run(self, schema: object, given: BatchOptions) -> tuple[Call, Settings]:
        settings, options = split_options(given)
        merged = merge_options(self._defaults, options, constrained=schema is not None)
        call = Call(
            generate=lambda prompt: self._generate(build_prompt(prompt, merged), schema, merged),
            schema=schema,
            options=merged,
            model=self._engine.identity,
        )
        return call, replace(settings, concurrency=min(settings.concurrency, self._max_in_flight))

    async def _generate(self, prompt: Prompt, schema: object, options: Options) -> Result[Any]:
        began = time.monotonic()
        spent = Usage()
        attempts = 0
        invalid: InvalidOutputError | None = None
        asked = prompt
        timeout = options.get("timeout")
        with anyio.move_on_after(timeout):
            while True:
                attempts += 1
                waited = time.monotonic() - began
                try:
                    result = await Stream[Any](self._host, asked, schema, options, waited).result()
                except OutputError as error:
                    spent = error.usage = spent + error.usage
                    retries = options.get("retries", 0)
                    if not isinstance(error, InvalidOutputError) or attempts > retries:
                        raise
                    invalid, asked = error, prompt.with_feedback(error)
                except RequestError as error:
                    if invalid is None:
                        raise
                    raise invalid from error  # The feedback did not fit in the context.
                else:
                    return replace(
                        result,
                        usage=spent + result.usage,
                        attempts=attempts,
                        first_token_seconds=waited + result.first_token_seconds,
                        total_seconds=waited + result.total_seconds,
                    )
        raise timed_out(timeout)


def _count(name: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"`{name}` must be a whole number, at least 1 (got {value!r}).")
    return value
