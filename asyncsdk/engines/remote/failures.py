"""Turns what a server says when it fails into the SDK's errors."""

import re
from collections.abc import Callable
from typing import Any

from asyncsdk.decoding.wire import Report
from asyncsdk.errors import (
    AsyncSDKError,
    ConfigError,
    EngineDeadError,
    EngineError,
    OverloadedError,
    RequestError,
    SchemaError,
)

_LONGEST_MESSAGE = 2000
# A stock server names no parameter when it refuses a constraint.
_ABOUT_A_CONSTRAINT = re.compile(r"grammar|json.schema|regex|structured.output", re.IGNORECASE)
_ENGINE_DIED = "EngineCore encountered an issue"


def failure(status: int, body: Any, redact: Callable[[str], str]) -> AsyncSDKError:
    """`body` is that of an error response or an error event: JSON where it could be parsed."""
    details = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(details, dict):
        details = {"message": details}
    if status == 200:  # An event, which has a status of its own.
        status = code if isinstance(code := details.get("code"), int) else 500
    said = str(details.get("message") or details.get("detail") or "no reason given")
    said = redact(said)[:_LONGEST_MESSAGE]

    if (error := Report.from_stop_reason(details.get("param")).error) is not None:
        return SchemaError(error["message"], **error["details"])
    if status in (401, 403):
        return ConfigError(f"The server refuses access (HTTP {status}). Check `api_key`.")
    if status in (429, 503):
        return OverloadedError(f"The server has no room (HTTP {status}): {said}")
    if status in (502, 504) or _ENGINE_DIED in said:
        return EngineDeadError(f"The server's engine is down (HTTP {status}): {said}")
    if not 400 <= status < 500:
        return EngineError(f"The server failed (HTTP {status}): {said}")
    if "maximum context length" in said:
        return RequestError(f"The prompt is too long: {said}")
    # A complaint about the body's shape quotes the prompt, which may use any word.
    if status == 400 and _ABOUT_A_CONSTRAINT.search(said) and "validation error" not in said:
        return SchemaError(f"The server refuses the constraint: {said}")
    return RequestError(f"The server refuses the request (HTTP {status}): {said}")
