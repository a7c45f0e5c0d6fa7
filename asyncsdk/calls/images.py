"""Replaces each `Image` in a prompt with the OpenAI-shaped part that engines take."""

from dataclasses import replace
from functools import partial

from asyncsdk.support.threads import offload_native
from asyncsdk.types import Image, Message, Prompt
from asyncsdk.types.messages import Part, is_image


def has_images(prompt: Prompt) -> bool:
    contents = (message.get("content") for message in prompt.messages or ())
    return any(isinstance(content, list) and any(map(is_image, content)) for content in contents)


async def with_images_loaded(prompt: Prompt) -> Prompt:
    if not has_images(prompt):
        return prompt
    messages = await offload_native(partial(tuple, map(_loaded, prompt.messages or ())))
    return replace(prompt, messages=messages, text=None)


def _loaded(message: Message) -> Message:
    content = message.get("content")
    return (
        {**message, "content": list(map(_part, content))} if isinstance(content, list) else message
    )


def _part(part: Part) -> Part:
    if not isinstance(part, Image):
        return part
    from asyncsdk.support.pictures import as_data_url  # Pillow is an extra.

    return {"type": "image_url", "image_url": {"url": as_data_url(part)}}
