"""Checks the caller's prompt, and composes the one that the model reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from os import PathLike
from typing import Any, NamedTuple

from asyncsdk.engines.prompt_rules import TOO_LONG, check_message_count
from asyncsdk.errors import ConfigError, InvalidOutputError, RequestError
from asyncsdk.types import Image, Message, Options, Prompt, PromptInput
from asyncsdk.types.images import is_pil_image
from asyncsdk.types.messages import SYSTEM_ROLES, Part, text_field, texts_of, with_system_text

MAX_PROMPT_CHARACTERS = 16_000_000
MAX_HISTORY_MESSAGES = 20_000
_USUAL_CHARACTERS_PER_TOKEN = 4
_STAND_IN_TEXTS = ("A", "0")
_URL = re.compile(r"(?i)(data|https?|file):")
_MAPPINGS = (dict, Mapping)  # The first is much quicker to test for.


class Example(NamedTuple):
    prompt: Prompt
    answer: str


def check_prompt(
    prompt: PromptInput, options: Options, context_length: int | None, *, must_fit: bool = True
) -> Prompt:
    """Return a copy of the caller's prompt, or raise if it is plain that no engine can take it."""
    raw, system = bool(options.get("raw")), options.get("system") or ""
    if isinstance(prompt, str):
        is_empty = not prompt if raw else _is_blank(prompt)
        _check_text([prompt], system, context_length, is_empty=is_empty)
        return Prompt.from_text(prompt, raw=raw)
    if raw:
        raise ConfigError("raw=True needs a string prompt, not a list of messages.")
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    # Strings alone are refused: they may have been meant as several prompts.
    others = (part for part in parts if not isinstance(part, str))
    if isinstance(next(others, None), Image) and all(isinstance(part, Image) for part in others):
        prompt = [{"role": "user", "content": list(parts)}]
    # First, as reading very many would stall the caller's loop.
    if context_length is not None and isinstance(prompt, list | tuple):
        may_overflow = not must_fit or options.get("on_overflow") == "trim"
        if not may_overflow:
            check_message_count(prompt, context_length)
        elif (count := len(prompt)) > (limit := max(MAX_HISTORY_MESSAGES, context_length)):
            message = f"{TOO_LONG}{count:,} messages; the limit is {limit:,}."
            raise RequestError(message, prompt_tokens=count, limit=context_length)
    return Prompt(tuple(_checked_messages(prompt, system, context_length)), None)


def compose_prompt(
    prompt: Prompt,
    options: Options,
    schema_prompt: str | None,
    examples: Sequence[Example],
) -> Prompt:
    """Add the examples, the system text and the shown schema."""
    if examples:
        prompt = _with_examples(prompt, examples)
    if system := options.get("system"):
        prompt = _with_instruction(prompt, system)
    if schema_prompt and options.get("show_schema", True):
        shown = _with_instruction(prompt, schema_prompt)
        is_new = len(shown.messages or ()) > len(prompt.messages or ())
        prompt = replace(shown, adds_to_default_system=is_new)
    return prompt


def stand_ins(prompt: Prompt) -> list[Prompt]:
    """Return two prompts that agree in the opening system messages, and in nothing that follows."""
    if prompt.messages is None:
        return []
    if prompt.text is not None:
        return [Prompt.from_text(text) for text in _STAND_IN_TEXTS]
    opening = list(takewhile(lambda message: message["role"] in SYSTEM_ROLES, prompt.messages))
    return [Prompt((*opening, {"role": "user", "content": text}), None) for text in _STAND_IN_TEXTS]


def _with_examples(prompt: Prompt, examples: Sequence[Example]) -> Prompt:
    """Put the examples before the conversation, after any system messages that open it."""
    given = prompt.messages or ()
    opening = next((at for at, each in enumerate(given) if each["role"] not in SYSTEM_ROLES), 0)
    messages, answers = list(given[:opening]), []
    for example in examples:
        messages += [
            *(example.prompt.messages or ()),
            {"role": "assistant", "content": example.answer},
        ]
        answers.append(len(messages) - 1)
    # A model with no chat template gets each answer on the line after its prompt.
    earlier = "".join(f"{each.prompt.user_text()}\n{each.answer}\n\n" for each in examples)
    text = prompt.text and f"{earlier}{prompt.text}\n"
    return Prompt((*messages, *given[opening:]), text, example_answers=tuple(answers))


def _with_instruction(prompt: Prompt, instruction: str) -> Prompt:
    """Add to the system message, where the prefix cache shares it between requests."""
    messages = prompt.messages and tuple(with_system_text(prompt.messages, instruction))
    added = len(messages or ()) - len(prompt.messages or ())
    answers = tuple(index + added for index in prompt.example_answers)
    text = prompt.text and f"{instruction}\n\n{prompt.text}"
    return Prompt(messages, text, example_answers=answers)


def with_feedback(prompt: Prompt, error: InvalidOutputError) -> Prompt:
    """Add an invalid answer and what was wrong with it, for a retry."""
    feedback = f"{error}\nAnswer again, and correct this."
    turns = ({"role": "assistant", "content": error.text}, {"role": "user", "content": feedback})
    return replace(
        prompt,
        messages=prompt.messages and (*prompt.messages, *turns),
        text=prompt.text and f"{prompt.text}{error.text}\n\n{feedback}\n",
    )


def _checked_messages(prompt: object, system: str, context_length: int | None) -> list[Message]:
    if not isinstance(prompt, list | tuple):
        kind = type(prompt).__name__
        raise RequestError(
            f"A prompt is a string or a list of messages, not {kind}.{_image_hint([prompt])}"
        )
    if hint := _image_hint(prompt):
        raise RequestError(f"A prompt's list holds messages, or else strings and Images.{hint}")
    messages = [_checked_message(message, index) for index, message in enumerate(prompt)]
    contents = [message.get("content") for message in messages]
    texts = [text for content in contents for text in texts_of(content)]
    lists = (content for content in contents if isinstance(content, list))
    has_parts = any(not isinstance(part, str) for parts in lists for part in parts)
    is_empty = not has_parts and all(map(_is_blank, texts))
    _check_text(texts, system, context_length, is_empty=is_empty)
    return messages


def _checked_message(given: object, index: int) -> Message:
    if not isinstance(given, _MAPPINGS) or not isinstance(given.get("role"), str):
        raise RequestError(f"Message {index} is not a mapping with a 'role'.")
    message = dict(given)
    content, tool_calls = message.get("content"), message.get("tool_calls")
    if isinstance(content, list | Image):
        content = [content] if isinstance(content, Image) else content
        message["content"] = [_checked_part(part, at, index) for at, part in enumerate(content)]
    elif not isinstance(content, str) and not (content is None and tool_calls):
        raise RequestError(f"Message {index} needs a 'content': a string or a list of parts.")
    if tool_calls:
        message["tool_calls"] = _checked_tool_calls(tool_calls, index)
    return message


def _checked_part(part: object, index: int, message_index: int) -> Part:
    """Check what all engines need of a part. Its other fields depend on the model."""
    if isinstance(part, str | Image):
        return part
    if not isinstance(part, _MAPPINGS):
        problem = f"must be a string or a mapping (a JSON object), not {type(part).__name__}"
    elif not isinstance(kind := part.get("type") or "", str):
        problem = "has a 'type' that is not a string"
    elif (field := text_field(part)) and not isinstance(part.get(field), str):
        problem = f"has the type {kind!r}, so its {field!r} must be a string"
    elif kind == "image_url" and not _has_url(part):
        problem = "cannot be used: its 'image_url' has no URL. For a file or bytes, use Image(...)"
    else:
        return dict(part)
    raise RequestError(f"Part {index} of message {message_index} {problem}.{_image_hint([part])}")


def _has_url(part: Mapping[str, Any]) -> bool:
    """With a `uuid` and no URL, vLLM looks for the image in its cache."""
    given = part.get("image_url")
    url = given.get("url") if isinstance(given, Mapping) else given
    return bool(_URL.match(url)) if isinstance(url, str) and url else "uuid" in part


def _image_hint(values: Sequence[object]) -> str:
    is_picture = any(isinstance(each, bytes | PathLike) or is_pil_image(each) for each in values)
    return " To show a picture, wrap it in Image(...)." if is_picture else ""


def _checked_tool_calls(calls: object, index: int) -> list[Mapping[str, object]]:
    if not isinstance(calls, list | tuple) or not all(isinstance(call, Mapping) for call in calls):
        raise RequestError(f"The 'tool_calls' of message {index} must be a list of mappings.")
    # vLLM parses each function's `arguments` in place, which must not change the caller's.
    return [
        {name: dict(value) if isinstance(value, Mapping) else value for name, value in call.items()}
        for call in calls
    ]


def _is_blank(text: str) -> bool:
    return not text or text.isspace()


def _check_text(
    texts: list[str], system: str, context_length: int | None, *, is_empty: bool
) -> None:
    size = sum(map(len, texts)) + len(system)
    if size > MAX_PROMPT_CHARACTERS:
        raise RequestError(
            f"{TOO_LONG}{size:,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}.",
            prompt_tokens=size // _USUAL_CHARACTERS_PER_TOKEN,
            limit=context_length,
        )
    if is_empty:
        raise RequestError("The prompt is empty.")
    try:
        for text in (*texts, system):
            text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The prompt is not valid Unicode: {error}") from None
