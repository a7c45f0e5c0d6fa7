"""Extends vLLM's renderer, for the embedded engine and the server alike.

With it, no system message or tool call is lost, a message cannot forge a turn, and a prompt that is
far too long is refused before it holds up others: vLLM renders all prompts in one thread.
"""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, TypeVar

from cachetools import LRUCache

from asyncsdk.engines import prompt_rules, vllm_api
from asyncsdk.engines.rendering.chat_templates import (
    Template,
    Turns,
    find_default_system_text,
    probe_template,
)
from asyncsdk.engines.rendering.control_tokens import unescape
from asyncsdk.errors import ConfigError, RequestError
from asyncsdk.formats.history import describe_tools
from asyncsdk.formats.model import ModelFormat, thinking_asked
from asyncsdk.formats.samples import Render
from asyncsdk.formats.tokens import Tokens
from asyncsdk.formats.tool_calls import TAG
from asyncsdk.protocol.server import ADDED_SYSTEM, HAS_SCHEMA, KEEP_TOKENS, SHOWN_TOOLS
from asyncsdk.types import Message
from asyncsdk.types.messages import texts_of

T = TypeVar("T")

_ESCAPED = "asyncsdk_escaped"  # Carries the escaped text in vLLM's prompt, from step to step.
_MOST_FINDINGS = 64  # A request may bring its own template, and its own arguments.
_MOST_PARTS_ON_THE_LOOP = 2000
_USUAL_BYTES_PER_TOKEN = 6  # Prose has about four, so a prompt that fits is seldom counted twice.
_PIECE_CHARACTERS = 16_384
_TOKENS_PER_CUT = 32  # Far more than cutting a text adds to its tokens.
_SHORT_CHARACTERS = 2000
_LONG_CHARACTERS = 100_000


def extend_renderer(renderer: Any, reasoning_parser: str | None = None) -> "RenderSteps | None":
    """Replace the two steps that every prompt takes through vLLM's renderer."""
    if renderer.tokenizer is None:  # A server may be started to take only token ids.
        return None
    steps = RenderSteps(renderer, reasoning_parser)
    renderer.render_messages_async = steps.render_messages
    renderer.tokenize_prompt_async = steps.tokenize
    return steps


class RenderSteps:
    def __init__(self, renderer: Any, reasoning_parser: str | None) -> None:
        self._tokenizer = renderer.get_tokenizer()
        self._tokens = Tokens(self._tokenizer)
        self._reasoning_parser = reasoning_parser
        self._markers = vllm_api.thought_markers(reasoning_parser, self._tokenizer)
        self._context_length = renderer.model_config.max_model_len
        self._counting = replace(
            renderer.default_chat_tok_params, max_total_tokens=None, add_special_tokens=False
        )
        self._render = renderer.render_messages_async
        self._render_blocking = renderer.render_messages
        self._tokenize = renderer.tokenize_prompt_async
        self._tokenize_blocking = renderer.tokenize_prompt
        # Other templates are asked for text, so that its size is known before it is tokenized.
        self._renders_tokens = vllm_api.must_render_tokens(self._tokenizer)
        self._findings: LRUCache[str, Any] = LRUCache(_MOST_FINDINGS)
        self._probing = asyncio.Lock()
        self._long_work = asyncio.Lock()

    async def format(self, params: Any) -> ModelFormat:
        """Return the description of the model under the chat template that `params` choose."""
        format = (await self._template(params)).format
        if self._reasoning_parser and format.thought is None:
            raise ConfigError(
                f"Neither the parser {self._reasoning_parser!r} nor the chat template shows the "
                "markers of a thought. Name a `reasoning_parser` that has them, or none."
            )
        return format

    async def render_messages(self, messages: Sequence[Message], params: Any) -> tuple[Any, Any]:
        """Apply the chat template. Returns vLLM's conversation, and its prompt."""
        arguments = {**params.chat_template_kwargs, "tokenize": self._renders_tokens}
        keeps_tokens = bool(arguments.pop(KEEP_TOKENS, False))
        definitions = arguments.pop(SHOWN_TOOLS, None)
        has_schema = bool(arguments.pop(HAS_SCHEMA, False))
        is_system_added = arguments.pop(ADDED_SYSTEM, False)
        template = await self._template(params)
        format, thinking = template.format, thinking_asked(arguments)
        if thinking and format.thought and format.thought.effort:
            arguments["reasoning_effort"] = (
                arguments.get("reasoning_effort") or format.thought.effort
            )
        messages = [_with_lists(message) for message in messages]
        if self._renders_tokens:
            texts = (text for message in messages for text in texts_of(message.get("content")))
            with _as_vllm_error():
                await self._refuse_far_too_long("".join(texts))

        turns = Turns(template, messages, keeps_tokens, definitions is not None, has_schema)
        tools = []
        if turns.has_tools:
            tools = list(turns.escaped_data(definitions))
            arguments["tools"] = tools if tools and format.tools.shows_tools else None
        if tools and not format.tools.shows_tools:
            turns = turns.with_instruction(describe_tools(tools, format.tools))
            is_system_added |= len(turns.messages) > len(messages)
        params = replace(params, chat_template_kwargs=arguments)
        rendered = await self._after_default_system(turns, params) if is_system_added else None
        conversation, prompt = rendered or await self._with_system_folded_if_refused(turns, params)
        if arguments.get("add_generation_prompt"):
            self._prefill(prompt, partial(format.prefill, thinking=thinking, has_tools=bool(tools)))
        control = template.control_tokens
        if (text := prompt.get("prompt")) is not None and not keeps_tokens:
            prompt |= {"prompt": unescape(text), _ESCAPED: (control, text)}
        elif not keeps_tokens and any(control.escape(x) != x for x in messages):
            # With such a part, vLLM tokenizes as it applies the template.
            raise vllm_api.invalid_request(
                'Beside `prompt_embeds`, a control token needs special_tokens="keep".'
            )
        return conversation, prompt

    def _prefill(self, prompt: Any, addition_to: Callable[[str], str]) -> None:
        """Open or close the thought, if the template has not done as `thinking` says."""
        if self._renders_tokens:  # Mistral's markers are single tokens.
            ids = prompt["prompt_token_ids"]
            added = TAG.findall(addition_to(self._tokens.text(ids[-2:])))
            ids += [self._tokens.ids[name] for name in added if name in self._tokens.ids]
        elif "prompt" in prompt:
            prompt["prompt"] += addition_to(prompt["prompt"])

    async def tokenize(self, prompt: Any, params: Any) -> Any:
        """Tokenize a rendered or a raw prompt."""
        markers, escaped_text = prompt.pop(_ESCAPED, (None, ""))
        text = prompt.get("prompt")
        if not isinstance(text, str) or "prompt_token_ids" in prompt:
            return await self._tokenize(prompt, params)
        with _as_vllm_error():
            if params.truncate_prompt_tokens is None and params.max_total_tokens is not None:
                await self._refuse_far_too_long(text)
                # With a limit, vLLM would stop at it, and so not know the prompt's size.
                prompt = await self._tokenize_text(prompt, replace(params, max_total_tokens=None))
            else:
                prompt = await self._tokenize_text(prompt, params)
            if markers and markers.are_forged(escaped_text, prompt["prompt_token_ids"]):
                prompt["prompt_token_ids"] = await asyncio.to_thread(markers.encode, escaped_text)
                prompt.pop("prompt_token_offsets", None)
        return await self._tokenize(prompt, params)  # Given tokens, it only applies the limit.

    async def _tokenize_text(self, prompt: Any, params: Any) -> Any:
        size = len(prompt["prompt"])
        if size <= _SHORT_CHARACTERS:  # This takes about as long as handing it to a thread.
            return self._tokenize_blocking(prompt, params)
        if size <= _LONG_CHARACTERS:
            return await self._tokenize(prompt, params)
        return await self._in_own_thread(lambda: self._tokenize_blocking(prompt, params))

    async def _refuse_far_too_long(self, text: str) -> None:
        """Count a long text's tokens piece by piece, and stop as soon as they cannot fit.

        Other prompts take their turns between the pieces, and the memory used is one piece's.
        """
        if len(text.encode()) <= max(
            _USUAL_BYTES_PER_TOKEN * self._context_length, _LONG_CHARACTERS
        ):
            return
        count = 0
        for start in range(0, len(text), _PIECE_CHARACTERS):
            piece = {"prompt": text[start : start + _PIECE_CHARACTERS]}
            count += len((await self._tokenize(piece, self._counting))["prompt_token_ids"])
            count -= _TOKENS_PER_CUT
            if count > self._context_length:
                estimate = count * len(text) // min(start + _PIECE_CHARACTERS, len(text))
                size = f"{len(text):,} characters, or about {estimate:,} tokens"
                raise prompt_rules.too_long(estimate, self._context_length, size)

    async def _after_default_system(self, turns: Turns, params: Any) -> tuple[Any, Any] | None:
        """Put the first message after the template's default system text, if it has one.

        The rendered text is edited, since a template may alter its own text in a system message.
        """
        added = turns.messages[0].get("content")
        default = await self._default_system_text(params)
        if not default or not isinstance(added, str):
            return None
        conversation, prompt = await self._apply(
            turns._replace(messages=turns.messages[1:]), params
        )
        if default not in prompt.get("prompt", ""):
            return None
        text = prompt["prompt"].replace(default, f"{default}\n\n{added}", 1)
        return conversation, prompt | {"prompt": text}

    async def _with_system_folded_if_refused(self, turns: Turns, params: Any) -> Any:
        try:
            return await self._apply(turns, params)
        except Exception as error:
            if not prompt_rules.refuses_system_role(error):
                raise
        format = replace(turns.template.format, system_support="nowhere")
        return await self._apply(
            turns._replace(template=turns.template._replace(format=format)), params
        )

    async def _apply(self, turns: Turns, params: Any) -> Any:
        contents = [message.get("content") for message in turns.messages]
        parts = sum(len(content) if isinstance(content, list) else 1 for content in contents)
        with _as_vllm_error():
            if parts <= _MOST_PARTS_ON_THE_LOOP:  # vLLM parses them on the loop.
                return await self._render(turns.adapted(), params)
            return await self._in_own_thread(lambda: self._render_blocking(turns.adapted(), params))

    async def _in_own_thread(self, work: Callable[[], Any]) -> Any:
        """Run long work outside vLLM's thread, one at a time, which bounds its memory."""
        async with self._long_work:
            return await asyncio.to_thread(work)

    async def _template(self, params: Any) -> Template:
        arguments = {"chat_template": params.chat_template_kwargs.get("chat_template")}
        source = arguments["chat_template"] or params.chat_template
        probe = partial(probe_template, self._tokenizer, self._tokens, source, self._markers)
        return await self._probed(probe, params, arguments)

    async def _default_system_text(self, params: Any) -> str:
        """It can depend on the template's arguments, such as thinking, and on the date."""
        arguments = {**params.chat_template_kwargs, "tools": None, "continue_final_message": False}
        return await self._probed(find_default_system_text, params, arguments, date.today())

    async def _probed(
        self,
        probe: Callable[[Render], Awaitable[T]],
        params: Any,
        arguments: dict[str, Any],
        day: date | None = None,
    ) -> T:
        """Run a probe once for each template and set of arguments."""

        def render(messages: list[Message], **more: Any) -> str | None:
            merged = {**arguments, "tokenize": self._renders_tokens, **more}
            try:  # vLLM changes the calls in place.
                sent = copy.deepcopy(messages), replace(params, chat_template_kwargs=merged)
                with vllm_api.without_template_warnings():
                    _, prompt = self._render_blocking(*sent)
            except TimeoutError:
                raise  # It says nothing about the template, so nothing must be remembered.
            except Exception:
                return None
            return prompt.get("prompt") or self._tokens.text(prompt.get("prompt_token_ids", ()))

        key = repr((params.chat_template, arguments, day))
        if key not in self._findings:
            async with self._probing:
                if key not in self._findings:
                    self._findings[key] = await probe(render)
        finding: T = self._findings[key]
        return finding


def _with_lists(message: Message) -> Message:
    """The server's validation leaves lists as iterators, which can be read only once."""
    return {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in message.items()
    }


@contextmanager
def _as_vllm_error() -> Iterator[None]:
    """vLLM's server answers 500 to an error that is not its own."""
    try:
        yield
    except RequestError as error:
        raise vllm_api.invalid_request(str(error)) from error
