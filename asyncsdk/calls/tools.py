"""A call's tools: what the engine is told of them, and the validation of the model's calls."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from asyncsdk.errors import InvalidOutputError, privately
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.types import CallDelta, Delta, Message, Result, ToolCall, ToolUse
from asyncsdk.types.messages import BETWEEN_TEXTS, NOT_TEXT, texts_of
from asyncsdk.types.tools import REFUSAL, joined_calls, new_call_id

WrittenCalls = list[tuple[str, str]]
"""The name of each call, and its arguments as the model wrote them."""


@dataclass(frozen=True)
class CalledTools:
    """The value of a turn that holds calls in place of an answer."""

    calls: tuple[ToolCall, ...]
    message: Message


@dataclass(frozen=True)
class Toolbox:
    use: ToolUse
    constraints: Mapping[str, Constraint]
    """Those of each tool's arguments, by its name."""

    @property
    def has_quotes(self) -> bool:
        return any(self.constraints[name].has_quotes for name in self.use.callable_schemas())

    def quoted_arguments(self, begun: WrittenCalls) -> list[str]:
        """Name those of the last call that was begun, or with none, those of every tool."""
        from asyncsdk.schemas.json import reachable  # Slow to import.

        tools = [name for name, _ in begun[-1:] if name] or self.use.callable_schemas()
        shapes = (self.constraints[tool].shape for tool in tools)
        members = (member for shape in shapes if shape for member in shape.properties.items())
        names = (name for name, shape in members if any(x.quoted for x in reachable(shape)))
        return list(dict.fromkeys(names))

    def quoting(self, messages: Sequence[Message]) -> Self:
        """Let the arguments quote what users and tools have said: not the program, or the model."""
        if not self.has_quotes:
            return self
        said = (each.get("content") for each in messages if each["role"] in ("user", "tool"))
        texts = ("\n".join(texts_of(content)) for content in said if content != REFUSAL)
        source = BETWEEN_TEXTS.join(filter(str.strip, texts)) or NOT_TEXT
        return replace(self, use=replace(self.use, source=source))

    async def validate(self, written: WrittenCalls, text: str) -> CalledTools:
        """Check a turn's calls. `text` is what the model said before them."""
        calls, as_sent = [], []
        for name, arguments in written:
            with privately():
                call = ToolCall(new_call_id(), name, await self._arguments(name, arguments))
            function = {"name": name, "arguments": arguments}
            calls.append(call)
            as_sent.append({"id": call.id, "type": "function", "function": function})
        message = {"role": "assistant", "content": text.strip() or None, "tool_calls": as_sent}
        return CalledTools(tuple(calls), message)

    async def _arguments(self, name: str, text: str) -> Any:
        if name not in self.use.callable_schemas():  # The mask rules it out, but not a script.
            raise InvalidOutputError(f"The model called {name!r}, which it may not call here.")
        try:
            return await self.constraints[name].validate(text, self.use.source)
        except InvalidOutputError as error:
            message = f"The call of {name!r} does not fit its signature. {error}"
            raise InvalidOutputError(message, errors=error.errors) from error


def assistant_turn(result: Result[Any]) -> Message:
    if isinstance(result.value, CalledTools):
        # Within a run of calls, a thinking model's template shows the model its earlier thoughts.
        return {
            **result.value.message,
            **({"reasoning": result.reasoning} if result.reasoning else {}),
        }
    return {"role": "assistant", "content": result.text}


def calls_in(deltas: Iterable[Delta]) -> WrittenCalls:
    pieces = (piece for delta in deltas if isinstance(delta, CallDelta) for piece in delta.pieces)
    return joined_calls(pieces)


def calls_as_text(written: WrittenCalls) -> str:
    """Spell calls for an error's `text`, whatever format the model wrote them in."""
    return "\n".join(
        f'{{"name": {json.dumps(name)}, "arguments": {text}}}' for name, text in written
    )
