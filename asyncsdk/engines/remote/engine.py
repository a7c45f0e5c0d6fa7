"""The remote engine: finds out what the server is, and takes requests to it."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from pydantic import ValidationError

from asyncsdk.decoding import wire
from asyncsdk.engines.base import Engine, Request, Summary
from asyncsdk.engines.remote import bodies, protocol
from asyncsdk.engines.remote.backoff import Backoff, retrying
from asyncsdk.engines.remote.bodies import Body
from asyncsdk.engines.remote.connection import Connection, checked_key, checked_url
from asyncsdk.engines.remote.reading import Reader, TokenTexts, understood
from asyncsdk.errors import ConfigError, EngineError, EngineStartError, RequestError
from asyncsdk.options import LoRA
from asyncsdk.prompts import without_system_role
from asyncsdk.result import Delta, Stats
from asyncsdk.schemas.spec import Backend, Plan, Spec

_NO_CHAT_TEMPLATE = "must provide a chat template"


class RemoteEngine(Engine):
    """`asyncsdk serve`, or a stock vLLM server. Without a `model`, it takes the server's own."""

    def __init__(self, base_url: str, model: str | None = None, api_key: str | None = None) -> None:
        if model is not None and not (isinstance(model, str) and model):
            raise ConfigError("`model` must be the name of a served model, or None.")
        self._url = checked_url(base_url)
        self._key = checked_key(api_key)
        self._wanted = model
        self.model = model or self._url
        self._abilities: protocol.Abilities | None = None
        self._adapter_names: dict[str, str] = {}
        self._context: int | None = None
        self._has_chat_template = True

    async def start(self) -> None:
        self._connection = Connection(self._url, self._key)
        self._texts = TokenTexts(self._connection)
        self._has_chat_template = True
        try:
            await retrying(self._find_model)
            self._abilities = await retrying(self._find_abilities)
        except RequestError as error:
            raise EngineStartError(f"{self._url} lists no models. Is it /v1? {error}") from None
        except EngineError as error:
            raise EngineStartError(str(error)) from None
        self.default_temperature = self._abilities.default_temperature if self._abilities else 1.0

    async def aclose(self) -> None:
        if hasattr(self, "_connection"):
            await self._connection.aclose()

    async def generate(self, request: Request) -> AsyncGenerator[Delta | Summary, None]:
        common = await bodies.common_fields(request, self._abilities)
        common["model"] = self._served_name(request.options.get("lora"))
        if self._context:  # The server cuts it to the room that is left, but refuses more than all.
            common["max_tokens"] = min(common["max_tokens"], self._context)
        backoff = Backoff()
        begun = fold = False
        while True:
            chat = request.prompt.messages is not None and self._has_chat_template
            route, body = _addressed(request, chat=chat, fold=fold)
            reader = Reader(self._texts, request.options.get("logprobs") or 0)
            try:
                async with aclosing(self._connection.events(route, common | body)) as chunks:
                    async for chunk in chunks:
                        if delta := await reader.delta(chunk):
                            begun = True
                            yield delta
                summary = reader.summary()
                break
            except EngineError as error:
                if begun:
                    raise
                await backoff.pause_or_raise(error)
            except RequestError as error:
                said = str(error).lower()
                if begun or not chat:
                    raise
                if _NO_CHAT_TEMPLATE in said:
                    self._has_chat_template = False
                elif not fold and ("system" in said or "roles" in said):
                    fold = True
                else:
                    raise

        # These two show only in the answer.
        if request.options.get("thinking") and not (self._abilities or reader.parses_reasoning):
            raise bodies.cannot_think()
        if request.spec and self._abilities and summary.backend is None:
            raise EngineError("The server is no longer `asyncsdk serve`: start a new client.")
        yield summary

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        if self._abilities is None:
            raise bodies.needs_our_server("`prepare`")
        body = protocol.Preparation(spec=spec, backend=backend).model_dump()
        return await retrying(lambda: self._plan(body))

    async def stats(self) -> Stats:
        if self._abilities is None:  # A stock server has no figures to give, only a sign of life.
            await self._connection.get("models")
            return Stats()
        with understood("answer"):
            return wire.decode_stats(await self._connection.get(protocol.STATS_ROUTE))

    async def _plan(self, body: Body) -> Plan:
        with understood("answer"):
            answer = await self._connection.post(protocol.PREPARE_ROUTE, body)
            return wire.Report.decode(answer).plan()

    async def _find_model(self) -> None:
        with understood("list of models"):
            cards = (await self._connection.get("models"))["data"]
            names = [card["id"] for card in cards]
            self._adapter_names = {it.get("root"): it["id"] for it in cards if it.get("parent")}
            own = [card for card in cards if not card.get("parent")]
            several = len({card.get("root") or card["id"] for card in own}) > 1
            self.model = self._wanted or own[0]["id"]
            base = next((it.get("parent") for it in cards if it["id"] == self.model), None)
            contexts = {card["id"]: card.get("max_model_len") for card in cards}
            self._context = contexts.get(base or self.model)
        if self.model not in names:
            raise ConfigError(f"The server has no model {self.model!r}. It has {names}.")
        if several and self._wanted is None:
            raise ConfigError(f"The server has several models, so pass `model`: one of {names}.")

    async def _find_abilities(self) -> protocol.Abilities | None:
        # A gateway in front of a stock server may forbid the route, or answer with a page.
        with suppress(RequestError, ConfigError, ValidationError):
            answer = await self._connection.get(protocol.ABILITIES_ROUTE)
            return protocol.Abilities.model_validate(answer)
        return None

    def _served_name(self, adapter: LoRA | None) -> str:
        if adapter is None:
            return self.model
        path = os.fspath(adapter.path)
        return adapter.name or self._adapter_names.get(path, path)


def _addressed(request: Request, *, chat: bool, fold: bool) -> tuple[str, Body]:
    """The route for this prompt, and the fields that depend on it."""
    prompt, options = request.prompt, request.options
    body = bodies.logprob_fields(options, chat=chat)
    if chat:
        messages = prompt.messages or ()
        body["messages"] = without_system_role(messages) if fold else messages
        return "chat/completions", body
    if prompt.text is None:
        raise RequestError("This model has no chat template, so its prompt must be a string.")
    if options.get("thinking"):
        raise bodies.cannot_think()
    return "completions", body | {"prompt": prompt.text}
