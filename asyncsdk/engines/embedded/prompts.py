"""Turns a request's prompt into the input that vLLM generates from."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asyncsdk.engines import prompt_rules
from asyncsdk.engines.embedded.renderer import extend_renderer
from asyncsdk.engines.embedded.vllm_api import chat_params
from asyncsdk.errors import RequestError, private
from asyncsdk.formats.model import ModelFormat
from asyncsdk.types import Request


class Prompts:
    """Renders prompts with vLLM's renderer, which it extends."""

    def __init__(self, renderer: Any, reasoning_parser: str | None = None) -> None:
        self._steps = extend_renderer(renderer, reasoning_parser)
        self.renderer = renderer
        self._context_length: int = renderer.model_config.max_model_len
        # A template writes its own special tokens, but a model for images would add them again.
        self._chat_tokenizing = replace(renderer.default_chat_tok_params, add_special_tokens=False)
        self._has_chat_template = True  # Until vLLM fails to find one.

    async def render(self, request: Request, template_arguments: Mapping[str, Any]) -> Any:
        """Apply the chat template, if there is one, and tokenize. An answer must still fit."""
        try:
            rendered = await self._render(request, template_arguments)
        except RequestError:
            raise
        except Exception as error:
            raise self._translate(error) from error
        if (size := len(rendered["prompt_token_ids"])) >= self._context_length:
            raise prompt_rules.too_long(size, "tokens", self._context_length)
        return rendered

    async def format(self, template_arguments: Mapping[str, Any]) -> ModelFormat:
        assert self._steps is not None
        return await self._steps.format(chat_params(template_arguments))

    async def text_of(self, rendered: Any) -> str:
        decode = self.renderer.get_tokenizer().decode
        return str(await asyncio.to_thread(decode, rendered["prompt_token_ids"]))

    async def encode(self, text: str) -> list[int]:
        """Tokenize a text that continues a prompt."""
        prompt = await self.renderer.tokenize_prompt_async({"prompt": text}, self._chat_tokenizing)
        return list(prompt["prompt_token_ids"])

    async def _render(self, request: Request, template_arguments: Mapping[str, Any]) -> Any:
        if request.prompt.messages is not None and self._has_chat_template:
            try:
                return await self._render_chat(request, template_arguments)
            except Exception as error:
                if not prompt_rules.lacks_chat_template(error):
                    raise
                self._has_chat_template = False
        text = prompt_rules.plain_text(request)
        return (await self.renderer.render_cmpl_async([{"prompt": text}]))[0]

    async def _render_chat(self, request: Request, template_arguments: Mapping[str, Any]) -> Any:
        opens_turn = not template_arguments.get("continue_final_message")
        ours = prompt_rules.renderer_arguments(request)
        params = chat_params({"add_generation_prompt": opens_turn, **template_arguments, **ours})
        _, prompts = await self.renderer.render_chat_async(
            [request.prompt.messages], params, self._chat_tokenizing
        )
        return prompts[0]

    def _translate(self, error: Any) -> RequestError:
        if isinstance(error.__cause__, RequestError):  # The extended renderer refused it.
            return RequestError(str(error))
        if "not a multimodal model" in str(error):
            return private(RequestError(f"The prompt has an image or other media, but {error}."))
        if getattr(error, "parameter", None) == "input_tokens":
            return prompt_rules.too_long(error.value, "tokens", self._context_length)
        # vLLM checks few of a part's fields, and fails with errors such as `KeyError('url')`.
        reason = repr(error) if isinstance(error, LookupError) or not str(error) else str(error)
        return private(RequestError(f"The prompt cannot be used: {reason}"))
