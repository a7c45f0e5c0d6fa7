"""The remote engine: discovers the server's model and features, and sends requests to it."""

import asyncio
import os
import warnings
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from pydantic import ValidationError

from asyncsdk.engines import prompt_rules, rules
from asyncsdk.engines.base import Engine
from asyncsdk.engines.remote import bodies
from asyncsdk.engines.remote.bodies import Body
from asyncsdk.engines.remote.chunks import ChunkReader, TokenTexts, parsing
from asyncsdk.engines.remote.connection import Connection, checked_key, checked_url
from asyncsdk.engines.remote.failures import new_backoff, pause_or_raise, retrying
from asyncsdk.engines.remote.tokens import ServerTokens, is_all_text
from asyncsdk.engines.shared_starts import SharedStarts
from asyncsdk.errors import ConfigError, EngineError, EngineStartError, RequestError, private
from asyncsdk.formats.model import SystemSupport
from asyncsdk.protocol import hook, server
from asyncsdk.types import (
    Backend,
    Delta,
    Event,
    LoRA,
    Plan,
    Prompt,
    Rendering,
    Request,
    Spec,
    Stats,
)

_PROBE_SECONDS = 30.0


class RemoteEngine(Engine):
    """A client of `asyncsdk serve` or of a stock vLLM server. `model` defaults to the server's."""

    def __init__(self, base_url: str, model: str | None = None, api_key: str | None = None) -> None:
        if model is not None and not (isinstance(model, str) and model):
            raise ConfigError("`model` must be the name of a served model, or None.")
        self._url = checked_url(base_url)
        self._key = checked_key(api_key)
        self._requested_model = model
        self.model = model or self._url
        self._features: server.ServerFeatures | None = None  # A stock server reports none.
        self._adapter_names: dict[str, str] = {}
        self._has_chat_template = True
        self._is_vllm = False
        self._system_support: SystemSupport = "anywhere"

    async def start(self) -> None:
        self._connection = Connection(self._url, self._key)
        self._token_texts = TokenTexts(self._connection)
        self._tokens = ServerTokens(self._connection, self._tokens_of)
        self._starts = SharedStarts(self._tokens_of)
        self._has_chat_template = True
        try:
            await retrying(self._find_model)
            self._features = await retrying(self._find_features)
        except RequestError as error:
            raise EngineStartError(f"{self._url} lists no models. Is it /v1? {error}") from None
        except EngineError as error:
            raise EngineStartError(str(error)) from None
        if self._features and self._features.version != server.VERSION:
            raise EngineStartError(
                f"{self._url} runs another release of asyncsdk, with version "
                f"{self._features.version} of the protocol where this client has {server.VERSION}. "
                "Install the same release at both ends."
            )
        self.default_temperature = self._features.default_temperature if self._features else 1.0
        self.can_think = self._features is None or self._features.thinking
        self._system_support = await self._find_system_support()

    async def aclose(self) -> None:
        if hasattr(self, "_connection"):
            await self._connection.aclose()

    def can_score(self, prompt: Prompt) -> bool:
        return self._features is not None and is_all_text(prompt)

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        if request.options.get("on_overflow") == "trim" and not self.context_length:
            raise ConfigError('on_overflow="trim" needs a server that lists its `max_model_len`.')
        common = await self._common_fields(request)
        if "cache_salt" not in common:  # One in `extra` is vLLM's own, and shares nothing.
            salt = await self._starts.cache_salt(request) if self._features else request.salt
            common["cache_salt"] = salt
        if request.labels:
            prompt = await self._tokenize(request, common)
            for event in await self._tokens.score(request, common, prompt, self.context_length):
                yield event
            return
        if self._features and self._features.tools_notice and request.tools:
            warnings.warn(self._features.tools_notice, stacklevel=1)
            self._features.tools_notice = None
        # Only its output shows whether a stock server's model thinks first.
        unthinking = {"temperature": 0} if request.greedy else {}
        thinking = {"max_tokens": rules.max_tokens_with_thinking(request.options)}
        is_known = self._features or request.options.get("thinking")
        for changes in (
            (thinking,)
            if is_known or common | unthinking == common | thinking
            else (unthinking, thinking)
        ):
            async with aclosing(self._write(request, common | changes)) as events:
                opening = [] if changes is thinking else await _until_it_says_something(events)
                if opening and isinstance(opening[-1], Delta) and opening[-1].reasoning:
                    continue
                for event in opening:
                    yield event
                async for event in events:
                    yield event
                return

    async def _write(self, request: Request, common: Body) -> AsyncGenerator[Event, None]:
        # The server lowers `max_tokens` to fit, but refuses a value above the context length.
        if self.context_length:
            common["max_tokens"] = min(common["max_tokens"], self.context_length)
        backoff = new_backoff()
        has_output, support = False, self._system_support
        while True:
            chat = request.prompt.messages is not None and self._has_chat_template
            route, body = bodies.route_and_fields(request, chat=chat, system_support=support)
            reader = ChunkReader(self._token_texts, request.options.get("logprobs") or 0)
            try:
                async with aclosing(self._connection.events(route, common | body)) as chunks:
                    async for chunk in chunks:
                        if delta := await reader.delta(chunk):
                            has_output = True
                            yield delta
                summary = reader.summary()
                break
            except EngineError as error:
                if has_output:
                    raise
                await pause_or_raise(error, backoff)
            except RequestError as error:
                if has_output or not chat:
                    raise
                support = self._adapt_or_raise(error, support)

        # These two problems can be detected only from the answer.
        if request.options.get("thinking") and not (self._features or reader.parses_reasoning):
            raise bodies.cannot_think()
        is_from_hook = summary.backend or request.options.get("stop")  # A stop string replaces it.
        if request.spec and self._features and not is_from_hook:
            raise EngineError("The server is no longer `asyncsdk serve`: start a new client.")
        yield summary

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        if self._features is None:
            raise bodies.needs_our_server("`prepare`")
        body = server.Preparation(spec=spec, backend=backend).model_dump()
        return await retrying(lambda: self._plan(body))

    async def render(self, request: Request) -> Rendering:
        tokens = await self._tokens_of(request)
        return Rendering(await self._tokens.decode(tokens), len(tokens))

    async def stats(self) -> Stats:
        if self._features is None:  # A stock server has no figures, so only check that it answers.
            await self._connection.get("models")
            return Stats()
        with parsing("answer"):
            return hook.decode_stats(await self._connection.get(server.STATS_ROUTE))

    async def _common_fields(self, request: Request) -> Body:
        common = await bodies.common_fields(request, self._features)
        return common | {"model": self._served_name(request.options.get("lora"))}

    async def _tokens_of(self, request: Request) -> list[int]:
        return await self._tokenize(request, await self._common_fields(request))

    async def _tokenize(self, request: Request, common: Body) -> list[int]:
        support = self._system_support
        while True:
            chat = request.prompt.messages is not None and self._has_chat_template
            _, body = bodies.route_and_fields(request, chat=chat, system_support=support)
            try:
                return await self._tokens.of_prompt(common | body)
            except RequestError as error:
                if not chat:
                    raise
                support = self._adapt_or_raise(error, support)

    def _adapt_or_raise(self, error: RequestError, support: SystemSupport) -> SystemSupport:
        """Learn from a chat template's refusal, and return the support to try next."""
        if prompt_rules.lacks_chat_template(error):
            self._has_chat_template = False
            return support
        if support != "nowhere" and prompt_rules.refuses_system_role(error):
            return "nowhere"
        raise error

    async def _plan(self, body: Body) -> Plan:
        with parsing("answer"):
            answer = await self._connection.post(server.PREPARE_ROUTE, body)
            return hook.Enforcement.decode(answer).plan()

    async def _find_model(self) -> None:
        with parsing("list of models"):
            cards = (await self._connection.get("models"))["data"]
            names = [card["id"] for card in cards]
            self._adapter_names = {
                card.get("root"): card["id"] for card in cards if card.get("parent")
            }
            models = [card for card in cards if not card.get("parent")]
            several = len({card.get("root") or card["id"] for card in models}) > 1
            self.model = self._requested_model or models[0]["id"]
            base = next((card.get("parent") for card in cards if card["id"] == self.model), None)
            contexts = {card["id"]: card.get("max_model_len") for card in cards}
            self.context_length = contexts.get(base or self.model)
            self._is_vllm = any(card.get("owned_by") == "vllm" for card in cards)
        if self.model not in names:
            message = f"The server has no model {self.model!r}. It has {names}."
            raise private(ConfigError(message))
        if several and self._requested_model is None:
            message = f"The server has several models, so pass `model`: one of {names}."
            raise private(ConfigError(message))

    async def _find_features(self) -> server.ServerFeatures | None:
        # A gateway in front of a stock server may forbid the route, or answer with a page.
        with suppress(RequestError, ConfigError, ValidationError):
            answer = await self._connection.get(server.FEATURES_ROUTE)
            return server.ServerFeatures.model_validate(answer)
        return None

    async def _find_system_support(self) -> SystemSupport:
        if self._is_vllm and self._features is None:  # A gateway has no `/tokenize`.
            with suppress(TimeoutError):
                async with asyncio.timeout(_PROBE_SECONDS):
                    return await self._tokens.system_support(self.model)
        return "anywhere"

    def _served_name(self, adapter: LoRA | None) -> str:
        if adapter is None:
            return self.model
        if adapter.revision is not None:
            raise ConfigError(
                "A remote client cannot choose an adapter's `revision`: the server has loaded its "
                "own. Serve that revision under a name, and pass LoRA(name)."
            )
        path = os.fspath(adapter.path)
        return adapter.name or self._adapter_names.get(path, path)


async def _until_it_says_something(events: AsyncGenerator[Event, None]) -> list[Event]:
    """Read up to the first event that is more than a token with no text, such as `<think>`."""
    opening = []
    async for event in events:
        opening.append(event)
        if not isinstance(event, Delta) or event.text or event.reasoning or event.tool_call_pieces:
            break
    return opening
