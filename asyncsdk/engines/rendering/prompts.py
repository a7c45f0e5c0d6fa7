"""Turns a request's prompt into the input that vLLM generates from."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asyncsdk.engines import prompt_rules
from asyncsdk.engines.rendering.renderer import extend_renderer
from asyncsdk.engines.vllm_api import chat_params
from asyncsdk.errors import RequestError, private
from asyncsdk.formats.model import ModelFormat
from asyncsdk.types import Rendering, Request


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
        rendered = await self._render(request, template_arguments, self._context_length)
        if (size := len(rendered["prompt_token_ids"])) >= self._context_length:
            raise prompt_rules.too_long(size, self._context_length)
        return rendered

    async def measure(self, request: Request, template_arguments: Mapping[str, Any]) -> Rendering:
        """Like `render`, but the prompt need not fit."""
        tokens = (await self._render(request, template_arguments, None))["prompt_token_ids"]
        text = await asyncio.to_thread(self.renderer.get_tokenizer().decode, tokens)
        return Rendering(str(text), len(tokens))

    async def format(self, template_arguments: Mapping[str, Any]) -> ModelFormat:
        assert self._steps is not None
        return await self._steps.format(chat_params(template_arguments))

    async def encode(self, text: str) -> list[int]:
        """Tokenize a text that continues a prompt."""
        prompt = await self.renderer.tokenize_prompt_async({"prompt": text}, self._chat_tokenizing)
        return list(prompt["prompt_token_ids"])

    async def _render(
        self, request: Request, arguments: Mapping[str, Any], limit: int | None
    ) -> Any:
        try:
            if rendered := await self._render_chat(request, arguments, limit):
                return rendered
            prompt = {"prompt": prompt_rules.plain_text(request)}
            tokenizing = replace(self.renderer.default_cmpl_tok_params, max_total_tokens=limit)
            return (await self.renderer.render_cmpl_async([prompt], tokenizing))[0]
        except RequestError:
            raise
        except Exception as error:
            raise self._translate(error) from error

    async def _render_chat(
        self, request: Request, arguments: Mapping[str, Any], limit: int | None
    ) -> Any:
        """Return `None` if no chat template applies."""
        if request.prompt.messages is None or not self._has_chat_template:
            return None
        opens_turn = not arguments.get("continue_final_message")
        ours = prompt_rules.renderer_arguments(request)
        params = chat_params({"add_generation_prompt": opens_turn, **arguments, **ours})
        tokenizing = replace(self._chat_tokenizing, max_total_tokens=limit)
        try:
            _, prompts = await self.renderer.render_chat_async(
                [request.prompt.messages], params, tokenizing
            )
        except Exception as error:
            if not prompt_rules.lacks_chat_template(error):
                raise
            self._has_chat_template = False
            return None
        return prompts[0]

    def _translate(self, error: Any) -> RequestError:
        if isinstance(cause := error.__cause__, RequestError):  # The extended renderer refused it.
            return RequestError(str(error), prompt_tokens=cause.prompt_tokens, limit=cause.limit)
        if "not a multimodal model" in str(error):
            return private(RequestError(f"The prompt has an image or other media, but {error}."))
        if getattr(error, "parameter", None) == "input_tokens":
            return prompt_rules.too_long(error.value, self._context_length)
        # vLLM checks few of a part's fields, and fails with errors such as `KeyError('url')`.
        reason = repr(error) if isinstance(error, LookupError) or not str(error) else str(error)
        return private(RequestError(f"The prompt cannot be used: {reason}"))
