"""What an error looks like over HTTP."""

import logging
from typing import Any

from starlette.background import BackgroundTask
from starlette.responses import Response

from asyncsdk import (
    ClosedError,
    ConfigError,
    EngineDeadError,
    EngineError,
    EngineStartError,
    InvalidOutputError,
    OutputError,
    OverloadedError,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from asyncsdk.integrations.web.bodies import to_json

logger = logging.getLogger("asyncsdk.web")

RETRY_AFTER_SECONDS = 1

_STATUSES: dict[type, int] = {
    ConfigError: 400,
    SchemaError: 400,
    RequestError: 400,
    TruncatedOutputError: 422,
    OutputError: 502,
    EngineError: 502,
    ClosedError: 503,
    EngineDeadError: 503,
    EngineStartError: 503,
    OverloadedError: 503,
    TimeoutError: 504,
}


async def error_response(_request: object, error: Exception) -> Response:
    """An exception handler for `AsyncSDKError` and `TimeoutError`."""
    return response_for(error)


def response_for(error: Exception, background: BackgroundTask | None = None) -> Response:
    described = describe(error)
    status = described["status"]
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status == 503 else None
    return Response(to_json({"error": described}), status, headers, "application/json", background)


def describe(error: Exception) -> dict[str, Any]:
    status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
    described: dict[str, Any] = {"type": type(error).__name__, "status": status}
    if status == 500 or (isinstance(error, EngineError) and not isinstance(error, OverloadedError)):
        # Such a message may name paths and hosts, which are not for the visitor.
        logger.error("A request failed.", exc_info=error)
        return described | {"message": "The request failed. The server's log has the cause."}
    described["message"] = str(error)
    if isinstance(error, InvalidOutputError):
        keys = ("loc", "msg", "type")
        described["errors"] = [{key: it.get(key) for key in keys} for it in error.errors]
    return described
