"""Tools for testing an application with no model.

`ScriptedEngine` plays back replies in place of vLLM, and records each `Request`. `writable` says
whether a real model would be allowed to write a given text.
"""

import asyncio
import inspect
import json
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from asyncsdk.calls.options import check_options
from asyncsdk.engines.base import Engine
from asyncsdk.engines.prompt_rules import too_long
from asyncsdk.errors import ConfigError, EngineDeadError, EngineError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.values import as_written
from asyncsdk.support.checks import positive_int
from asyncsdk.types import (
    DEFAULT_MAX_TOKENS,
    Backend,
    BackendName,
    Delta,
    Event,
    Plan,
    Rendering,
    Request,
    Spec,
    Stats,
    Summary,
    ToolCall,
    ToolCallPiece,
    Usage,
)
from asyncsdk.types.messages import texts_of

__all__ = ["Request", "ScriptedEngine", "writable"]

_Segment = str | Delta | Exception | threading.Event

_POLL_SECONDS = 0.002
_TOKENS_PER_TURN = 32  # With no delay, yield to other requests and aborts this often.


class ScriptedEngine(Engine):
    """An engine that plays back replies, so that a test takes milliseconds and needs no vLLM.

    Everything above the engine is real: options, streaming, validation, retries and errors.

    Args:
        *replies: One for each request, in order. A string is written as it is. An exception, or
            its class, is raised. A `Delta` is sent as one token. A `threading.Event` pauses the
            reply until it is set. A `ToolCall`, or a list of them, calls tools under new ids. A
            tuple plays its parts one after another. Any other value is written as JSON. After an
            `EngineDeadError`, the engine stays dead until the client is started again.
        respond: Returns the reply to a `Request` once `replies` are used up. Without it, such a
            request raises `EngineError`.
        token_size: How many characters count as one token.
        delay: The seconds that each token takes.
        context_length: The most tokens of a prompt and its reply together. Only the messages'
            text is counted. By default, there is no limit.

    Raises:
        ConfigError: A size is less than 1, or `respond` is an async function.

    Example:
        engine = ScriptedEngine(Invoice(vendor="Acme", total=12.5))
        async with Client(engine) as client:
            result = await client.generate("Read it.", schema=Invoice, max_tokens=50)
        assert result.value.total == 12.5
        assert engine.requests[0].options["max_tokens"] == 50
    """

    model = "scripted"

    def __init__(
        self,
        *replies: object,
        respond: Callable[[Request], object] | None = None,
        token_size: int = 4,
        delay: float = 0.0,
        context_length: int | None = None,
    ) -> None:
        if not isinstance(token_size, int) or token_size < 1:
            raise ConfigError(f"`token_size` must be at least 1 (got {token_size!r}).")
        if inspect.iscoroutinefunction(respond):
            raise ConfigError("`respond` cannot be async. To wait, reply with a `threading.Event`.")
        if context_length is not None:
            self.context_length = positive_int("context_length", context_length)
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
        """Do nothing: this engine holds no resources."""

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        self._check_alive()
        self.requests.append(request)
        max_tokens = request.options.get("max_tokens") or DEFAULT_MAX_TOKENS
        if self.context_length is not None:
            if (size := self._count_prompt(request)) >= self.context_length:
                raise too_long(size, self.context_length)
            max_tokens = min(max_tokens, self.context_length - size)
        reply = self._next_reply(request)
        written, cut_off = 0, False
        for token in self._tokens(reply, request.options.get("stop") or ()):
            if isinstance(token, threading.Event):
                while not token.is_set():  # noqa: ASYNC110  # It is set from another thread.
                    await asyncio.sleep(_POLL_SECONDS)
                continue
            if cut_off := written == max_tokens:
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
            backend=request.spec and _backend_name(request.options.get("backend")),
        )

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        from asyncsdk.schemas.programs import program_for

        return Plan(_backend_name(backend), program_for(spec, _backend_name(backend)).unenforced)

    async def render(self, request: Request) -> Rendering:
        """With no chat template, each message stands under its role in brackets."""
        turns = [
            "\n".join([f"[{message['role']}]", *texts_of(message.get("content"))])
            for message in request.prompt.messages or ()
        ]
        if request.tools and request.tools.definitions:
            listed = (json.dumps(each, ensure_ascii=False) for each in request.tools.definitions)
            turns.insert(0, "\n".join(["[tools]", *listed]))
        text = "\n\n".join(turns) or request.prompt.text or ""
        return Rendering(text, self._count_prompt(request))

    async def stats(self) -> Stats:
        self._check_alive()
        return Stats()

    def _next_reply(self, request: Request) -> object:
        if self._replies:
            return self._replies.popleft()
        if self._respond is None:
            raise EngineError(f"The script has no reply left for request {len(self.requests)}.")
        return self._respond(request)

    def _tokens(self, reply: object, stop: str | Sequence[str]) -> Iterator[_Segment]:
        """Split a reply into tokens, up to the first stop string."""
        is_calls = isinstance(reply, list) and reply and isinstance(reply[0], ToolCall)
        given: Any = reply if type(reply) is tuple or is_calls else (reply,)
        parts = [_as_segment(part, position) for position, part in enumerate(given)]
        whole = "".join(part for part in parts if isinstance(part, str))
        stops = [stop] if isinstance(stop, str) else stop
        room = min((whole.index(text) for text in stops if text in whole), default=len(whole))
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
        messages = request.prompt.messages or ()
        contents = [text for message in messages for text in texts_of(message.get("content"))]
        return -(-len("".join(contents) or request.prompt.text or "") // self._token_size)

    def _check_alive(self) -> None:
        if self._dead:
            raise EngineDeadError("The scripted engine has died.")


def writable(schema: object, text: str, backend: Backend = "auto") -> bool:
    """Say whether the token masks let a model write exactly this text and then stop.

    Use it to check that the values you expect are within the model's reach. It runs the engine's
    own masks, and needs no model and no download. It blocks while the schema compiles.

    Writable is not the same as valid. The masks allow one JSON layout: keys in their declared
    order, on one line, with one space after each `,` and `:`. They also cut off very long runs of
    decimals and whitespace. And they allow a text that breaks only an unenforced rule, such as a
    Pydantic validator.

    The answer is for a tokenizer that has a token for each character of the text. A token that
    holds several digits or spaces can take a run slightly past its limit.

    Args:
        schema: Anything that `Client.generate` takes as `schema`.
        text: The whole output. For a JSON schema, `json.dumps(value, ensure_ascii=False)` has the
            right layout.
        backend: The backend whose masks to use.

    Raises:
        ConfigError: An argument is bad, or the backend is not installed.
        SchemaError: The schema is invalid, or the backend refuses it.
        EngineError: The backend failed while computing a mask.

    Example:
        assert writable(Invoice, '{"vendor": "Acme", "total": 12.5}')
        assert not writable(Invoice, '{"total": 12.5, "vendor": "Acme"}')
    """
    if schema is None:
        raise ConfigError("writable() needs a schema. Without one, a model can write any text.")
    if not isinstance(text, str):
        raise ConfigError(f"`text` must be the output as a string (got {text!r:.60}).")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ConfigError(f"`text` is not valid Unicode: {error}") from None
    if check_options({"backend": backend})["backend"] is None:
        raise ConfigError('`backend` must be a backend\'s name, or "auto".')
    try:
        from asyncsdk.decoding.offline import masks_allow
        from asyncsdk.decoding.router import import_compiler

        import_compiler(_backend_name(backend))
    except ImportError as error:
        message = (
            f"writable() needs the backends: install asyncsdk[cpu] or asyncsdk[gpu] ({error})."
        )
        raise ConfigError(message) from error
    return masks_allow(constraint_for(schema).spec, backend, text)


def _as_segment(value: Any, position: int) -> _Segment:
    if isinstance(value, ToolCall):
        arguments = json.dumps(as_written(value.arguments), ensure_ascii=False)
        return Delta(tool_call_pieces=(ToolCallPiece(position, value.name, arguments),))
    if isinstance(value, type) and issubclass(value, Exception):
        return value("The script raised this.")
    if isinstance(value, _Segment):
        return value
    return json.dumps(as_written(value), ensure_ascii=False)


def _backend_name(backend: Backend | None) -> BackendName:
    return "llguidance" if backend is None or backend == "auto" else backend
