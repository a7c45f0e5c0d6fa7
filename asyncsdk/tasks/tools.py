"""`step`, one turn of a model that has tools; and `run`, which takes turns until it answers."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import anyio

from asyncsdk.calls.call import Call
from asyncsdk.calls.stream import Stream
from asyncsdk.calls.tools import CalledTools, Toolbox, assistant_turn
from asyncsdk.engines.host import EngineHost
from asyncsdk.errors import ConfigError, UnquotableError, privately
from asyncsdk.protocol.tool_definitions import check_tool_count
from asyncsdk.support.checks import positive_int
from asyncsdk.support.threads import offload
from asyncsdk.tasks.forced_calls import TOKENS_TO_DECIDE, is_bare_repeat, last_calls, makes_a_call
from asyncsdk.tasks.relay import Relay
from asyncsdk.types import (
    Deadline,
    Message,
    Options,
    Prompt,
    Rendering,
    Result,
    Step,
    ToolUse,
    Usage,
)
from asyncsdk.types.tools import Approve, Tool

T = TypeVar("T")
Finish = Callable[[Call[Any]], Awaitable[Result[Any]]]
"""Runs a call to its end, streamed or not."""

DEFAULT_MAX_STEPS = 8
# Without this, a model that has no tools says that it cannot help.
_ASK_FOR = (
    "You can do what the user wants, once they give the {0}. "
    "Reply with a short question that asks for the {0}."
)


class Conversation:
    """The turns of one `step` or `run`, under one deadline and one salt."""

    def __init__(
        self,
        host: EngineHost,
        prompt: Prompt,
        schema: object,
        options: Options,
        tools: Sequence[Tool],
        tool_choice: object,
    ) -> None:
        if not isinstance(tools, list | tuple):
            raise ConfigError(f"`tools` must be a list (got {tools!r:.60}).")
        check_tool_count(tools)
        self._host = host
        self._prompt = prompt
        self._schema = schema
        self._options = options
        self._tools = tuple(tools)
        self._tool_choice = tool_choice
        self._messages = list(prompt.messages or ())
        self._deadline = Deadline()

    async def render(self) -> Rendering:
        prompt, toolbox = Prompt(tuple(self._messages), None), await self._begin()
        return await Call[Any](self._host, prompt, self._schema, self._options, toolbox).render()

    async def step(self) -> Step[Any]:
        return await self._step(await self._begin(), Call.drain)

    async def stream_step(self, *, several: bool) -> Stream[Any]:
        """Like `step`, but the calls arrive in pieces, as `CallDelta`s.

        They are held back if an answer may yet take their place.
        """
        toolbox = await self._begin()
        use = replace(toolbox.use, several=several and toolbox.use.several)
        toolbox = replace(toolbox, use=use)
        if not (toolbox.has_quotes or self._may_force_a_repeat(toolbox)):
            return Stream(self._call(toolbox))

        async def checked_turn(relay: Relay) -> Result[Any]:
            try:
                return await self._turn(toolbox, relay.follow)
            finally:
                relay.release_held()

        return Stream(Relay(checked_turn, self._schema, self._messages))

    async def run(self, max_steps: int, approve: Approve | None) -> Result[Any]:
        self._check_run(max_steps, approve)
        return await self._run(max_steps, approve, None)

    def stream_run(self, max_steps: int, approve: Approve | None) -> Stream[Any]:
        self._check_run(max_steps, approve)
        return Stream(Relay(partial(self._run, max_steps, approve), self._schema, self._messages))

    def _check_run(self, max_steps: int, approve: Approve | None) -> None:
        positive_int("max_steps", max_steps)
        if not (approve is None or callable(approve)):
            raise ConfigError(f"`approve` must be a function of a ToolCall (got {approve!r:.60}).")

    async def _run(
        self, max_steps: int, approve: Approve | None, relay: Relay | None
    ) -> Result[Any]:
        started_at = time.monotonic()
        first = await self._begin()
        from asyncsdk.tasks.tool_runs import ToolRunner  # `_begin` has loaded what is slow in it.

        functions = {
            name: tool
            for name, tool in zip(first.constraints, self._tools, strict=True)
            if callable(tool)
        }
        if len(functions) < len(self._tools):
            raise ConfigError("A run calls its tools, so each must be a function. Or use `step`.")
        if first.use.required and max_steps == 1:
            raise ConfigError("`tool_choice` asks for a call, so `max_steps` must be at least 2.")
        runner = ToolRunner(functions, approve, relay.put if relay else lambda _: None)
        finish: Finish = relay.follow if relay else Call.drain
        last = replace(first, use=ToolUse(()))
        toolbox, usage, steps_left = first, Usage(), max_steps
        try:
            while True:
                steps_left -= 1
                step = await self._step(toolbox if steps_left else last, finish)
                usage += step.usage
                if step.answer is not None:
                    seconds = time.monotonic() - started_at
                    return replace(step.answer, usage=usage, total_seconds=seconds)
                answering = partial(runner.answer, step.tool_calls, self._messages)
                await self._in_time(self._host.while_open(answering))
                toolbox = replace(first, use=ToolUse(first.use.definitions))
        except Exception as error:
            # A tool's error may have its own `messages`, or those of a run that the tool made.
            if "messages" not in vars(error) or "_is_from_a_run" in vars(error):
                vars(error).update(messages=self._messages, _is_from_a_run=True)
            raise

    async def _begin(self) -> Toolbox:
        """Start the clock, and read the tools."""
        self._deadline = Deadline.after(self._options.get("timeout"))

        def read_tools() -> Toolbox:
            from asyncsdk.tasks.definitions import toolbox_for  # Slow to import.

            return toolbox_for(self._tools, self._tool_choice)

        with privately():
            return await self._in_time(offload(read_tools))

    @cached_property
    def _salt(self) -> str:
        return self._host.salts.choose(self._options, self._prompt)

    def _call(self, toolbox: Toolbox) -> Call[Any]:
        return self._call_with(toolbox, self._schema, self._options)

    def _call_with(
        self, toolbox: Toolbox, schema: object, options: Options, *added: Message
    ) -> Call[Any]:
        prompt = Prompt((*self._messages, *added), None)
        return Call(
            self._host, prompt, schema, options, toolbox, salt=self._salt, deadline=self._deadline
        )

    async def _step(self, toolbox: Toolbox, finish: Finish) -> Step[Any]:
        result = await self._turn(toolbox, finish)
        called = result.value if isinstance(result.value, CalledTools) else None
        self._messages.append(assistant_turn(result))
        return Step(
            tool_calls=called.calls if called else (),
            answer=None if called else replace(result, messages=list(self._messages)),
            messages=list(self._messages),
            reasoning=result.reasoning,
            usage=result.usage,
            dropped_messages=result.dropped_messages,
        )

    async def _turn(self, toolbox: Toolbox, finish: Finish) -> Result[Any]:
        """Let the model write. If it cannot make its call, or did not mean it, it must answer."""
        no_tools = replace(toolbox, use=ToolUse(()))
        try:
            result = await finish(self._call(toolbox))
        except UnquotableError as error:  # Nobody has given the value yet.
            if toolbox.use.required or self._schema is not None:  # The model could not ask.
                raise
            wanted = " and the ".join(error.arguments).replace("_", " ") or "details"
            hint = {"role": "system", "content": _ASK_FOR.format(wanted)}
            return await finish(self._call_with(no_tools, None, self._options, hint))
        if not (self._may_force_a_repeat(toolbox) and is_bare_repeat(result, self._messages)):
            return result
        options: Options = {**self._options, "max_tokens": TOKENS_TO_DECIDE, "examples": None}
        is_wanted, usage = await makes_a_call(self._call_with(toolbox, None, options))
        if not is_wanted:
            usage += result.usage
            result = await finish(self._call(no_tools))
        return replace(result, usage=usage + result.usage)

    def _may_force_a_repeat(self, toolbox: Toolbox) -> bool:
        has_choice = bool(toolbox.use.definitions) and not toolbox.use.required
        return self._schema is not None and has_choice and bool(last_calls(self._messages))

    async def _in_time(self, work: Awaitable[T]) -> T:
        with anyio.move_on_after(self._deadline.seconds_left()):
            return await work
        raise self._deadline.error()
