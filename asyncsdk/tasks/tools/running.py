"""Runs the tool calls of one turn, and writes their results for the model to read.

Each is approved first, one at a time. Then the functions run together.
"""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread
from pydantic_core import PydanticSerializationError, to_json

from asyncsdk.errors import ClosedError, ConfigError, add_note, private, privately
from asyncsdk.support.threads import offload
from asyncsdk.tasks.tools.definitions import open_signature
from asyncsdk.types import Delta, Image, Message, ToolCall, ToolResult
from asyncsdk.types.images import is_pil_image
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
        with privately():
            verdict = await _called(self.approve, call)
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


def result_content(tool: str, value: object) -> Content:
    """Return a picture as it is, and any other value as JSON. This blocks.

    A picture inside a value is numbered in the JSON, and follows it.
    """
    pictures: list[Image] = []

    def convert(part: Any) -> object:
        if not (isinstance(part, Image) or is_pil_image(part)):
            return _plain_data(part)
        pictures.append(part if isinstance(part, Image) else Image(part))
        return f"picture {len(pictures)}"

    try:
        text = to_json(value, fallback=convert).decode()
    except (PydanticSerializationError, ValueError) as error:
        reason = str(error).removeprefix("Error serializing to JSON: ").removeprefix("TypeError: ")
        raise ConfigError(
            f"The result of the tool {tool!r} cannot be shown to the model: {reason}. "
            "Return a string, an Image, or data that JSON can hold."
        ) from error
    if isinstance(value, Image) or is_pil_image(value):
        return [*pictures]
    return [text, *pictures] if pictures else text


def _plain_data(value: Any) -> object:
    """Convert tables and arrays, which `str` would abbreviate, and values that spell themselves."""
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA:
            return None
        if isinstance(value, pandas.DataFrame | pandas.Series):
            return _from_pandas(pandas, value)
    for method in ("to_dicts", "to_pylist", "to_list", "tolist"):  # Polars, Arrow, NumPy, PyTorch
        if hasattr(value, method):
            return getattr(_with_readable_times(value), method)()
    has_own_text = isinstance(value, type) or any(
        "__str__" in vars(kind) for kind in type(value).__mro__[:-1]
    )
    if has_own_text and not isinstance(value, Sized):
        return str(value)
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


def _from_pandas(pandas: Any, table: Any) -> object:
    only_counts_rows = table.index.equals(pandas.RangeIndex(len(table)))
    if any(table.index.names) or not only_counts_rows:  # Such as years, or a `groupby`'s keys.
        table = table.reset_index(allow_duplicates=True)
    table = table.astype(object).where(table.notna(), None)
    if isinstance(table, pandas.Series):
        return table.tolist()
    if table.columns.is_unique:
        return table.to_dict("records")
    return [table.columns.tolist(), *table.to_numpy().tolist()]


def _with_readable_times(array: Any) -> Any:
    """NumPy would give a time in nanoseconds as a bare integer."""
    is_time = getattr(getattr(array, "dtype", None), "kind", None) in ("M", "m")
    return array.astype(str) if is_time else array
