"""Translates Pydantic AI's messages, settings and tools into the SDK's."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic_ai import (
    BinaryContent,
    CachePoint,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    ToolReturnPart,
    UserError,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ToolOrOutput

from asyncsdk import Image
from asyncsdk.types.tools import assistant_message

Message = dict[str, Any]

_SAME_SETTINGS = (
    *("max_tokens", "temperature", "top_p", "top_k", "seed", "timeout"),
    *("presence_penalty", "frequency_penalty"),
)
_XML_DESCRIPTION = re.compile(
    r"(?:<summary>(?P<summary>.*)</summary>\n)?"
    r"<returns>\n(?:<type>.*</type>\n)?<description>(?P<returned>.*)</description>\n</returns>",
    re.DOTALL,
)


def as_messages(history: Sequence[ModelMessage], instructions: Iterable[str]) -> list[Message]:
    """The instructions join the system prompts that open the history, as one message."""
    messages: list[Message] = []
    for message in history:
        messages += _request(message) if isinstance(message, ModelRequest) else [_response(message)]
    opening = []
    while messages and messages[0]["role"] == "system":
        opening.append(messages.pop(0)["content"])
    system = "\n\n".join([*opening, *instructions])
    return [{"role": "system", "content": system}, *messages] if system else messages


def as_options(settings: Mapping[str, Any], parameters: ModelRequestParameters) -> dict[str, Any]:
    options = {name: settings[name] for name in _SAME_SETTINGS if name in settings}
    if stops := settings.get("stop_sequences"):
        options["stop"] = stops
    if biases := settings.get("logit_bias"):
        options["extra"] = {"logit_bias": biases}
    if parameters.thinking is not None:
        options["thinking"] = bool(parameters.thinking)
    return options


def as_tools(choice: object, parameters: ModelRequestParameters) -> tuple[list[Message], str]:
    """Return the definitions of the tools that `choice` leaves, and the SDK's `tool_choice`."""
    outputs = {tool.name for tool in parameters.output_tools}
    names, is_required = set(parameters.declared_tool_defs), not parameters.allow_text_output
    match choice:
        case "none" | []:
            names = outputs
        case "required":
            is_required = True
        case list():
            names, is_required = set(choice), True
        case ToolOrOutput():
            names = {*choice.function_tools, *outputs}
    if unknown := names - parameters.tool_defs.keys():
        raise UserError(f"`tool_choice` names tools that the agent lacks: {sorted(unknown)}.")
    definitions = [
        {
            "name": name,
            "description": _as_prose(tool.description or ""),
            "parameters": tool.parameters_json_schema,
        }
        for name, tool in parameters.declared_tool_defs.items()
        if name in names
    ]
    return definitions, "required" if is_required else "auto"


def as_schema(parameters: ModelRequestParameters) -> dict[str, Any] | None:
    output = parameters.output_object
    if output is None or parameters.output_mode != "native":
        return None
    # Pydantic AI takes a model's docstring out of its schema.
    described = {"description": output.description} if output.description else {}
    return {**output.json_schema, **described}


def _as_prose(description: str) -> str:
    """Pydantic AI writes a docstring with a section on its result as XML. `step` does not."""
    if match := _XML_DESCRIPTION.fullmatch(description):
        returned = match["returned"].strip()
        return f"{match['summary'] or ''} {returned and 'Returns: '}{returned}"
    return description


def _request(request: ModelRequest) -> Iterator[Message]:
    for part in request.parts:
        match part:
            case SystemPromptPart():
                yield {"role": "system", "content": part.content}
            case UserPromptPart():
                yield _user(part.content)
            case ToolReturnPart():
                content: object = part.model_response_str()
                if part.files:
                    content = list(map(_part, part.content_items(mode="str")))
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": content}
            case _:
                raise UserError(f"LocalModel cannot send a {type(part).__name__}.")


def _user(content: str | Sequence[object]) -> Message:
    if not isinstance(content, str):
        content = [_part(item) for item in content if not isinstance(item, CachePoint)]
    return {"role": "user", "content": content}


def _part(item: object) -> str | Image:
    match item:
        case str():
            return item
        case TextContent():
            return item.content
        case BinaryContent() if item.is_image:
            return Image(item.data)
    raise UserError(
        f"LocalModel takes text, and images as BinaryContent. It fetches nothing, and cannot send "
        f"this {type(item).__name__}."
    )


def _response(response: ModelResponse) -> Message:
    sent = ((x.tool_call_id, x.tool_name, x.args_as_json_str()) for x in response.tool_calls)
    return assistant_message(response.text or "", response.thinking, sent)
