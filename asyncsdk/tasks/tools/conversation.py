"""`step`, one turn of a model that has tools; and `run`, which takes turns until it answers."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from asyncsdk.calls.call import Call
from asyncsdk.calls.stream import Stream
from asyncsdk.calls.tools import Toolbox
from asyncsdk.engines.host import EngineHost
from asyncsdk.errors import ConfigError, OutputError, UnquotableError, privately
from asyncsdk.formats.history import with_calls_as_json
from asyncsdk.protocol.tool_definitions import check_tool_count
from asyncsdk.support.checks import positive_int
from asyncsdk.support.threads import offload
from asyncsdk.tasks.tools.relay import Relay
from asyncsdk.types import (
    Deadline,
    Message,
    Options,
    Prompt,
    Rendering,
    Result,
    Step,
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

_TOKENS_TO_DECIDE = 32  # A short remark, and the start of a call.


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
        """Like `step`, but the tool calls arrive in the deltas, as `tool_call_pieces`.

        They are held back if an answer may yet take their place.
        """
        toolbox = await self._begin()
        toolbox = replace(toolbox, several=several and toolbox.several)
        if not (toolbox.has_quotes or self._may_force_a_repeat(toolbox)):
            return Stream(self._call(toolbox))

        async def checked_turn(relay: Relay) -> Result[Any]:
            try:
                _, result = await self._turn(toolbox, relay.follow)
                return result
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
        from asyncsdk.tasks.tools.running import ToolRunner  # `_begin` has loaded the slow parts.

        functions = {
            name: tool
            for name, tool in zip(first.constraints, self._tools, strict=True)
            if callable(tool)
        }
        if len(functions) < len(self._tools):
            raise ConfigError("A run calls its tools, so each must be a function. Or use `step`.")
        if first.required and max_steps == 1:
            raise ConfigError("`tool_choice` asks for a call, so `max_steps` must be at least 2.")
        runner = ToolRunner(functions, approve, relay.put if relay else lambda _: None)
        finish: Finish = relay.follow if relay else Call.drain
        toolbox, usage, steps_left = first, Usage(), max_steps
        try:
            while True:
                steps_left -= 1
                step = await self._step(toolbox if steps_left else first.withdrawn(), finish)
                usage += step.usage
                if step.answer is not None:
                    seconds = time.monotonic() - started_at
                    return replace(step.answer, usage=usage, total_seconds=seconds)
                answering = partial(runner.answer, step.tool_calls, self._messages)
                await self._deadline.enforce(self._host.while_open(answering))
                toolbox = first.offered()
        except Exception as error:
            # A tool's error may have its own `messages`, or those of a run that the tool made.
            if "messages" not in vars(error) or "_is_from_a_run" in vars(error):
                vars(error).update(messages=self._messages, _is_from_a_run=True)
            raise

    async def _begin(self) -> Toolbox:
        """Start the clock, and read the tools."""
        self._deadline = Deadline.after(self._options.get("timeout"))

        def read_tools() -> Toolbox:
            from asyncsdk.tasks.tools.definitions import toolbox_for  # Slow to import.

            return toolbox_for(self._tools, self._tool_choice)

        with privately():
            return await self._deadline.enforce(offload(read_tools))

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
        call, result = await self._turn(toolbox, finish)
        self._messages.append(call.turn)
        return Step(
            tool_calls=call.tool_calls,
            answer=None if call.tool_calls else replace(result, messages=list(self._messages)),
            messages=list(self._messages),
            reasoning=result.reasoning,
            usage=result.usage,
            dropped_messages=result.dropped_messages,
        )

    async def _turn(self, toolbox: Toolbox, finish: Finish) -> tuple[Call[Any], Result[Any]]:
        """Let the model write. If it cannot call a tool, or did not mean to, it must answer.

        A schema rules out prose, so a model that wants to answer in prose may call a tool for
        ever. A tool call that repeats the one just answered therefore stands only if the model
        makes one with no schema too, as when it polls.
        """
        call = self._call(toolbox)
        try:
            result = await finish(call)
        except UnquotableError as error:  # Nobody has given the value yet.
            if toolbox.required or self._schema is not None:  # The model could not ask.
                raise
            wanted = " and the ".join(error.arguments).replace("_", " ") or "details"
            hint = {"role": "system", "content": _ASK_FOR.format(wanted)}
            call = self._call_with(toolbox.withdrawn(), None, self._options, hint)
            return call, await finish(call)
        if not (self._may_force_a_repeat(toolbox) and _is_bare_repeat(call.turn, self._messages)):
            return call, result
        options: Options = {**self._options, "max_tokens": _TOKENS_TO_DECIDE, "examples": None}
        is_wanted, usage = await _makes_a_call(self._call_with(toolbox, None, options))
        if not is_wanted:
            usage += result.usage
            call = self._call(toolbox.withdrawn())
            result = await finish(call)
        return call, replace(result, usage=usage + result.usage)

    def _may_force_a_repeat(self, toolbox: Toolbox) -> bool:
        has_choice = bool(toolbox.definitions) and not toolbox.required
        return self._schema is not None and has_choice and bool(_last_calls(self._messages))


def _last_calls(messages: Sequence[Message]) -> list[object]:
    """Return the calls whose results the model has just been given."""
    turns = (message for message in reversed(messages) if message["role"] != "tool")
    return _calls_of(next(turns, {}))


def _is_bare_repeat(turn: Message, messages: Sequence[Message]) -> bool:
    """Whether a turn makes one of the last tool calls again, with no thought that led to it."""
    calls, earlier = _calls_of(turn), _last_calls(messages)
    return "reasoning" not in turn and any(call in earlier for call in calls)


def _calls_of(turn: Message) -> list[object]:
    """A caller may send a call back with its JSON in another layout."""
    calls = with_calls_as_json(turn)["tool_calls"] if turn.get("tool_calls") else ()
    return [call["function"] for call in calls]


async def _makes_a_call(without_schema: Call[Any]) -> tuple[bool, Usage]:
    try:
        result = await without_schema.drain()
    except OutputError as error:  # A call that is cut off.
        return True, error.usage
    return bool(without_schema.tool_calls), result.usage
