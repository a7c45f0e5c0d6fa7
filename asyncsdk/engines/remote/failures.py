"""Turns a server's error responses into the SDK's errors, and repeats the calls that may pass."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from asyncsdk.engines.prompt_rules import TOO_LONG
from asyncsdk.errors import (
    AsyncSDKError,
    ConfigError,
    EngineDeadError,
    EngineError,
    OverloadedError,
    RequestError,
    SchemaError,
    private,
)
from asyncsdk.protocol.hook import Enforcement
from asyncsdk.support.retry import Backoff

_LONGEST_MESSAGE = 2000
# A stock server names no parameter when it refuses a constraint.
_ABOUT_A_CONSTRAINT = re.compile(r"grammar|json.schema|regex|structured.output", re.IGNORECASE)
_ENGINE_DIED = "EngineCore encountered an issue"
# In our server's words, or in vLLM's. It gives a lower bound, as it stops counting at the limit.
_PROMPT_TOKENS = re.compile(r"(?:has|about|least|contains|bound for) (\d[\d,]*) (?:input )?tokens")
_CONTEXT_LENGTH = re.compile(r"maximum context length is (\d+)")

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.1
_LONGEST_RETRY_AFTER_SECONDS = 30.0
# The pauses add up to at most 1.5 s for a server that is gone, and 13 s for a busy one.
_MOST_RETRIES = {EngineDeadError: 4, OverloadedError: 7}


def error_from_response(status: int, body: Any, redact: Callable[[str], str]) -> AsyncSDKError:
    """Choose the error for a failed response or an error event. `body` is parsed JSON, or text."""
    details = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(details, dict):
        details = {"message": details}
    if status == 200:  # An error event in a stream carries its own status.
        status = code if isinstance(code := details.get("code"), int) else 500
    message = str(details.get("message") or details.get("detail") or "no reason given")
    message = redact(message)[:_LONGEST_MESSAGE]

    if error := Enforcement.from_stop_reason(details.get("param")).failure():
        return error
    if status in (401, 403):
        message = f"The server refuses access (HTTP {status}). Check `api_key`."
        return private(ConfigError(message))
    if status in (429, 503):
        return private(OverloadedError(f"The server has no room (HTTP {status}): {message}"))
    if status in (502, 504) or _ENGINE_DIED in message:
        return EngineDeadError(f"The server's engine is down (HTTP {status}): {message}")
    if not 400 <= status < 500:
        return EngineError(f"The server failed (HTTP {status}): {message}")
    if "maximum context length" in message:
        return RequestError(
            TOO_LONG + message.removeprefix(TOO_LONG),
            prompt_tokens=_number(_PROMPT_TOKENS, message),
            limit=_number(_CONTEXT_LENGTH, message),
        )
    # A validation error quotes the prompt, which may itself contain a word such as "grammar".
    if status == 400 and _ABOUT_A_CONSTRAINT.search(message) and "validation error" not in message:
        return private(SchemaError(f"The server refuses the constraint: {message}"))
    return private(RequestError(f"The server refuses the request (HTTP {status}): {message}"))


def _number(pattern: re.Pattern[str], message: str) -> int | None:
    found = pattern.search(message)
    return int(found[1].replace(",", "")) if found else None


class RetryAfter(Exception):
    """A `Retry-After` header. It is attached to the response's error as its `__cause__`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The server asks for a pause of {seconds:g} s.")
        self.seconds = seconds


def new_backoff() -> Backoff:
    return Backoff(FIRST_PAUSE_SECONDS, jitter=True)


async def pause_or_raise(error: EngineError, backoff: Backoff) -> None:
    """Wait until the next attempt is due, or raise `error` if there should be none."""
    retry_after = error.__cause__.seconds if isinstance(error.__cause__, RetryAfter) else 0.0
    exhausted = backoff.pauses >= _MOST_RETRIES.get(type(error), 0)
    if exhausted or retry_after > _LONGEST_RETRY_AFTER_SECONDS:
        raise error
    await asyncio.sleep(retry_after + backoff.next_pause())


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt`, again if the server is busy or cannot be reached."""
    backoff = new_backoff()
    while True:
        try:
            return await attempt()
        except EngineError as error:
            await pause_or_raise(error, backoff)
