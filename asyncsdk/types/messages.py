"""A prompt, and the OpenAI-shaped messages and parts that it is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, TypeGuard

from asyncsdk.types.images import Image

SYSTEM_ROLES = ("system", "developer")
NOT_TEXT = "\uffff"
"""Unicode keeps this code point out of all text. No quote may hold it."""
BETWEEN_TEXTS = f"\n{NOT_TEXT}\n"
"""Joins messages into one source for quotes, none of which can then span two."""
_TEXT_FIELD_OF_TYPE = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    "refusal": "refusal",
    "thinking": "thinking",
    "tool_reference": "name",
}
"""The types of part that vLLM reads as text, and the field that holds it."""


class TextPart(TypedDict):
    type: Literal["text"]
    text: str


Part = str | Image | TextPart | Mapping[str, Any]
"""A mapping of another type reaches the chat template unchanged."""
Content = str | list[Part]
Message = Mapping[str, Any]
"""Has a `role`, and a `content` or `tool_calls`."""
PromptInput = str | Image | Sequence[str | Image] | Sequence[Message]
"""What a caller may pass as a prompt."""


@dataclass(frozen=True)
class Prompt:
    """An engine uses `messages` if the model has a chat template, and otherwise `text`.

    A raw prompt has no `messages`, and a conversation has no `text`.
    """

    messages: tuple[Message, ...] | None
    text: str | None
    example_answers: tuple[int, ...] = ()
    """The indices of the messages that hold the answers of examples."""
    adds_to_default_system: bool = False
    """Whether the SDK wrote all of the system message, so that the template's own must stay."""

    @classmethod
    def from_text(cls, text: str, *, raw: bool = False) -> Self:
        return cls(None if raw else ({"role": "user", "content": text},), text)

    def user_text(self) -> str:
        """Return the text of the last user message, with a line break between its parts."""
        if self.messages is None:
            return self.text or ""
        users = [message for message in self.messages if message["role"] == "user"]
        return "\n".join(texts_of(users[-1].get("content"))) if users else ""


def is_text(part: object) -> TypeGuard[TextPart]:
    return isinstance(part, Mapping) and part.get("type") == "text"


def is_image(part: Part) -> bool:
    is_url = isinstance(part, Mapping) and part.get("type") == "image_url"
    return is_url or isinstance(part, Image)


def parts_of(content: Content | None) -> list[Part]:
    if isinstance(content, str):
        return [TextPart(type="text", text=content)]
    return list(content or ())


def text_field(part: Mapping[str, Any]) -> str:
    """Return the name of the field that holds a part's text, or "" if its type has none."""
    return _TEXT_FIELD_OF_TYPE.get(str(part.get("type")), "")


def texts_of(content: Content | None) -> list[str]:
    """Return the strings that the model reads. An image's address or data is not one."""
    if isinstance(content, str):
        return [content]
    texts = []
    for part in content or ():
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, Mapping) and isinstance(text := part.get(text_field(part)), str):
            texts.append(text)
    return texts


def join_contents(*contents: Content | None) -> Content:
    texts = [content for content in contents if isinstance(content, str)]
    if len(texts) == len(contents):
        return "\n\n".join(texts)
    return [part for content in contents for part in parts_of(content)]


def with_system_text(messages: Sequence[Message], text: str) -> list[Message]:
    """Add to the system message that opens a conversation, or open it with a new one."""
    first, *rest = messages
    if first["role"] not in SYSTEM_ROLES:
        return [{"role": "system", "content": text}, *messages]
    return [{**first, "content": join_contents(first.get("content"), text)}, *rest]
