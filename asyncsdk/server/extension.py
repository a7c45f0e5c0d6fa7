"""Adds our routes and request handling to vLLM's web application."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm import envs
from vllm.entrypoints.serve.utils.api_utils import with_cancellation
from vllm.renderers import ChatParams
from vllm.renderers.chat_utils import load_chat_template

from asyncsdk.engines.rendering.renderer import extend_renderer
from asyncsdk.errors import RequestError
from asyncsdk.protocol import hook, server
from asyncsdk.server.access import KeyGuard
from asyncsdk.server.fields import (
    check_message_counts,
    constraints_in,
    has_structural_tag,
    read_hook_fields,
    rewrite_body,
    take_tools,
)
from asyncsdk.server.guided import GuidedGenerate
from asyncsdk.server.turns import Chat, current_chat, read_turns
from asyncsdk.support import vllm_versions

_GENERATING_ROUTES = (
    "/v1/chat/completions",
    "/v1/chat/completions/batch",
    "/v1/completions",
    "/v1/responses",
    "/invocations",
)

router = APIRouter(prefix="/v1", tags=["asyncsdk"])


class Extension:
    """A middleware that installs our additions when it is first called.

    vLLM loads middleware in each of its API processes, but runs it before the API key is checked.
    So this one handles no request itself, and installs the rest behind that check.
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
    steps = app.state.render_steps = extend_renderer(engine.renderer, args.reasoning_parser)
    if steps is not None and app.state.openai_serving_chat is not None:
        read_turns(app.state, steps)
    app.include_router(router)
    app.router.middleware_stack = BodyRewriter(app.router.middleware_stack, app.state)
    if keys := [key for key in args.api_key or [envs.VLLM_API_KEY] if key]:  # As vLLM finds them.
        app.router.middleware_stack = KeyGuard(app.router.middleware_stack, keys)


class BodyRewriter:
    """Rewrites the body of each generation request, just before vLLM parses it."""

    def __init__(self, app: ASGIApp, state: Any) -> None:
        self._app = app
        self._state = state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not scope["path"].endswith(_GENERATING_ROUTES):
            return await self._app(scope, receive, send)
        try:
            content, chat = self._rewritten(await Request(scope, receive).body(), scope)
        except ClientDisconnect:
            return None
        except RequestError as error:
            details = {"message": str(error), "type": "BadRequestError", "param": None, "code": 400}
            return await JSONResponse({"error": details}, 400)(scope, receive, send)

        unread = [content]

        async def replay() -> Message:
            # After the body, pass on the client's disconnect, which makes vLLM abort.
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        outside = current_chat.set(chat)
        try:
            return await self._app(scope, replay, send)
        finally:
            current_chat.reset(outside)

    def _rewritten(self, content: bytes, scope: Scope) -> tuple[bytes, Chat | None]:
        try:
            given = json.loads(content)
        except (ValueError, RecursionError):
            return content, None  # vLLM will report the malformed body.
        # `/invocations` also takes SageMaker's session requests, which allow no further field.
        if not isinstance(given, dict) or given.keys() == {"requestType"}:
            return content, None
        check_message_counts(given, self._state.engine_client.model_config.max_model_len)
        body = rewrite_body(given, self._state.args.default_schema)
        chat = self._chat_for(body, scope["path"])
        return content if body == given else json.dumps(body).encode(), chat

    def _chat_for(self, body: dict[str, Any], path: str) -> Chat | None:
        """A server that has a tool parser keeps it for all but the SDK's own requests."""
        is_chat = "messages" in body or path.endswith("/responses")
        if not is_chat or self._state.render_steps is None or body.get("use_beam_search"):
            return None
        tools = None
        if body.get("tools") is not None and not path.endswith("/batch"):
            fields = read_hook_fields(body.get("vllm_xargs"))
            is_harmony = self._state.engine_client.model_config.hf_config.model_type == "gpt_oss"
            if self._state.args.tool_call_parser and not (fields.is_from_sdk or is_harmony):
                return None
            if fields.is_from_sdk or (body["tools"] and body.get("tool_choice") != "none"):
                tools = replace(take_tools(body), source=fields.arguments_source)
        if not has_structural_tag(body):
            return Chat(tools, has_schema=bool(constraints_in(body)))
        if tools is not None:
            raise RequestError("`tools` cannot go with a structural tag.")
        return None


@router.get(f"/{server.FEATURES_ROUTE}")
async def features(request: Request) -> server.ServerFeatures:
    state = request.app.state
    config, format = state.vllm_config, None
    if state.render_steps is not None:
        params = ChatParams(chat_template=load_chat_template(state.args.chat_template))
        format = await state.render_steps.format(params)
    return server.ServerFeatures(
        priority=config.scheduler_config.policy == "priority",
        thinking=format is not None and format.can_think,
        tools_notice=format and format.tools.notice,
        speculates=config.speculative_config is not None,
        default_temperature=config.model_config.get_diff_sampling_param().get("temperature", 1.0),
        version=server.VERSION,
        speculation_limits_sampling=vllm_versions.speculation_limits_sampling(),
    )


@router.get(f"/{server.STATS_ROUTE}")
async def stats(request: Request) -> str:
    answers = await _ask_each_hook(request.app.state.engine_client, "stats")
    return hook.encode_stats(hook.total_stats(answers))


@router.post(f"/{server.PREPARE_ROUTE}")
@with_cancellation  # type: ignore[untyped-decorator]
async def prepare(preparation: server.Preparation, raw_request: Request) -> str | None:
    """Compile a constraint. If the client disconnects, the compile is given up."""
    state = raw_request.app.state
    backend = preparation.backend or state.args.guided_decoding_backend
    guidance = hook.Guidance(preparation.spec, {"backend": backend})
    return await hook.ask_to_prepare(partial(_ask_each_hook, state.engine_client), guidance)


async def _ask_each_hook(engine: Any, *question: str) -> list[str]:
    """Return the answer of each data-parallel replica."""
    await engine.check_health()
    return list(await engine.engine_core.call_utility_all_async(hook.UTILITY, *question))
