"""Replaces each `Image` in a prompt with the OpenAI-shaped part that engines take."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from asyncsdk.support.threads import offload_native
from asyncsdk.types import Image, Message, Prompt
from asyncsdk.types.messages import Part, is_image

_OUR_ID = "asyncsdk-"


def has_images(prompt: Prompt) -> bool:
    contents = (message.get("content") for message in prompt.messages or ())
    return any(isinstance(content, list) and any(map(is_image, content)) for content in contents)


async def with_images_loaded(prompt: Prompt) -> Prompt:
    if not has_images(prompt):
        return prompt
    loading = (_with_parts(_loaded, message) for message in prompt.messages or ())
    messages = await offload_native(partial(tuple, loading))
    return replace(prompt, messages=messages, text=None)


def with_images_salted(prompt: Prompt, salt: str) -> Prompt:
    """vLLM caches its work on an image under the image's id, and a quick answer would show that."""

    def salted(part: Part) -> Part:
        if isinstance(part, Mapping) and str(part.get("uuid")).startswith(_OUR_ID):
            return {**part, "uuid": _id_for(f"{salt}{part.get('uuid')}")}
        return part

    if not prompt.messages or not has_images(prompt):
        return prompt
    shared = max(prompt.example_answers, default=0)
    own = (_with_parts(salted, message) for message in prompt.messages[shared:])
    return replace(prompt, messages=(*prompt.messages[:shared], *own))


def _with_parts(change: Callable[[Part], Part], message: Message) -> Message:
    if isinstance(content := message.get("content"), list):
        return {**message, "content": list(map(change, content))}
    return message


def _loaded(part: Part) -> Part:
    if isinstance(part, Image):
        from asyncsdk.support.pictures import as_data_url  # Pillow is an extra.

        part = {"type": "image_url", "image_url": {"url": as_data_url(part)}}
    if isinstance(part, Mapping) and is_image(part) and "uuid" not in part:
        given: Any = part.get("image_url")
        url = given["url"] if isinstance(given, Mapping) else given
        if url.startswith("data:"):
            return {**part, "uuid": _id_for(url)}
    return part


def _id_for(text: str) -> str:
    return _OUR_ID + hashlib.sha256(text.encode(errors="replace")).hexdigest()
