"""A call's tools: what the engine is told of them, and the validation of the model's calls."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

from asyncsdk.errors import InvalidOutputError, privately
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.types import Delta, Message, ToolCall, ToolUse
from asyncsdk.types.messages import BETWEEN_TEXTS, NOT_TEXT, texts_of
from asyncsdk.types.tools import REFUSAL, joined_tool_calls, new_tool_call_id


@dataclass(frozen=True)
class Toolbox(ToolUse):
    """The tools of a call, with the constraint of each one's arguments, by its name."""

    constraints: Mapping[str, Constraint] = field(kw_only=True, compare=False, repr=False)

    @property
    def has_quotes(self) -> bool:
        return any(self.constraints[name].has_quotes for name in self.callable_schemas())

    def for_engine(self) -> ToolUse:
        """The plain data, without the validators."""
        return ToolUse(**{each.name: getattr(self, each.name) for each in fields(ToolUse)})

    def offered(self) -> "Toolbox":
        """The same tools, which the model may use as it likes."""
        return Toolbox(self.definitions, constraints=self.constraints)

    def withdrawn(self) -> "Toolbox":
        """No tools, so that the model must answer. It still sees the earlier tool calls."""
        return Toolbox((), constraints=self.constraints)

    def quoted_arguments(self, deltas: Iterable[Delta]) -> list[str]:
        """Name those of the last tool call that was begun, or with none, those of every tool."""
        from asyncsdk.schemas.json import reachable  # Slow to import.

        tools = [name for name, _ in written_in(deltas)[-1:] if name] or self.callable_schemas()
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
        return replace(self, source=BETWEEN_TEXTS.join(filter(str.strip, texts)) or NOT_TEXT)

    async def validate(self, name: str, arguments: str) -> ToolCall:
        with privately():
            if name not in self.callable_schemas():  # The mask rules it out, but not a script.
                raise InvalidOutputError(f"The model called {name!r}, which it may not call here.")
            try:
                values = await self.constraints[name].validate(arguments, self.source)
            except InvalidOutputError as error:
                message = f"The call of {name!r} does not fit its signature. {error}"
                raise InvalidOutputError(message, errors=error.errors) from error
        return ToolCall(new_tool_call_id(), name, values)


def written_in(deltas: Iterable[Delta]) -> list[tuple[str, str]]:
    """Return the name of each tool call, and its arguments as the model wrote them."""
    return joined_tool_calls(piece for delta in deltas for piece in delta.tool_call_pieces)


def spelled(written: Iterable[tuple[str, str]]) -> str:
    """Spell tool calls for an error's `text`, whatever format the model wrote them in."""
    return "\n".join(
        f'{{"name": {json.dumps(name)}, "arguments": {text}}}' for name, text in written
    )
