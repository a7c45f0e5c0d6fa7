"""Answers OpenAI's `tools` requests with no tool parser: the hook holds the calls to their schemas.

vLLM sees a request with no tools, and its text is turned into `tool_calls` on the way out.
"""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from asyncsdk.errors import ConfigError, RequestError
from asyncsdk.protocol import hook
from asyncsdk.protocol.server import SHOWN_TOOLS, ShownTools
from asyncsdk.protocol.tool_calls import CallFormat, CallReader, CallRules, joined_calls
from asyncsdk.protocol.tool_definitions import tool_use
from asyncsdk.server.fields import constraints_in, read_guidance_options
from asyncsdk.types.tools import new_call_id

_EVENT_START = b"data: {"


async def move_tools(
    body: dict[str, Any], find_format: Callable[[], Awaitable[CallFormat]]
) -> CallRules | None:
    """Hand a body's tools to the renderer and the hook. Return the rules for its calls."""
    definitions, choice = body.pop("tools"), body.pop("tool_choice", None) or "auto"
    arguments = body.get("chat_template_kwargs") or {}
    if not isinstance(definitions, list) or not isinstance(arguments, dict):
        raise RequestError("`tools` must be a list, and `chat_template_kwargs` an object.")
    try:
        several = body.pop("parallel_tool_calls", None) is not False
        tools = tool_use(definitions, choice, several=several)
    except ConfigError as error:
        raise RequestError(str(error)) from None
    if tools.required:  # No answer will be written.
        body.pop("structured_outputs", None)
        body.pop("response_format", None)
    has_schema = bool(constraints_in(body))
    rules = CallRules.of(tools, await find_format(), has_schema=has_schema)
    options = read_guidance_options(body.get("vllm_xargs")).model_copy(update={"calls": rules})
    encoded = options.model_dump_json(exclude_defaults=True)
    body["vllm_xargs"] = {**(body.get("vllm_xargs") or {}), hook.KEY: encoded}
    body["chat_template_kwargs"] = {
        **arguments,
        SHOWN_TOOLS: ShownTools(tools.definitions, has_schema),
    }
    body["skip_special_tokens"] = False  # A call's tags may be special tokens.
    return rules


class ToolResponse:
    """An ASGI `send` that moves the calls from the text of each choice to its `tool_calls`."""

    def __init__(self, send: Send, rules: CallRules) -> None:
        self._send = send
        self._readers: defaultdict[int, CallReader] = defaultdict(lambda: CallReader(rules))
        self._held_start: Message | None = None

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if message["status"] == 200 and "content-length" in MutableHeaders(scope=message):
                self._held_start = message  # Its length will change.
                return
        elif start := self._held_start:
            message["body"] = self._rewritten(message["body"])
            MutableHeaders(scope=start)["content-length"] = str(len(message["body"]))
            await self._send(start)
        elif message.get("body", b"").startswith(_EVENT_START):  # vLLM sends one event at a time.
            event = message["body"].removeprefix(b"data: ")
            message["body"] = b"data: %s\n\n" % self._rewritten(event)
        await self._send(message)

    def _rewritten(self, content: bytes) -> bytes:
        completion = json.loads(content)
        for choice in completion.get("choices", ()):
            reader = self._readers[choice["index"]]
            is_whole = "message" in choice
            turn = choice["message" if is_whole else "delta"]
            is_last = bool(choice.get("finish_reason"))
            text, pieces = reader.read(turn.get("content") or "", is_last=is_last)
            turn["content"] = text or (None if pieces else turn.get("content") and "")
            if pieces and is_whole:
                turn["tool_calls"] = [_call(*call) for call in joined_calls(pieces)]
            elif pieces:
                turn["tool_calls"] = [
                    {"index": at, **_call(name, part)} for at, name, part in pieces
                ]
            if reader.call_count and choice.get("finish_reason") == "stop":
                # A `stop` string may have cut a call short.
                choice["finish_reason"] = "length" if reader.is_in_call else "tool_calls"
        return json.dumps(completion).encode()


def _call(name: str | None, arguments: str) -> Mapping[str, Any]:
    if name is None:  # A later piece of a streamed call.
        return {"function": {"arguments": arguments}}
    function = {"name": name, "arguments": arguments}
    return {"id": new_call_id(), "type": "function", "function": function}
