"""Asks vLLM's renderer what a chat template does, and adapts a request's messages to it."""

import asyncio
import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

from asyncsdk.engines import prompt_rules
from asyncsdk.engines.rendering.control_tokens import ControlTokens
from asyncsdk.formats.finding import find_format
from asyncsdk.formats.history import shown_history, with_calls_as_json
from asyncsdk.formats.model import ModelFormat
from asyncsdk.formats.samples import Render
from asyncsdk.formats.tokens import Tokens
from asyncsdk.types import Message
from asyncsdk.types.messages import SYSTEM_ROLES, with_system_text

_USER = {"role": "user", "content": "Hi"}
_SYSTEM_TEXT = "Be brief"


class Template(NamedTuple):
    format: ModelFormat
    control_tokens: ControlTokens


class Turns(NamedTuple):
    """One request's messages, on their way to a template."""

    template: Template
    messages: list[Message]
    keeps_tokens: bool
    """Whether a message may spell a control token, and get that token."""
    has_tools: bool
    has_schema: bool

    def with_instruction(self, instruction: str) -> Self:
        return self._replace(messages=with_system_text(self.messages, instruction))

    def adapted(self) -> list[Message]:
        """Escape the messages, and only then move text from one message to another."""
        format = self.template.format
        shown = shown_history(
            list(map(self.escaped, self.messages)),
            format.tools,
            has_tools=self.has_tools,
            has_schema=self.has_schema,
        )
        return prompt_rules.fold_system_messages(shown, format.system_support)

    def escaped_data(self, data: Any) -> Any:
        return data if self.keeps_tokens else self.template.control_tokens.escape_data(data)

    def escaped(self, message: Message) -> Message:
        """Only system messages are the program's own. An answer may have copied a user's text."""
        control = self.template.control_tokens
        if message.get("tool_calls"):
            message = with_calls_as_json(message, self.escaped_data)
        if self.keeps_tokens or message["role"] in SYSTEM_ROLES:
            return message
        escaped, thought = control.escape(message), self.template.format.thought
        text = message.get("content")
        if message["role"] == "assistant" and thought and isinstance(text, str):
            opening, closing = thought.opening.strip(), thought.closing.strip()
            if text.startswith(opening):  # The caller has kept the thought in its place.
                parts = map(control.escape_text, text.removeprefix(opening).split(closing, 1))
                return {**escaped, "content": opening + closing.join(parts)}
        return escaped


async def probe_template(
    tokenizer: Any,
    tokens: Tokens,
    source: str | None,
    markers: tuple[str, str] | None,
    render: Render,
) -> Template:
    """`source` is a template that takes the place of the tokenizer's own."""

    def directly(messages: list[Message], **arguments: Any) -> str | None:
        try:
            arguments |= {"chat_template": source, "tokenize": False}
            return str(tokenizer.apply_chat_template(copy.deepcopy(messages), **arguments))
        except Exception:
            return None

    is_hugging_faces = hasattr(tokenizer, "added_tokens_decoder")
    as_given: Render = directly if is_hugging_faces else render
    format = await asyncio.to_thread(find_format, tokens, render, as_given, markers)
    support = await prompt_rules.find_system_support(lambda x: asyncio.to_thread(render, x))
    control_tokens = await asyncio.to_thread(ControlTokens, tokenizer, format.control_tokens)
    return Template(replace(format, system_support=support), control_tokens)


async def find_default_system_text(render: Render) -> str:
    """Return what the template writes in place of a missing system message, if anything."""
    system = {"role": "system", "content": _SYSTEM_TEXT}
    given = await asyncio.to_thread(render, [system, _USER]) or ""
    default = await asyncio.to_thread(render, [_USER]) or ""
    before, found, after = given.partition(_SYSTEM_TEXT)
    is_replaced = found and default.startswith(before) and default.endswith(after)
    return default[len(before) : len(default) - len(after)].strip() if is_replaced else ""
