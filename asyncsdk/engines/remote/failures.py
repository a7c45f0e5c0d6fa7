"""Turns a server's error responses into the SDK's errors."""

import re
from collections.abc import Callable
from typing import Any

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

_LONGEST_MESSAGE = 2000
# A stock server names no parameter when it refuses a constraint.
_ABOUT_A_CONSTRAINT = re.compile(r"grammar|json.schema|regex|structured.output", re.IGNORECASE)
_ENGINE_DIED = "EngineCore encountered an issue"
# In our server's words, or in vLLM's. It gives a lower bound, as it stops counting at the limit.
_PROMPT_TOKENS = re.compile(r"(?:has|about|least|contains|bound for) (\d[\d,]*) (?:input )?tokens")
_CONTEXT_LENGTH = re.compile(r"maximum context length is (\d+)")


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
