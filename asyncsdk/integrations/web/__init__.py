"""Starlette and FastAPI: a lifespan, a health route, and responses that abort on disconnect."""

try:
    import sse_starlette  # noqa: F401
except ImportError as error:
    raise ImportError(
        "asyncsdk.integrations.web needs the `web` extra: `pip install '.[web]'` in a checkout."
    ) from error

from asyncsdk.integrations.web.lifecycle import health, lifespan
from asyncsdk.integrations.web.responses import ResultResponse, SSEResponse
from asyncsdk.integrations.web.statuses import error_response

__all__ = ["ResultResponse", "SSEResponse", "error_response", "health", "lifespan"]
