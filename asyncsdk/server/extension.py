"""Adds our routes and request handling to vLLM's web application."""

import json
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm import envs
from vllm.entrypoints.serve.utils.api_utils import with_cancellation
from vllm.parser.abstract_parser import DelegatingParser
from vllm.renderers import ChatParams
from vllm.renderers.chat_utils import load_chat_template

from asyncsdk.decoding.thinking import PromptEnds
from asyncsdk.engines.embedded.renderer import RenderSteps, extend_renderer
from asyncsdk.errors import RequestError
from asyncsdk.protocol import hook, server
from asyncsdk.protocol.tool_calls import CallFormat, CallRules
from asyncsdk.server.access import KeyGuard
from asyncsdk.server.fields import check_message_counts, read_guidance_options, rewrite_body
from asyncsdk.server.guided import GuidedGenerate
from asyncsdk.server.tools import ToolResponse, move_tools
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
    steps = extend_renderer(engine.renderer)
    _judge_thinking_by(PromptEnds(engine.renderer.tokenizer))
    app.include_router(router)
    app.router.middleware_stack = BodyRewriter(app.router.middleware_stack, app.state, steps)
    if keys := [key for key in args.api_key or [envs.VLLM_API_KEY] if key]:  # As vLLM finds them.
        app.router.middleware_stack = KeyGuard(app.router.middleware_stack, keys)


def _judge_thinking_by(prompt_ends: PromptEnds) -> None:
    """Patch the method that vLLM's routes call with prompts, and with nothing else."""
    stock = DelegatingParser.is_reasoning_end
    DelegatingParser.is_reasoning_end = lambda parser, prompt: stock(parser, prompt_ends.of(prompt))


class BodyRewriter:
    """Rewrites the body of each generation request, just before vLLM parses it."""

    def __init__(self, app: ASGIApp, state: Any, steps: RenderSteps | None) -> None:
        self._app = app
        self._state = state
        self._steps = steps

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not scope["path"].endswith(_GENERATING_ROUTES):
            return await self._app(scope, receive, send)
        try:
            content, calls = await self._rewritten(await Request(scope, receive).body(), scope)
        except ClientDisconnect:
            return None
        except RequestError as error:
            details = {"message": str(error), "type": "BadRequestError", "param": None, "code": 400}
            return await JSONResponse({"error": details}, 400)(scope, receive, send)

        unread = [content]

        async def replay() -> Message:
            # After the body, pass on the client's disconnect, which makes vLLM abort.
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        return await self._app(scope, replay, ToolResponse(send, calls) if calls else send)

    async def _rewritten(self, content: bytes, scope: Scope) -> tuple[bytes, CallRules | None]:
        try:
            given = json.loads(content)
        except (ValueError, RecursionError):
            return content, None  # vLLM will report the malformed body.
        # `/invocations` also takes SageMaker's session requests, which allow no further field.
        if not isinstance(given, dict) or given.keys() == {"requestType"}:
            return content, None
        check_message_counts(given, self._state.engine_client.model_config.max_model_len)
        body, calls = rewrite_body(given, self._state.args.default_schema), None
        if self._has_tools_for_the_hook(body, scope["path"]):
            calls = await move_tools(body, partial(self._call_format, body))
        return content if body == given else json.dumps(body).encode(), calls

    def _has_tools_for_the_hook(self, body: dict[str, Any], path: str) -> bool:
        """A server that has a tool parser keeps it for all but the SDK's own requests."""
        is_chat = "messages" in body and not path.endswith("/batch")
        if not is_chat or body.get("tools") is None or self._steps is None:
            return False
        is_from_the_sdk = read_guidance_options(body.get("vllm_xargs")).report
        is_harmony = self._state.engine_client.model_config.hf_config.model_type == "gpt_oss"
        has_parser = is_harmony or self._state.args.tool_call_parser
        may_call = body["tools"] and body.get("tool_choice") != "none"
        return is_from_the_sdk or bool(may_call and not has_parser)

    async def _call_format(self, body: dict[str, Any]) -> CallFormat:
        assert self._steps is not None
        template = load_chat_template(self._state.args.chat_template)  # vLLM has cached it.
        arguments: dict[str, Any] = {}
        if self._state.args.trust_request_chat_template:
            template = body.get("chat_template") or template
            arguments = body.get("chat_template_kwargs") or {}
        params = ChatParams(chat_template=template, chat_template_kwargs=arguments)
        return await self._steps.call_format(params)


@router.get(f"/{server.FEATURES_ROUTE}")
async def features(request: Request) -> server.ServerFeatures:
    config = request.app.state.vllm_config
    return server.ServerFeatures(
        priority=config.scheduler_config.policy == "priority",
        thinking=bool(config.structured_outputs_config.reasoning_parser),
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
    guidance = hook.Guidance(
        preparation.spec, preparation.backend or state.args.guided_decoding_backend
    )
    return await hook.ask_to_prepare(partial(_ask_hook, state.engine_client), guidance)


async def _ask_hook(engine: Any, *question: str) -> str:
    return (await _ask_each_hook(engine, *question))[0]


async def _ask_each_hook(engine: Any, *question: str) -> list[str]:
    """Return the answer of each data-parallel replica."""
    await engine.check_health()
    return list(await engine.engine_core.call_utility_all_async(hook.UTILITY, *question))
