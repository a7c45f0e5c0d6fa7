"""Reads thoughts and tool calls for every OpenAI client, with no parser flag.

vLLM renders, generates and parses a request in three places that share nothing of ours. So what
they need of each other is in a context variable, which lives as long as the HTTP request.
"""

import copy
import logging
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar

from vllm.parser.abstract_parser import DeltaMessage, FunctionCall, Parser
from vllm.sampling_params import RequestOutputKind
from vllm.tool_parsers import ToolParser

from asyncsdk.engines.rendering.renderer import RenderSteps
from asyncsdk.engines.vllm_api import invalid_request
from asyncsdk.formats.model import ModelFormat
from asyncsdk.formats.reader import TurnReader
from asyncsdk.formats.turn import Turn
from asyncsdk.protocol.server import HAS_SCHEMA, SHOWN_TOOLS
from asyncsdk.types import Message, ToolCallPiece, ToolUse
from asyncsdk.types.tools import joined_tool_calls, new_tool_call_id


@dataclass
class Chat:
    """A chat request whose output the SDK reads. Rendering it fills in `format` and `arguments`."""

    tools: ToolUse | None
    has_schema: bool
    format: ModelFormat | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def turn_after(self, prompt: Sequence[int]) -> Turn | None:
        if self.format is None:  # The request brought its own tokens.
            return None
        return Turn.after(
            prompt, self.format, self.arguments, self.tools, has_schema=self.has_schema
        )


current_chat: ContextVar[Chat | None] = ContextVar("asyncsdk_chat", default=None)


def read_turns(state: Any, steps: RenderSteps) -> None:
    """Install our parser in vLLM's routes, and let rendering note each request's format."""

    async def render_messages(messages: Sequence[Message], params: Any) -> Any:
        chat = current_chat.get()
        may_call = params.tool_choice not in (None, "none")
        if may_call and not (state.args.tool_call_parser or (chat and chat.tools)):
            # vLLM no longer refuses this itself, and the calls would come back as text.
            raise invalid_request("On this route, `tools` need a `--tool-call-parser`.")
        if chat is not None:
            chat.format, chat.arguments = await steps.format(params), params.chat_template_kwargs
            _tell_once(chat.format.notice)
            if chat.tools is not None:
                _tell_once(chat.format.tools.notice)
                shown = {SHOWN_TOOLS: chat.tools.definitions, HAS_SCHEMA: chat.has_schema}
                params = replace(params, chat_template_kwargs={**chat.arguments, **shown})
        return await steps.render_messages(messages, params)

    state.engine_client.renderer.render_messages_async = render_messages
    chats = (state.openai_serving_chat, state.openai_serving_chat_batch)
    owners = [(owner, "parser_cls") for owner in chats]
    owners += [(state.openai_serving_responses, "parser"), (state.online_renderer, "parser")]
    # vLLM's own path for gpt-oss has neither its chat template nor the hook.
    is_harmony = state.online_renderer.use_harmony
    state.online_renderer.use_harmony = state.openai_serving_responses.use_harmony = False
    for owner, name in owners:
        stock = None if is_harmony else getattr(owner, name)
        tool_parser = getattr(stock, "tool_parser_cls", None) or ToolParser
        inherited = {"stock": stock, "tool_parser_cls": tool_parser}
        for setting in ("reasoning_parser_cls", "always_adjust_request"):
            inherited[setting] = getattr(stock or Parser, setting)
        setattr(owner, name, type(TurnParser.__name__, (TurnParser,), inherited))
        owner.enable_auto_tools = True


async def until_answers_stop(
    generate: Callable[[Any], AsyncGenerator[Any, None]], turn: Turn, given: Any
) -> AsyncGenerator[Any, None]:
    """End each choice at a `stop` string in its answer. vLLM would look in the thought too."""
    params = copy.copy(given)
    params.stop, params.output_kind = [], RequestOutputKind.DELTA
    readers = {index: TurnReader(turn, {"stop": given.stop}) for index in range(given.n)}
    whole = None
    async with aclosing(generate(params)) as outputs:
        async for output in outputs:
            output.outputs = [each for each in output.outputs if each.index in readers]
            for completion in output.outputs:
                readers[completion.index].read(completion.token_ids)
                if readers[completion.index].has_stopped:
                    completion.finish_reason = "stop"
                if completion.finish_reason is not None:
                    del readers[completion.index]
            output.finished = not readers
            if given.output_kind == RequestOutputKind.DELTA:
                yield output
            elif whole is None:
                whole = output
            else:
                whole.add(output, aggregate=True)
            if output.finished:
                break
    if whole is not None:
        whole.outputs.sort(key=lambda completion: completion.index)
        yield whole


@cache
def _tell_once(notice: str | None) -> None:
    if notice is not None:
        logging.getLogger("vllm.asyncsdk").warning(notice)


class TurnParser(Parser):  # type: ignore[misc]
    """vLLM builds one for each choice. A request that is not ours gets the `stock` one."""

    stock: ClassVar[Any] = None

    def __new__(cls, *arguments: Any, **others: Any) -> Any:
        if cls.stock is not None and current_chat.get() is None:
            return cls.stock(*arguments, **others)
        return super().__new__(cls)

    def __init__(self, tokenizer: Any, *arguments: Any, **others: Any) -> None:
        self.model_tokenizer = tokenizer
        self._reasoning_parser = self._tool_parser = None
        self._chat = current_chat.get()
        self._turn: Turn | None = None
        self._reader: TurnReader | None = None

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._turn = self._chat.turn_after(prompt_token_ids) if self._chat else None

    def is_reasoning_end(self, input_ids: list[int]) -> bool:
        return True  # The hook follows the thought itself.

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return self._reader.thought_tokens if self._reader else 0

    def parse(
        self,
        model_output: str,
        request: Any,
        *,
        model_output_token_ids: Sequence[int] = (),
        **_: Any,
    ) -> tuple[str | None, str | None, list[Any]]:
        self._reader = reader = self._new_reader(request)
        if reader is None:
            return None, model_output, []
        reasoning, text, pieces = reader.read(model_output_token_ids, is_last=True)
        # With any call at all, vLLM would give "tool_calls" as the finish reason, and not "length".
        whole = joined_tool_calls(pieces) if reader.has_ended else []
        calls = [FunctionCall(id=new_tool_call_id(), name=name, arguments=x) for name, x in whole]
        return reasoning or None, text or (None if pieces else ""), calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if self._turn is None and prompt_token_ids is not None:
            self.set_prompt_token_ids(prompt_token_ids)
        self._reader = self._reader or self._new_reader(request)
        if self._reader is None:
            return DeltaMessage(content=delta_text)
        reasoning, text, pieces = self._reader.read(delta_token_ids, is_last=finished)
        fields = {"content": text, "tool_calls": list(map(_as_openai_delta, pieces))}
        fields["reasoning"] = reasoning if request.include_reasoning else ""
        written = {name: value for name, value in fields.items() if value}
        return DeltaMessage(**written) if written else None

    def _new_reader(self, request: Any) -> TurnReader | None:
        return TurnReader.for_turn(self._turn, dict(request)) if self._turn else None


def _as_openai_delta(piece: ToolCallPiece) -> dict[str, Any]:
    if piece.name is None:
        return {"index": piece.position, "function": {"arguments": piece.arguments}}
    function = {"name": piece.name, "arguments": piece.arguments}
    return {
        "index": piece.position,
        "id": new_tool_call_id(),
        "type": "function",
        "function": function,
    }
