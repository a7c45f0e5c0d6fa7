"""`Client`: the public calls. Each checks its arguments, and hands over to the layers below."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum
from types import TracebackType
from typing import Any, Self, TypeVar, Unpack, overload

from asyncsdk.batch import (
    BatchOptions,
    ExtractOptions,
    Generation,
    Outcomes,
    PromptOrAwaitable,
    Row,
    RowCheck,
    Rows,
    Settings,
    chain_rows,
    map_rows,
    split_options,
)
from asyncsdk.calls.call import Call
from asyncsdk.calls.model_input import can_score, check_task
from asyncsdk.calls.options import check_options, merge_options
from asyncsdk.calls.prompt import check_prompt
from asyncsdk.calls.samples import draw_samples
from asyncsdk.calls.stream import Stream
from asyncsdk.engines.args import EngineArgs, EngineKeywords
from asyncsdk.engines.base import Engine
from asyncsdk.engines.embedded import EmbeddedEngine
from asyncsdk.engines.host import EngineHost
from asyncsdk.errors import ConfigError
from asyncsdk.schemas.constraint import resolve
from asyncsdk.schemas.forms import Choice, Form
from asyncsdk.support.checks import positive_int, reject_unknown
from asyncsdk.support.threads import import_in_thread
from asyncsdk.tasks.evaluation.report import Report
from asyncsdk.tasks.tools.conversation import DEFAULT_MAX_STEPS, Conversation
from asyncsdk.types import (
    Backend,
    Options,
    Pair,
    Plan,
    Prompt,
    PromptInput,
    Rendering,
    Result,
    Stats,
    Step,
)
from asyncsdk.types.request import new_salt
from asyncsdk.types.tools import Approve, Function, Tool

T = TypeVar("T")
E = TypeVar("E", bound=Enum)

MAX_SAMPLES = 1024
DEFAULT_MAX_IN_FLIGHT = 16_384
_ANY_TEXT = Prompt.from_text("")


class Client:
    """A model behind an async API. One client serves any number of event loops and threads.

    Args:
        model: A hub id or a folder, an `EngineArgs`, or a `testing.ScriptedEngine`.
        defaults: `Options` for every call that does not set them itself.
        max_in_flight: How many requests may run or queue at once. One more gets
            `OverloadedError`.
        auto_restart: Whether to restart the engine when it dies, with growing pauses.
        **engine_args: Fields of `EngineArgs`. They can only go with a hub id or a folder.

    Raises:
        ConfigError: An argument or a default is unknown or has a bad value.

    Example:
        async with Client("HuggingFaceTB/SmolLM2-360M-Instruct", max_model_len=2048) as client:
            result = await client.generate("Name a colour.", max_tokens=8)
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
        self._max_in_flight = positive_int("max_in_flight", max_in_flight)
        self._host = EngineHost(model, max_in_flight, auto_restart=auto_restart)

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
        """Make a client that sends its calls to `asyncsdk serve`, or to a stock vLLM server.

        Args:
            base_url: The server's address, which ends in `/v1`.
            model: The name of a served model. Leave it out if the server has only one.
            api_key: The server's key, if it has one.
            defaults: As for `Client`.
            max_in_flight: As for `Client`.

        Raises:
            ConfigError: An argument is bad. The server is not contacted until `start`.

        Example:
            async with Client.remote("http://127.0.0.1:8000/v1") as client:
                result = await client.generate("Is the sea salty?", schema=bool)
        """
        from asyncsdk.engines.remote import RemoteEngine  # Its HTTP client is slow to import.

        engine = RemoteEngine(base_url, model, api_key)
        return cls(engine, defaults=defaults, max_in_flight=max_in_flight)

    def __repr__(self) -> str:
        return f"Client({self.model!r})"

    @property
    def model(self) -> str:
        """The model's name. If a server chooses it, it is the server's URL until `start`."""
        return self._engine.model

    @property
    def defaults(self) -> Options:
        """A copy of the options for every call that does not set them itself."""
        return self._defaults.copy()

    async def start(self) -> Self:
        """Start the engine unless it is running, and return the client. `async with` calls this.

        It also starts a closed or dead engine again.

        Raises:
            ConfigError: vLLM is not installed, or it or the server refuses the arguments.
            EngineStartError: The model did not load, or the server did not answer.

        Example:
            client = await Client("HuggingFaceTB/SmolLM2-360M-Instruct").start()
        """
        await self._host.start()
        return self

    async def aclose(self) -> None:
        """Stop the engine. Unfinished calls get `ClosedError`. It is safe to call twice.

        Example:
            await client.aclose()
        """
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
        """Answer a prompt with a value that is valid under `schema`. Cancelling aborts it.

        Args:
            prompt: A string, a list of strings and `Image`s, or a list of OpenAI-shaped messages.
            schema: A type that Pydantic can validate, a JSON Schema as a dict, a `Regex`, a
                `Choice` or a `Grammar`. Without one, the value is plain text.
            **options: Any of `Options`, such as `max_tokens`, `temperature` and `timeout`.

        Returns:
            A `Result`, with the validated `value`, the `text` and the token counts.

        Raises:
            ConfigError: An option is unknown, has a bad value, or does not suit this engine.
            SchemaError: The schema is broken or too large, or the backend cannot enforce it.
            RequestError: The prompt is empty or too long, or the adapter cannot be used.
            TruncatedOutputError: `max_tokens` ran out before the value was complete.
            InvalidOutputError: The output failed validation, as did any `retries`.
            TimeoutError: `timeout` ran out.
            ClosedError: The client is not started, or was closed during the call.
            EngineError: The engine failed, died or is overloaded.

        Example:
            class Invoice(BaseModel):
                vendor: str
                total: float

            result = await client.generate("Acme billed 12.50", schema=Invoice)
            print(result.value.total)
        """
        merged = self._merged(options, schema)
        return await self._call(prompt, schema, merged).drain()

    @overload
    def stream(
        self,
        prompt: PromptInput,
        *,
        schema: re.Pattern[str] | None = None,
        tools: Sequence[Function] | None = None,
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Stream[str]: ...
    @overload
    def stream(
        self,
        prompt: PromptInput,
        *,
        schema: type[T] | Form[T],
        tools: Sequence[Function] | None = None,
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Stream[T]: ...
    @overload
    def stream(
        self,
        prompt: PromptInput,
        *,
        schema: object,
        tools: Sequence[Function] | None = None,
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Stream[Any]: ...
    def stream(
        self,
        prompt: PromptInput,
        *,
        schema: object = None,
        tools: Sequence[Function] | None = None,
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Stream[Any]:
        """Like `generate`, or with `tools` like `run`, but it can be read while it is written.

        Args:
            prompt: As for `generate`.
            schema: As for `generate`.
            tools: As for `run`. Each call and each result is a `Delta` of its own.
            approve: As for `run`.
            max_steps: As for `run`.
            tool_choice: As for `run`.
            **options: As for `generate`, except `retries`.

        Returns:
            A `Stream`. The request is sent when the stream is entered or first read.

        Raises:
            ConfigError: An option is bad, or `retries` is set.
            RequestError: The prompt is empty or malformed. The other errors of `generate` and
                `run` are raised as the stream is read.

        Example:
            async for delta in client.stream("Tell me a story.", max_tokens=40):
                print(delta.text, end="")
        """
        if options.get("retries"):
            raise ConfigError("`retries` cannot go with `stream`: sent text cannot be taken back.")
        if tools is not None:
            conversation = self._conversation(prompt, schema, options, tools, tool_choice)
            return conversation.stream_run(max_steps, approve)
        if (approve, max_steps, tool_choice) != (None, DEFAULT_MAX_STEPS, "auto"):
            raise ConfigError("`approve`, `max_steps` and `tool_choice` need `tools`.")
        return Stream(self._call(prompt, schema, self._merged(options, schema)))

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
        """Return a list of `n` independent answers to one prompt, which is processed once.

        Args:
            prompt: As for `generate`.
            n: How many answers, from 1 to 1,024.
            schema: As for `generate`.
            **options: As for `generate`. With a `seed`, answer `i` uses `seed + i`.

        Raises:
            ConfigError: `n` is out of range, or is over 1 at temperature 0.
            AsyncSDKError, TimeoutError: The first answer to fail raises as `generate` does, and
                the others are aborted.

        Example:
            results = await client.sample("Name a colour.", 3, max_tokens=8, temperature=1)
        """
        merged = self._merged(options, schema)
        checked = check_prompt(prompt, merged, self._engine.context_length)
        if positive_int("n", n) > MAX_SAMPLES:
            raise ConfigError(f"`n` is {n}; the limit is {MAX_SAMPLES}.")
        if n > 1 and merged.get("temperature", self._engine.default_temperature) == 0:
            raise ConfigError("At temperature 0 all samples are the same: raise it, or use n=1.")
        return await draw_samples(self._host, checked, schema, merged, n)

    @overload
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], PromptOrAwaitable],
        *,
        schema: re.Pattern[str] | None = None,
        check: Callable[[Row, Result[str]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, str]: ...
    @overload
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], PromptOrAwaitable],
        *,
        schema: type[T] | Form[T],
        check: Callable[[Row, Result[T]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, T]: ...
    @overload
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], PromptOrAwaitable],
        *,
        schema: object,
        check: Callable[[Row, Result[Any]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]: ...
    def map(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row], PromptOrAwaitable],
        *,
        schema: object = None,
        check: Callable[[Row, Result[Any]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]:
        """Answer a prompt for each of many rows, several at a time.

        Args:
            rows: An iterable, an async iterable or a DataFrame. It is read lazily.
            prompt: Makes a row's prompt, or returns `None` to skip the row. It may be async.
            schema: As for `generate`.
            check: Called as `check(row, result)`, and may be async. If it raises `ValueError` or
                returns `False`, the result has failed validation, and `retries` applies.
            **options: Those of `generate`, and `concurrency`, `lookahead`, `ordered`, `on_error`,
                `checkpoint` and `progress`.

        Returns:
            An async iterator with an `Outcome` for each row, which holds a result or an error.
            The run starts when it is first read, and leaving the loop aborts it.

        Raises:
            ConfigError: An argument, an option or the checkpoint file is bad.
            SchemaError, ClosedError, EngineDeadError: These end the run, as every row would fail.
                With `on_error="raise"`, so does any row's error.

        Example:
            async for outcome in client.map(reviews, "Is this praise? {}".format, schema=bool):
                print(outcome.row, outcome.error or outcome.result.value)
        """
        return map_rows(rows, prompt, *self._prepare_run(schema, options, check))

    @overload
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[str] | None], PromptOrAwaitable],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: re.Pattern[str] | None = None,
        check: Callable[[Row, Result[str]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, str]: ...
    @overload
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[T] | None], PromptOrAwaitable],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: type[T] | Form[T],
        check: Callable[[Row, Result[T]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, T]: ...
    @overload
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[Any] | None], PromptOrAwaitable],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: object,
        check: Callable[[Row, Result[Any]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]: ...
    def chain(
        self,
        rows: Rows[Row],
        prompt: Callable[[Row, Result[Any] | None], PromptOrAwaitable],
        *,
        key: Callable[[Row], Hashable] | None = None,
        schema: object = None,
        check: Callable[[Row, Result[Any]], object] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Outcomes[Row, Any]:
        """Like `map`, but each row's prompt can use the answer to the row before it.

        Args:
            rows: As for `map`.
            prompt: Called as `prompt(row, previous)`. `previous` is the last successful `Result`
                of the row's chain, or `None` if there is none yet. Otherwise as for `map`.
            key: Says which chain a row belongs to. The rows of a chain run in order, and different
                chains at the same time. Without it, all rows form one chain.
            schema: As for `generate`.
            check: As for `map`. A result that fails it does not become `previous`.
            **options: As for `map`.

        Returns:
            An async iterator of `Outcome`, as for `map`.

        Raises:
            AsyncSDKError: As for `map`.

        Example:
            def prompt(page, previous):
                return f"Summary so far: {previous.text if previous else ''}\\nAdd this: {page}"

            async for outcome in client.chain(pages, prompt, max_tokens=80):
                print(outcome.error or outcome.result.text)
        """
        return chain_rows(rows, prompt, key, *self._prepare_run(schema, options, check))

    @overload
    async def classify(  # type: ignore[overload-overlap]
        self, prompt: PromptInput, labels: type[E] | Iterable[E], **options: Unpack[Options]
    ) -> Result[E]: ...
    @overload
    async def classify(
        self, prompt: PromptInput, labels: Iterable[str], **options: Unpack[Options]
    ) -> Result[str]: ...
    async def classify(
        self, prompt: PromptInput, labels: Iterable[Any], **options: Unpack[Options]
    ) -> Result[Any]:
        """Choose the likeliest whole label, and give every label's share of the probability.

        It is the same as `generate` with `schema=Choice(labels)` and `evidence=True`. With an
        `Examples`, the labels of the nearest examples count too.

        Args:
            prompt: As for `generate`.
            labels: Up to 2,000 different strings or `Enum` members, or an `Enum` class. A mapping
                gives each label a description, which the model sees.
            **options: As for `generate`. The temperature does not change the shares.

        Returns:
            A `Result`, whose `value` is the label and whose `probabilities` sum to 1.

        Raises:
            SchemaError: There are no labels or too many, or one is blank or repeated.
            ConfigError: An option or an example is bad, or the server is a stock vLLM one.
            AsyncSDKError, TimeoutError: As for `generate`.

        Example:
            result = await client.classify("App crashes on start.", ["billing", "bug report"])
            print(result.value, result.probabilities[result.value])
        """
        schema = Choice(labels)
        merged = self._merged(_with_evidence(options, "classify"), schema)
        return await self._call(prompt, schema, merged).drain()

    async def evaluate(
        self, pairs: Iterable[Pair], *, schema: object, **options: Unpack[BatchOptions]
    ) -> Report:
        """Answer labelled prompts, and report how right the answers are.

        Lists are compared without regard to order, and text without regard to case, spacing and
        a sentence's punctuation. Every field of a failed row counts as wrong.

        Args:
            pairs: `(prompt, value)` pairs. They may be among the `examples` too: each is then
                left out of its own.
            schema: As for `generate`.
            **options: As for `map`. `evidence` is on unless it is turned off here.

        Returns:
            A `Report`: the scores, by field too, the mistakes, and a `threshold` for review.

        Raises:
            ConfigError: There are no pairs, or a value does not fit the schema. Nothing has run.
            AsyncSDKError: As for `map`.

        Example:
            report = await client.evaluate(held_out, schema=Invoice)
            print(report.f1, report.threshold(precision=0.9))
        """
        await import_in_thread("asyncsdk.tasks.evaluation.run")
        from asyncsdk.tasks.evaluation.run import evaluate

        # Evidence for a `Choice` means scoring it. Where that cannot be, `generate` writes it.
        is_written = isinstance(schema, Choice) and not can_score(
            self._host, await resolve(schema), _ANY_TEXT
        )
        evidence = options.pop("evidence", None)
        options["evidence"] = not is_written if evidence is None else evidence
        return await evaluate(pairs, *self._prepare_run(schema, options))

    @overload
    async def extract(
        self, document: str, *, schema: type[T], **options: Unpack[ExtractOptions]
    ) -> Result[list[T]]: ...
    @overload
    async def extract(
        self, document: str, *, schema: object, **options: Unpack[ExtractOptions]
    ) -> Result[list[Any]]: ...
    async def extract(
        self, document: str, *, schema: object, **options: Unpack[ExtractOptions]
    ) -> Result[list[Any]]:
        """List the items in a text of any length, in reading order and with their evidence.

        The text is cut into overlapping pieces, and each is a prompt. An item in the text that two
        pieces share is listed once. A piece that runs out of tokens is split and asked again.

        Args:
            document: The text.
            schema: The type or JSON Schema of one item. An example's value is a list of them.
            **options: Those of `generate`, which apply to each piece; `piece_size`, in characters;
                and `concurrency`, `checkpoint` and `progress`, as for `map`. `on_limit` is
                `"close"` by default, since a small model may repeat items without end.
                `second_look=False` keeps all the names, even if the examples show many to be false.

        Returns:
            One `Result`. Its spans count from the start of the document.

        Raises:
            RequestError: The document is empty.
            AsyncSDKError, TimeoutError: As for `generate`, from the first piece that fails. The
                message gives the piece's span.

        Example:
            result = await client.extract(minutes, system="List the people.", schema=Quote)
            print(result.value[0], result.evidence["/0"].span)
        """
        await import_in_thread("asyncsdk.tasks.extraction.run")
        from asyncsdk.tasks.extraction.run import extract

        reject_unknown(options, ExtractOptions.__annotations__, "option")
        on_limit = {**self._defaults, **options}.get("on_limit") or "close"
        given = _with_evidence({**options, "on_limit": on_limit}, "extract")
        scores = self._engine.can_score(_ANY_TEXT)
        return await extract(document, schema, given, self._prepare_run, can_score=scores)

    @overload
    async def step(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Tool],
        schema: None = None,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Step[str]: ...
    @overload
    async def step(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Tool],
        schema: type[T] | Form[T],
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Step[T]: ...
    @overload
    async def step(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Tool],
        schema: object,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Step[Any]: ...
    async def step(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Tool],
        schema: object = None,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Step[Any]:
        """Let the model take one turn: it calls tools, or it answers. No tool is run.

        Args:
            prompt: As for `generate`. To go on, pass the last step's `messages` and the results.
            tools: Functions, which their signatures and docstrings describe; or OpenAI-shaped
                definitions. There may be up to 256.
            schema: That of the answer, as for `generate`.
            tool_choice: `"auto"`; `"required"`, for at least one call; a tool's name, for one
                call of it; or `"none"`, for an answer.
            **options: As for `generate`, except `raw` and `stop`.

        Returns:
            A `Step`, with validated `tool_calls` or an `answer`.

        Raises:
            ConfigError: A tool or `tool_choice` is bad, or the engine or server has no hook.
            AsyncSDKError, TimeoutError: As for `generate`.

        Example:
            step = await client.step("What does a lamp cost?", tools=[price])
            for call in step.tool_calls:
                print(call.name, call.arguments)
        """
        return await self._conversation(prompt, schema, options, tools, tool_choice).step()

    @overload
    async def run(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Function],
        schema: None = None,
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Result[str]: ...
    @overload
    async def run(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Function],
        schema: type[T] | Form[T],
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Result[T]: ...
    @overload
    async def run(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Function],
        schema: object,
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Result[Any]: ...
    async def run(
        self,
        prompt: PromptInput,
        *,
        tools: Sequence[Function],
        schema: object = None,
        approve: Approve | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Result[Any]:
        """Take steps, and run the functions that the model calls, until it answers.

        The calls of one step run together, and plain functions in threads. A result that is not a
        string or a picture is shown to the model as JSON.

        Args:
            prompt: As for `generate`.
            tools: Plain or async functions.
            schema: That of the answer, as for `generate`.
            approve: Is given each `ToolCall` before it runs, and returns a bool. It may be async.
                A refused call does not run: the model is told so, and goes on.
            max_steps: The most turns of the model. In the last, it must answer.
            tool_choice: As for `step`. It holds for the first step.
            **options: As for `step`. `timeout` covers the whole run, and the others each step.

        Returns:
            The answer. Its `messages` is the whole conversation, and its `usage` that of all steps.

        Raises:
            AsyncSDKError, TimeoutError: As for `step`.
            Exception: Whatever a tool raises. Like any error of a run that has begun, it has the
                conversation so far as `messages`.

        Example:
            result = await client.run("What do 7 lamps cost?", tools=[price], schema=float)
        """
        conversation = self._conversation(prompt, schema, options, tools, tool_choice)
        return await conversation.run(max_steps, approve)

    async def render(
        self,
        prompt: PromptInput,
        *,
        schema: object = None,
        tools: Sequence[Tool] | None = None,
        tool_choice: str = "auto",
        **options: Unpack[Options],
    ) -> Rendering:
        """Return what `generate` or `step` would give the model, even if it is too long to run.

        Args:
            prompt: As for `generate`.
            schema: As for `generate`.
            tools: As for `step`.
            tool_choice: As for `step`.
            **options: As for `generate`.

        Returns:
            The `text`, with the chat template, the shown schema and the examples in place; the
            number of its `tokens`; and `dropped_messages`, as in a `Result`.

        Raises:
            AsyncSDKError, TimeoutError: As for `generate`, up to where it would start to write.

        Example:
            print((await client.render("Acme billed 12.50", schema=Invoice)).text)
        """
        if tools is None and tool_choice != "auto":
            raise ConfigError("`tool_choice` needs `tools`.")
        merged = merge_options(self._defaults, options, schema, has_tools=tools is not None)
        checked = check_prompt(prompt, merged, self._engine.context_length, must_fit=False)
        if tools is None:
            return await Call[Any](self._host, checked, schema, merged).render()
        return await Conversation(self._host, checked, schema, merged, tools, tool_choice).render()

    async def prepare(self, schema: object, backend: Backend = "auto") -> Plan:
        """Compile and cache a schema ahead of its first use, and say how it will be enforced.

        Args:
            schema: As for `generate`.
            backend: The backend to compile for. `"auto"` means the client's default.

        Returns:
            A `Plan`: the backend, and the rules that only the final validation checks.

        Raises:
            SchemaError: The schema is broken or too large, or the backend cannot enforce it.
            ConfigError: The backend is unknown, or the server is a stock vLLM one.
            ClosedError: The client is not started.

        Example:
            plan = await client.prepare(Invoice)
            print(plan.backend, plan.unenforced)
        """
        check_options({"backend": backend})
        chosen = self._defaults.get("backend") if backend in ("auto", None) else backend
        constraint = await resolve(schema)
        return await self._host.prepare(constraint.spec, chosen)

    async def stats(self) -> Stats:
        """Return the current load, and the cache and token counts so far.

        It does not raise: if the engine is silent for 10 s, the figures are the client's own.

        Example:
            print((await client.stats()).in_flight)
        """
        return await self._host.stats()

    async def healthy(self) -> bool:
        """Return whether the engine answers within 10 s. It does not raise.

        A stopped, dead or frozen engine gives `False`.

        Example:
            if not await client.healthy():
                await client.start()
        """
        return await self._host.healthy()

    def _merged(self, options: Mapping[str, Any], schema: object) -> Options:
        return merge_options(self._defaults, options, schema)

    def _call(self, prompt: PromptInput, schema: object, options: Options) -> Call[Any]:
        checked = check_prompt(prompt, options, self._engine.context_length)
        return Call(self._host, checked, schema, options)

    def _conversation(
        self,
        prompt: PromptInput,
        schema: object,
        options: Mapping[str, Any],
        tools: Sequence[Tool],
        tool_choice: str,
    ) -> Conversation:
        merged = merge_options(self._defaults, options, schema, has_tools=True)
        checked = check_prompt(prompt, merged, self._engine.context_length)
        return Conversation(self._host, checked, schema, merged, tools, tool_choice)

    def _prepare_run(
        self, schema: object, given: Mapping[str, Any], check: RowCheck | None = None
    ) -> tuple[Generation, Settings]:
        settings, options = split_options(given, max_concurrency=self._max_in_flight)
        merged = merge_options(self._defaults, options, schema, has_check=check is not None)
        # As a given salt, it does not pass to a conversation that goes on from one row.
        salt = new_salt()
        generation = Generation(
            call=lambda prompt, own: self._call(prompt, schema, {"cache_salt": salt, **own}),
            check_task=check_task,
            schema=schema,
            options=merged,
            model_identity=self._engine.identity,
            check=check,
        )
        return generation, settings


async def stream_step(
    client: Client,
    prompt: PromptInput,
    tools: Sequence[Tool],
    *,
    schema: object,
    tool_choice: str,
    several: bool,
    options: Mapping[str, Any],
) -> Stream[Any]:
    """`Client.step` as a stream, for an integration with an agent that runs the tools itself."""
    conversation = client._conversation(prompt, schema, options, tools, tool_choice)
    return await conversation.stream_step(several=several)


def _with_evidence(options: Mapping[str, Any], call: str) -> dict[str, Any]:
    if options.get("evidence") is False:
        raise ConfigError(f"`{call}` always gives evidence, so evidence=False cannot go with it.")
    return {**options, "evidence": True}
