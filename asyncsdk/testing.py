"""A scripted engine, for testing an application in milliseconds with no vLLM.

    engine = ScriptedEngine(Invoice(vendor="Acme", total=12.5))
    async with Client(engine) as client:
        ...
    assert engine.requests[0].options["temperature"] == 0

Everything above the engine is real: options, streaming, validation, retries and errors.
"""

import asyncio
import inspect
import json
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from asyncsdk.engines.base import Engine, Request, Summary
from asyncsdk.errors import ConfigError, EngineDeadError, EngineError
from asyncsdk.options import DEFAULT_MAX_TOKENS
from asyncsdk.result import Delta, Stats, Usage
from asyncsdk.schemas.spec import Backend, BackendName, Plan, Spec

__all__ = ["Request", "ScriptedEngine"]

_Part = str | Delta | Exception | threading.Event

_POLL_SECONDS = 0.002
_TOKENS_PER_TURN = 32  # With no delay, other requests and aborts get their turn this often.


class ScriptedEngine(Engine):
    """Gives its `replies` in order, and after those whatever `respond(request)` returns.

    A reply is a string, written as it is; an exception, which is raised; a `Delta`, sent as one
    token; a `threading.Event`, which holds the reply until it is set; a tuple of these, played one
    after another; or any other value, written as JSON. Each `token_size` characters count as a
    token and take `delay` seconds. After an `EngineDeadError` the engine stays dead until the
    client is started again.
    """

    model = "scripted"

    def __init__(
        self,
        *replies: object,
        respond: Callable[[Request], object] | None = None,
        token_size: int = 4,
        delay: float = 0.0,
    ) -> None:
        if not isinstance(token_size, int) or token_size < 1:
            raise ConfigError(f"`token_size` must be at least 1 (got {token_size!r}).")
        if inspect.iscoroutinefunction(respond):
            raise ConfigError("`respond` cannot be async. To wait, reply with a `threading.Event`.")
        self.requests: list[Request] = []
        """Every request so far, in order of arrival."""
        self._replies = deque(replies)
        self._respond = respond
        self._token_size = token_size
        self._delay = delay
        self._dead = False

    @property
    def dead(self) -> bool:
        return self._dead

    async def start(self) -> None:
        self._dead = False

    async def aclose(self) -> None:
        """There is nothing to give back."""

    async def generate(self, request: Request) -> AsyncGenerator[Delta | Summary, None]:
        self._check_alive()
        self.requests.append(request)
        reply = self._next_reply(request)
        budget = request.options.get("max_tokens") or DEFAULT_MAX_TOKENS
        written, cut_off = 0, False
        for token in self._tokens(reply, request.options.get("stop") or ()):
            if isinstance(token, threading.Event):
                while not token.is_set():  # noqa: ASYNC110  # It is set from another thread.
                    await asyncio.sleep(_POLL_SECONDS)
                continue
            if cut_off := written == budget:
                break
            if self._delay or written % _TOKENS_PER_TURN == 0:
                await asyncio.sleep(self._delay)
            self._check_alive()
            if isinstance(token, Exception):
                self._dead = isinstance(token, EngineDeadError)
                raise token
            if isinstance(token, Delta):
                yield replace(token, token_ids=token.token_ids or (written,))
            else:
                yield Delta(text=token, token_ids=(written,))
            written += 1
        yield Summary(
            finish_reason="length" if cut_off else "stop",
            usage=Usage(self._count_prompt(request), written),
            backend=request.spec and _chosen(request.options.get("backend")),
        )

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        from asyncsdk.schemas.programs import program_for

        return Plan(_chosen(backend), program_for(spec, _chosen(backend)).unenforced)

    async def stats(self) -> Stats:
        self._check_alive()
        return Stats()

    def _next_reply(self, request: Request) -> object:
        if self._replies:
            return self._replies.popleft()
        if self._respond is None:
            raise EngineError(f"The script has no reply left for request {len(self.requests)}.")
        return self._respond(request)

    def _tokens(self, reply: object, stop: str | Sequence[str]) -> Iterator[_Part]:
        parts = [_as_part(it) for it in (reply if type(reply) is tuple else (reply,))]
        whole = "".join(part for part in parts if isinstance(part, str))
        stops = [stop] if isinstance(stop, str) else stop
        room = min((whole.index(it) for it in stops if it in whole), default=len(whole))
        for part in parts:
            if not isinstance(part, str):
                yield part
                continue
            text, room = part[:room], room - len(part)
            for start in range(0, len(text), self._token_size):
                yield text[start : start + self._token_size]
            if room < 0:
                return

    def _count_prompt(self, request: Request) -> int:
        contents = [str(message.get("content")) for message in request.prompt.messages or ()]
        return -(-len("".join(contents) or request.prompt.text or "") // self._token_size)

    def _check_alive(self) -> None:
        if self._dead:
            raise EngineDeadError("The scripted engine has died.")


def _as_part(value: Any) -> _Part:
    if isinstance(value, type) and issubclass(value, Exception):
        return value("The script raised this.")
    if isinstance(value, _Part):
        return value
    return json.dumps(to_jsonable_python(value, by_alias=True), ensure_ascii=False)


def _chosen(backend: Backend | None) -> BackendName:
    return "llguidance" if backend is None or backend == "auto" else backend
