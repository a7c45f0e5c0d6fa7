"""`step`, one turn of a model that has tools; and `run`, which takes turns until it answers."""

import inspect
import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from asyncsdk.calls.call import Call
from asyncsdk.calls.stream import Stream
from asyncsdk.calls.tools import CalledTools, Toolbox, assistant_turn
from asyncsdk.engines.host import EngineHost
from asyncsdk.errors import ClosedError, ConfigError, SchemaError, private, privately
from asyncsdk.protocol.tool_definitions import check_tool_count, checked_definition, tool_use
from asyncsdk.schemas.constraint import Constraint, constraint_for
from asyncsdk.support.threads import offload, take_turns
from asyncsdk.tasks.forced_calls import (
    TOKENS_TO_DECIDE,
    Checked,
    CheckedStream,
    is_bare_repeat,
    last_calls,
    makes_a_call,
)
from asyncsdk.tasks.tool_results import result_text
from asyncsdk.types import (
    Deadline,
    Message,
    Options,
    Prompt,
    Result,
    Step,
    ToolCall,
    ToolUse,
    Usage,
)
from asyncsdk.types.tools import Function

T = TypeVar("T")
Tool = Function | Mapping[str, Any]


class Conversation:
    """The turns of one `step` or `run`, under one deadline."""

    def __init__(self, host: EngineHost, prompt: Prompt, schema: object, options: Options) -> None:
        self._host = host
        self._schema = schema
        self._options = options
        self._messages = list(prompt.messages or ())
        self._salt = host.salts.choose(options, prompt)
        self._deadline = Deadline.after(options.get("timeout"))

    async def step(self, tools: Sequence[Tool], choice: object) -> Step[Any]:
        return await self._step(await self._toolbox(tools, choice))

    async def stream(self, tools: Sequence[Tool], choice: object, *, several: bool) -> Stream[Any]:
        """Like `step`, but the calls arrive in pieces, as `CallDelta`s."""
        toolbox = await self._toolbox(tools, choice)
        use = replace(toolbox.use, several=several and toolbox.use.several)
        toolbox = replace(toolbox, use=use)
        if self._may_force_a_repeat(toolbox):
            return CheckedStream(self._call(toolbox), partial(self._check, toolbox))
        return Stream(self._call(toolbox))

    async def run(self, tools: Sequence[Function], choice: object, max_steps: int) -> Result[Any]:
        started_at = time.monotonic()
        first = await self._toolbox(tools, choice)
        if not all(map(callable, tools)):
            raise ConfigError("`run` calls its tools, so each must be a function. Or use `step`.")
        if first.use.required and max_steps == 1:
            raise ConfigError("`tool_choice` asks for a call, so `max_steps` must be at least 2.")
        functions = dict(zip(first.constraints, tools, strict=True))
        last = replace(first, use=ToolUse(()))
        toolbox, usage, steps_left = first, Usage(), max_steps
        try:
            while True:
                steps_left -= 1
                step = await self._step(toolbox if steps_left else last)
                usage += step.usage
                if step.answer is not None:
                    seconds = time.monotonic() - started_at
                    return replace(step.answer, usage=usage, total_seconds=seconds)
                await self._in_time(_run_together(step.tool_calls, functions, self._messages))
                toolbox = replace(first, use=ToolUse(first.use.definitions))
        except Exception as error:
            vars(error).setdefault("messages", self._messages)  # A tool's error may have its own.
            raise

    async def _toolbox(self, tools: Sequence[Tool], choice: object) -> Toolbox:
        if not isinstance(tools, list | tuple):
            raise ConfigError(f"`tools` must be a list (got {tools!r:.60}).")
        check_tool_count(tools)
        with privately():
            return await self._in_time(offload(partial(_toolbox_for, tools, choice)))

    def _call(self, toolbox: Toolbox) -> Call[Any]:
        prompt = Prompt(tuple(self._messages), None)
        shared: dict[str, Any] = {"salt": self._salt, "deadline": self._deadline}
        return Call(self._host, prompt, self._schema, self._options, toolbox, **shared)

    async def _step(self, toolbox: Toolbox) -> Step[Any]:
        checked = await self._check(toolbox, self._call(toolbox))
        result = checked.counted(await self._in_time(checked.call.drain()))
        called = result.value if isinstance(result.value, CalledTools) else None
        self._messages.append(assistant_turn(result))
        return Step(
            tool_calls=called.calls if called else (),
            answer=None if called else replace(result, messages=list(self._messages)),
            messages=list(self._messages),
            reasoning=result.reasoning,
            usage=result.usage,
        )

    def _may_force_a_repeat(self, toolbox: Toolbox) -> bool:
        has_choice = bool(toolbox.use.definitions) and not toolbox.use.required
        return self._schema is not None and has_choice and bool(last_calls(self._messages))

    async def _check(self, toolbox: Toolbox, call: Call[Any]) -> Checked:
        """Finish the call. If the schema has forced a repeat, give one that must answer instead."""
        result = await self._in_time(call.drain())
        if not (self._may_force_a_repeat(toolbox) and is_bare_repeat(result, self._messages)):
            return Checked(call)
        prompt = Prompt(tuple(self._messages), None)
        options: Options = {**self._options, "max_tokens": TOKENS_TO_DECIDE, "examples": None}
        free: Call[Any] = Call(self._host, prompt, None, options, toolbox, salt=self._salt)
        is_wanted, usage = await self._in_time(makes_a_call(free))
        if is_wanted:
            return Checked(call, usage)
        return Checked(self._call(replace(toolbox, use=ToolUse(()))), result.usage + usage)

    async def _in_time(self, work: Awaitable[T]) -> T:
        with anyio.move_on_after(self._deadline.seconds_left()):
            return await work
        raise self._deadline.error()


def _toolbox_for(tools: Sequence[Tool], choice: object) -> Toolbox:
    from asyncsdk.tasks.signatures import describe_function, name_of  # Slow to import.

    definitions: list[Mapping[str, Any]] = []
    constraints: dict[str, Constraint] = {}
    for tool in tools:
        take_turns()
        definition = checked_definition({"name": name_of(tool)} if callable(tool) else tool)
        name = definition["function"]["name"]
        try:
            if callable(tool):
                definition, constraints[name] = describe_function(tool)
            else:
                constraints[name] = constraint_for(definition["function"]["parameters"])
        except SchemaError as error:
            raise SchemaError(f"In the tool {name!r}: {error}", **vars(error)) from error
        definitions.append(definition)
    return Toolbox(tool_use(definitions, choice), constraints)


async def _run_together(
    calls: Sequence[ToolCall], functions: Mapping[str, Function], messages: list[Message]
) -> None:
    """Add each result to `messages`, in the calls' order. The first failure cancels the rest."""
    results: dict[str, str] = {}
    failures: list[Exception] = []
    unfinished: list[str] = []

    async def run_one(call: ToolCall) -> None:
        try:
            value = await _called(functions[call.name], call.arguments)
            results[call.id] = await offload(partial(result_text, call.name, value))
        except Exception as error:
            error.add_note(f"The model called the tool {call.name!r} with {call.arguments!r:.200}.")
            failures.append(private(error))
        finally:
            if call.id not in results:
                unfinished.append(call.name)
                group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(run_one, call)
    finally:
        finished = (call.id for call in calls if call.id in results)
        messages += [
            {"role": "tool", "tool_call_id": id_, "content": results[id_]} for id_ in finished
        ]
    if failures:
        raise failures[0]
    if unfinished:  # A task group ends without an error when one of its tasks is cancelled.
        await anyio.lowlevel.checkpoint()  # This raises if it is the run that was cancelled.
        message = f"The tool {unfinished[0]!r} awaited something that was cancelled."
        raise private(ClosedError(message))


async def _called(function: Function, arguments: Mapping[str, Any]) -> object:
    bound = inspect.BoundArguments(inspect.signature(function), dict(arguments))
    bound.apply_defaults()
    call = partial(function, *bound.args, **bound.kwargs)
    if inspect.iscoroutinefunction(function):
        return await call()
    # A thread cannot be stopped, so after a cancellation only its result is dropped.
    value = await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
    return await value if inspect.isawaitable(value) else value
