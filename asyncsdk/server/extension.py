"""Everything that we add to vLLM's web application."""

import json
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asyncsdk.decoding import wire
from asyncsdk.engines.remote import protocol
from asyncsdk.errors import RequestError
from asyncsdk.server.fields import restated
from asyncsdk.server.guided import GuidedGenerate

_GENERATING_ROUTES = (
    "/v1/chat/completions",
    "/v1/chat/completions/batch",
    "/v1/completions",
    "/v1/responses",
)

router = APIRouter(prefix="/v1", tags=["asyncsdk"])


class Extension:
    """Given to vLLM as a middleware, which is its way into each API process.

    There it would run before the API key is checked, so it only installs the rest further in.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._installed = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._installed:
            _install(scope["app"])
            self._installed = True
        await self._app(scope, receive, send)


def _install(app: FastAPI) -> None:
    args, engine = app.state.args, app.state.engine_client
    engine.generate = GuidedGenerate(engine, args.guided_decoding_backend)
    app.include_router(router)
    app.router.middleware_stack = Restating(app.router.middleware_stack, args.default_schema)


class Restating:
    """Rewrites the body of a request to generate, just before vLLM parses it."""

    def __init__(self, app: ASGIApp, default_schema: str | None) -> None:
        self._app = app
        self._default_schema = default_schema

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not scope["path"].endswith(_GENERATING_ROUTES):
            return await self._app(scope, receive, send)
        try:
            unread = [self._rewritten(await Request(scope, receive).body())]
        except ClientDisconnect:
            return None
        except RequestError as error:
            details = {"message": str(error), "type": "BadRequestError", "param": None, "code": 400}
            return await JSONResponse({"error": details}, 400)(scope, receive, send)

        async def replay() -> Message:
            # What follows the body is the client's hanging up, on which vLLM aborts.
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        return await self._app(scope, replay, send)

    def _rewritten(self, content: bytes) -> bytes:
        try:
            given = json.loads(content)
        except (ValueError, RecursionError):
            return content  # vLLM will say what is wrong with it.
        body = restated(given, self._default_schema) if isinstance(given, dict) else given
        return content if body == given else json.dumps(body).encode()


@router.get(f"/{protocol.ABILITIES_ROUTE}")
async def abilities(request: Request) -> protocol.Abilities:
    config = request.app.state.vllm_config
    return protocol.Abilities(
        priority=config.scheduler_config.policy == "priority",
        thinking=bool(config.structured_outputs_config.reasoning_parser),
        speculates=config.speculative_config is not None,
        default_temperature=config.model_config.get_diff_sampling_param().get("temperature", 1.0),
    )


@router.get(f"/{protocol.STATS_ROUTE}")
async def stats(request: Request) -> str:
    return await _ask_hook(request.app.state.engine_client, "stats")


@router.post(f"/{protocol.PREPARE_ROUTE}")
async def prepare(wanted: protocol.Preparation, request: Request) -> str:
    state = request.app.state
    guidance = wire.Guidance(wanted.spec, wanted.backend or state.args.guided_decoding_backend)
    return await _ask_hook(state.engine_client, "prepare", guidance.encode())


async def _ask_hook(engine: Any, *question: str) -> str:
    await engine.check_health()
    return str(await engine.engine_core.call_utility_async(wire.UTILITY, *question))
