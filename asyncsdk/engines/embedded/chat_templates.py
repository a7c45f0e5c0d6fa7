"""What rendering a few short conversations shows about a chat template, and how to adapt to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

from asyncsdk.engines import prompt_rules
from asyncsdk.engines.embedded.tool_templates import (
    Definitions,
    ToolSupport,
    find_tool_support,
    with_calls_as_json,
)
from asyncsdk.engines.embedded.turn_markers import TurnMarkers, find_turn_markers
from asyncsdk.engines.prompt_rules import SystemSupport
from asyncsdk.protocol.server import ShownTools
from asyncsdk.types import Message
from asyncsdk.types.messages import with_system_text

_USER = {"role": "user", "content": "Hi"}
_SYSTEM_TEXT = "Be brief"


class Render(Protocol):
    async def __call__(self, messages: list[Message], **arguments: Any) -> Mapping[str, Any] | None:
        """Return vLLM's prompt for a conversation, or `None` if the template refuses it."""


class Template(NamedTuple):
    system_support: SystemSupport
    markers: TurnMarkers
    tools: ToolSupport


class Turns(NamedTuple):
    """One request's messages, on their way to a template."""

    template: Template
    messages: list[Message]
    plain: set[int]
    """The indices of the messages in which a turn marker is plain text."""
    tools: ShownTools | None

    def with_instruction(self, instruction: str) -> Self:
        messages = with_system_text(self.messages, instruction)
        added = len(messages) - len(self.messages)
        return self._replace(messages=messages, plain={at + added for at in self.plain})

    def without_first(self) -> Self:
        return self._replace(messages=self.messages[1:], plain={at - 1 for at in self.plain})

    def adapted(self) -> list[Message]:
        """Escape the plain messages, and only then move text from one message to another."""
        escaped = [self._escaped(each, at in self.plain) for at, each in enumerate(self.messages)]
        shown = self.template.tools.with_history_shown(escaped, self.tools)
        return prompt_rules.fold_system_messages(shown, self.template.system_support)

    def _escaped(self, message: Message, is_plain: bool) -> Message:
        markers = self.template.markers
        if message.get("tool_calls"):
            message = with_calls_as_json(message, markers.escape_text if is_plain else str)
        return markers.escape(message) if is_plain else message


async def probe_template(tokenizer: Any, render: Render) -> Template:
    async def with_thinking(messages: list[Message], thinking: bool) -> str | None:
        return _text(await render(messages, thinking=thinking, enable_thinking=thinking))

    async def with_tools(messages: list[Message], tools: Definitions) -> str | None:
        return _text(await render(messages, tools=tools, add_generation_prompt=False))

    added = getattr(tokenizer, "added_tokens_decoder", {}).values()
    return Template(
        await prompt_rules.find_system_support(render),
        await find_turn_markers(tokenizer, with_thinking),
        await find_tool_support(with_tools, [token.content for token in added if token.special]),
    )


async def find_default_system_text(render: Render) -> str:
    """Return what the template writes in place of a missing system message, if anything."""
    given = _text(await render([{"role": "system", "content": _SYSTEM_TEXT}, _USER])) or ""
    default = _text(await render([_USER])) or ""
    before, found, after = given.partition(_SYSTEM_TEXT)
    is_replaced = found and default.startswith(before) and default.endswith(after)
    return default[len(before) : len(default) - len(after)].strip() if is_replaced else ""


def _text(prompt: Mapping[str, Any] | None) -> str | None:
    # A renderer that gives tokens, and no text, already takes content as plain text.
    return None if prompt is None else prompt.get("prompt", "")
