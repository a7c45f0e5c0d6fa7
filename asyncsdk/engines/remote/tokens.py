"""Works with a server in token ids: to render a prompt, and to score labels."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from asyncsdk.engines.prompt_rules import find_system_support
from asyncsdk.engines.remote.bodies import Body
from asyncsdk.engines.remote.chunks import parsing, positions_in, token_id_of
from asyncsdk.engines.remote.connection import Connection
from asyncsdk.engines.remote.failures import retrying
from asyncsdk.engines.scoring import LabelScorer, Reading
from asyncsdk.errors import AsyncSDKError, ConfigError
from asyncsdk.formats.model import SystemSupport
from asyncsdk.types import Delta, Message, Prompt, Request, Summary
from asyncsdk.types.messages import parts_of, text_field

_PROMPT_FIELDS = ("model", "messages", "prompt", "chat_template_kwargs")
_SHARED_FIELDS = ("model", "priority", "cache_salt")


def is_all_text(prompt: Prompt) -> bool:
    parts = (part for message in prompt.messages or () for part in parts_of(message.get("content")))
    return all(isinstance(x, str) or (isinstance(x, Mapping) and text_field(x)) for x in parts)


class ServerTokens:
    def __init__(
        self, connection: Connection, tokenize: Callable[[Request], Awaitable[list[int]]]
    ) -> None:
        self._connection = connection
        self._scorer = LabelScorer(self._of_label, tokenize)

    async def of_prompt(self, body: Body) -> list[int]:
        """Tokenize the prompt of a completion's body, through the chat template if it has one."""
        return await self._tokenize({name: body[name] for name in _PROMPT_FIELDS if name in body})

    async def system_support(self, model: str) -> SystemSupport:
        """Ask vLLM's `/tokenize` which system messages are skipped. With no answer, assume none."""

        async def tokens(messages: list[Message]) -> object:
            body = {"model": model, "messages": messages}
            try:
                answer = await self._connection.post("../tokenize", body)
            except AsyncSDKError:
                return None
            return answer.get("tokens") if isinstance(answer, dict) else None

        return await find_system_support(tokens)

    async def decode(self, tokens: list[int]) -> str:
        with parsing("answer"):
            return str((await self._post("../detokenize", {"tokens": tokens}))["prompt"])

    async def score(
        self, request: Request, common: Body, prompt: list[int], context_length: int | None
    ) -> tuple[Delta, Summary]:
        if not is_all_text(request.prompt):
            raise ConfigError("On a server, labels can be scored for text prompts only.")
        shared = {name: common[name] for name in _SHARED_FIELDS if name in common}
        read = partial(self._read, shared | {"logprobs": 0, "return_tokens_as_token_ids": True})
        return await self._scorer.answer(request, prompt, context_length, read)

    async def _read(self, shared: Body, tokens: list[int], sampling: Body) -> Reading:
        answer = await self._post("completions", shared | sampling | {"prompt": tokens})
        with parsing("answer"):
            steps: list[tuple[int, Mapping[int, float]]] = [
                (token_id_of(token), {token_id_of(name): value for name, value in named.items()})
                for token, _, named in positions_in(answer["choices"][0]["logprobs"])
            ]
            details = answer["usage"].get("prompt_tokens_details") or {}
            return Reading(steps, details.get("cached_tokens") or 0)

    async def _of_label(self, label: str) -> list[int]:
        return await self._tokenize({"prompt": label, "add_special_tokens": False})

    async def _tokenize(self, body: Body) -> list[int]:
        with parsing("answer"):
            return list((await self._post("../tokenize", body))["tokens"])

    async def _post(self, route: str, body: Body) -> Any:
        return await retrying(partial(self._connection.post, route, body))
