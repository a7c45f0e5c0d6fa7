"""Turns an error into an HTTP status and a JSON body."""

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
from asyncsdk.errors import is_private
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
    """An exception handler that sends an error as JSON, with the status code for its kind.

    A message that may hold the app's own data or paths is logged to `asyncsdk.web` and not sent.

    Args:
        _request: The HTTP request, which the framework passes. It is not used.
        error: An `AsyncSDKError` or a `TimeoutError`. Any other gets status 500, as does a
            `ConfigError` about the app's own examples, tools, key or model.

    Example:
        handlers = {AsyncSDKError: error_response, TimeoutError: error_response}
        app = FastAPI(exception_handlers=handlers)
    """
    return response_for(error)


def response_for(error: Exception, background: BackgroundTask | None = None) -> Response:
    body = error_body(error)
    status = body["status"]
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status == 503 else None
    return Response(to_json({"error": body}), status, headers, "application/json", background)


def error_body(error: Exception) -> dict[str, Any]:
    status = _status_of(error)
    body: dict[str, Any] = {"type": type(error).__name__, "status": status}
    is_failure = isinstance(error, EngineError) and not isinstance(error, OverloadedError)
    if status == 500 or is_failure or is_private(error):
        # Such a message may name paths and hosts, or quote the app's prompts, examples and tools.
        logger.error("A request failed.", exc_info=error)
        return body | {"message": "The request failed. The server's log has the cause."}
    body["message"] = str(error)
    if isinstance(error, InvalidOutputError):
        keys = ("loc", "msg", "type")
        body["errors"] = [{key: problem.get(key) for key in keys} for problem in error.errors]
    return body


def _status_of(error: Exception) -> int:
    if isinstance(error, ConfigError) and is_private(error):
        return 500
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
