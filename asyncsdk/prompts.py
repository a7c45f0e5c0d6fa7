"""Builds what the model reads: the caller's prompt, the shown schema, and a retry's feedback."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asyncsdk.errors import ConfigError, InvalidOutputError, RequestError
from asyncsdk.options import Options

Message = Mapping[str, Any]
PromptInput = str | Sequence[Message]

MAX_PROMPT_CHARACTERS = 16_000_000
_SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True)
class Prompt:
    """An engine uses `messages` if the model has a chat template, and otherwise `text`.

    A raw prompt has no `messages`, and a conversation has no `text`.
    """

    messages: tuple[Message, ...] | None
    text: str | None

    def with_instruction(self, instruction: str) -> "Prompt":
        """Add to the system message, where the prefix cache shares it between requests."""
        messages = self.messages
        if messages is not None:
            first, *rest = messages
            if first["role"] in _SYSTEM_ROLES:
                messages = ({**first, "content": _joined(first["content"], instruction)}, *rest)
            else:
                messages = ({"role": "system", "content": instruction}, *messages)
        return Prompt(messages, self.text and f"{instruction}\n\n{self.text}")

    def with_feedback(self, error: InvalidOutputError) -> "Prompt":
        feedback = f"{error}\nAnswer again, and correct this."
        turns = (
            {"role": "assistant", "content": error.text},
            {"role": "user", "content": feedback},
        )
        return Prompt(
            self.messages and (*self.messages, *turns),
            self.text and f"{self.text}{error.text}\n\n{feedback}\n",
        )


def build_prompt(prompt: PromptInput, options: Options) -> Prompt:
    raw, system = options.get("raw", False), options.get("system") or ""
    if isinstance(prompt, str):
        _check_text([prompt], system, blank_is_empty=not raw)
        built = Prompt(None if raw else ({"role": "user", "content": prompt},), prompt)
    elif raw:
        raise ConfigError("raw=True needs a string prompt, not a list of messages.")
    else:
        built = Prompt(_checked_messages(prompt, system), None)
    return built.with_instruction(system) if system else built


def without_system_role(messages: Sequence[Message]) -> list[Message]:
    """Fold a leading system message into the next one, for templates that refuse the role."""
    if len(messages) < 2 or messages[0]["role"] not in _SYSTEM_ROLES:
        return list(messages)
    system, first, *rest = messages
    return [{**first, "content": _joined(system["content"], first["content"])}, *rest]


def _joined(before: Any, after: Any) -> Any:
    if isinstance(before, str) and isinstance(after, str):
        return f"{before}\n\n{after}"
    return [*_parts(before), *_parts(after)]


def _parts(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _checked_messages(prompt: object, system: str) -> tuple[Message, ...]:
    if not isinstance(prompt, list | tuple):
        kind = type(prompt).__name__
        raise RequestError(f"A prompt is a string or a list of messages, not {kind}.")
    for index, message in enumerate(prompt):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise RequestError(f"Message {index} is not a mapping with a 'role'.")
        if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
            raise RequestError(f"Message {index} needs a 'content': a string or a list of parts.")
    contents = [message.get("content") or "" for message in prompt]
    _check_text([str(content) for content in contents], system, blank_is_empty=True)
    return tuple(dict(message) for message in prompt)


def _check_text(texts: list[str], system: str, *, blank_is_empty: bool) -> None:
    size = sum(map(len, texts)) + len(system)
    if size > MAX_PROMPT_CHARACTERS:
        raise RequestError(
            f"The prompt is too long: {size:,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}."
        )
    if not any(text and not (blank_is_empty and text.isspace()) for text in texts):
        raise RequestError("The prompt is empty.")
    try:
        for text in (*texts, system):
            text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The prompt is not valid Unicode: {error}") from None
