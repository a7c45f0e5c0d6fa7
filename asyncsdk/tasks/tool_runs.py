"""Runs the calls of one turn: first each approval, and then the functions together."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread

from asyncsdk.errors import ClosedError, ConfigError, add_note, private
from asyncsdk.support.threads import offload
from asyncsdk.tasks.signatures import open_signature
from asyncsdk.tasks.tool_results import result_content
from asyncsdk.types import Delta, Message, ToolCall, ToolResult
from asyncsdk.types.messages import Content
from asyncsdk.types.tools import REFUSAL, Approve, Function


@dataclass(frozen=True)
class ToolRunner:
    functions: Mapping[str, Function]
    approve: Approve | None
    show: Callable[[Delta], None]
    """Is given each call and each result, as it happens."""

    async def answer(self, calls: Sequence[ToolCall], messages: list[Message]) -> None:
        """Add each result to `messages`, in the calls' order, even if another call fails."""
        contents: dict[str, Content] = {}
        for call in calls:
            self.show(Delta(tool_call=call))
        try:
            for call in calls:  # One at a time, since each may put a question to a person.
                if not await self._is_approved(call):
                    contents[call.id] = REFUSAL
                    self.show(Delta(tool_result=ToolResult(call, refused=True)))
            await self._run_together([call for call in calls if call.id not in contents], contents)
        finally:
            answered = (call.id for call in calls if call.id in contents)
            messages += [
                {"role": "tool", "tool_call_id": id_, "content": contents[id_]} for id_ in answered
            ]

    async def _is_approved(self, call: ToolCall) -> bool:
        if self.approve is None:
            return True
        try:
            verdict = await _called(self.approve, call)
        except Exception as error:
            private(error)
            raise
        if verdict not in (True, False):  # As a condition, the answer "no" would be a yes.
            raise private(ConfigError(f"`approve` must return a bool (got {verdict!r:.60})."))
        return bool(verdict)

    async def _run_together(self, calls: Sequence[ToolCall], contents: dict[str, Content]) -> None:
        """The first failure cancels the rest."""
        failures: list[Exception] = []
        unfinished: list[str] = []

        async def run_one(call: ToolCall) -> None:
            try:
                function = self.functions[call.name]
                bound = _bound(open_signature(function), call.arguments)
                value = await _called(function, *bound.args, **bound.kwargs)
                writing = partial(result_content, call.name, value)
                contents[call.id] = value if isinstance(value, str) else await offload(writing)
                self.show(Delta(tool_result=ToolResult(call, value)))
            except Exception as error:
                arguments = f"{call.arguments!r:.200}"
                add_note(error, f"The model called the tool {call.name!r} with {arguments}.")
                failures.append(private(error))
            finally:
                if call.id not in contents:
                    unfinished.append(call.name)
                    group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(run_one, call)
        if failures:
            raise failures[0]
        if unfinished:  # A task group ends without an error when one of its tasks is cancelled.
            await anyio.lowlevel.checkpoint()  # This raises if it is the run that was cancelled.
            message = f"The tool {unfinished[0]!r} awaited something that was cancelled."
            raise private(ClosedError(message))


def _bound(signature: inspect.Signature, arguments: Mapping[str, Any]) -> inspect.BoundArguments:
    """A positional-only parameter cannot be left out before another."""
    parameters = signature.parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.POSITIONAL_ONLY}
    return inspect.BoundArguments(signature, {**defaults, **arguments})


async def _called(function: Function, /, *args: Any, **kwargs: Any) -> object:
    await anyio.lowlevel.checkpoint()  # Nothing starts once the run is cancelled.
    call = partial(function, *args, **kwargs)
    if inspect.iscoroutinefunction(function):
        return await call()
    # A thread cannot be stopped, so after a cancellation only its result is dropped.
    value = await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
    return await value if inspect.isawaitable(value) else value
