"""Writes a request as an HTTP body, and refuses options that the server would ignore.

Throughout, `features` is `None` for a stock vLLM server.
"""

import asyncio
import warnings
from functools import lru_cache
from typing import Any

from asyncsdk.engines import prompt_rules, rules
from asyncsdk.engines.extra import AT_ODDS_WITH_A_SCHEMA, check_extra
from asyncsdk.errors import ConfigError, SchemaError
from asyncsdk.formats.history import with_calls_as_json
from asyncsdk.formats.model import SystemSupport
from asyncsdk.protocol import hook
from asyncsdk.protocol.server import HookFields, ServerFeatures
from asyncsdk.types import DEFAULT_MAX_TOKENS, Options, Request, Spec, ToolUse
from asyncsdk.types.options import mask_options

Body = dict[str, Any]

# The server drops a field that it does not know, so only these may go in `extra`.
EXTRA_FIELDS = (
    *AT_ODDS_WITH_A_SCHEMA,
    *("logit_bias", "bad_words", "stop_token_ids", "include_stop_str_in_output", "priority"),
    *("skip_special_tokens", "spaces_between_special_tokens", "repetition_detection"),
    *("thinking_token_budget", "chat_template_kwargs", "cache_salt"),
)
_FIELD_OF_KIND = {"json": "json", "regex": "regex", "lark": "grammar", "gbnf": "grammar"}
_MOST_LOGPROBS = 20  # vLLM's default limit.
_THINKING_NEEDS = "a chat prompt, and a model that thinks or a server with `--reasoning-parser`"


def needs_our_server(what: str) -> ConfigError:
    return ConfigError(f"{what} needs `asyncsdk serve`: a stock vLLM server cannot honour it.")


def cannot_think() -> ConfigError:
    return ConfigError(f"thinking=True and `thinking_budget` need {_THINKING_NEEDS}.")


async def common_fields(request: Request, features: ServerFeatures | None) -> Body:
    """Check a request, and return the fields that chat and plain completions share."""
    options = request.options
    if features is None:
        _check_for_stock_server(request)
    else:
        rules.check_features(options, _missing_features(features))
    check_extra(request, (*EXTRA_FIELDS, "extra_args"))

    body: Body = {
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_token_ids": True,
        "request_id": request.id,
        **rules.vllm_parameters(options),
    }
    if request.prompt.messages and features is not None:
        arguments = prompt_rules.renderer_arguments(request)
        body["chat_template_kwargs"] = {**(body.get("chat_template_kwargs") or {}), **arguments}
    if "priority" in options:
        body.setdefault("priority", options["priority"])
    if "extra_args" in body:
        body["vllm_xargs"] = body.pop("extra_args")
    if features is not None:
        body["max_tokens"] = rules.max_tokens_with_thinking(options)
        fields = _hook_fields(request).model_dump_json(exclude_defaults=True)
        body["vllm_xargs"] = {**(body.get("vllm_xargs") or {}), hook.KEY: fields}
    if (spec := request.spec) is not None:
        text = spec.source if features else await _for_stock_server(spec)
        body["structured_outputs"] = {_FIELD_OF_KIND[spec.kind]: text}
    return body | (_tool_fields(request.tools) if request.tools else {})


def _tool_fields(tools: ToolUse) -> Body:
    choice: object = "required" if tools.required else "auto" if tools.definitions else "none"
    if tools.only is not None:
        choice = {"type": "function", "function": {"name": tools.only[0]}}
    return {"tools": tools.definitions, "tool_choice": choice, "parallel_tool_calls": tools.several}


def route_and_fields(
    request: Request, *, chat: bool, system_support: SystemSupport
) -> tuple[str, Body]:
    """Return the route for a chat or a plain completion, and the fields that differ by route."""
    body = _logprob_fields(request.options, chat=chat)
    if chat:
        # Over HTTP, a call's arguments must be a string.
        messages = [
            with_calls_as_json(message) if message.get("tool_calls") else message
            for message in request.prompt.messages or ()
        ]
        body["messages"] = prompt_rules.fold_system_messages(messages, system_support)
        return "chat/completions", body
    body["prompt"] = prompt_rules.plain_text(request)
    if request.options.get("thinking") or "thinking_budget" in request.options:
        raise cannot_think()
    return "completions", body


def _logprob_fields(options: Options, *, chat: bool) -> Body:
    if (top := options.get("logprobs")) is None:
        return {}
    # The server gives each token's text or its id, not both. The text can be looked up by id.
    body: Body = {"return_tokens_as_token_ids": True}
    if not chat:
        return body | {"logprobs": top}
    # The chat route counts the chosen token among the likeliest, whatever its rank.
    return body | {"logprobs": True, "top_logprobs": top + (0 < top < _MOST_LOGPROBS)}


def _missing_features(features: ServerFeatures) -> dict[rules.Feature, str]:
    missing: dict[rules.Feature, str] = {}
    if not features.priority:
        missing["priority"] = "a server with `--scheduling-policy priority`"
    if not features.thinking:
        missing["thinking"] = _THINKING_NEEDS
    if features.speculates and features.speculation_limits_sampling:
        missing["no_speculation"] = "a server with `--no-drafts` and no speculation"
    return missing


def _check_for_stock_server(request: Request) -> None:
    options = request.options
    if option := rules.option_needing_hook(options):
        raise needs_our_server(option)
    uses = {
        "A Quote": request.source,
        "Scoring labels": request.labels,
        "`tools`": request.tools,
        'special_tokens="text"': options.get("special_tokens") == "text",
    }
    for what, is_used in uses.items():
        if is_used:
            raise needs_our_server(what)
    if options.get("priority"):
        raise ConfigError(
            "A stock vLLM server does not say whether it heeds `priority`. If yours has "
            '`--scheduling-policy priority`, pass extra={"priority": ...}.'
        )


def _hook_fields(request: Request) -> HookFields:
    spec, options = request.spec, request.options
    return HookFields(
        options=mask_options(options),
        syntax=spec.kind if spec and spec.kind in ("lark", "gbnf") else None,
        is_from_sdk=True,
        source=request.source,
        arguments_source=request.tools.source if request.tools else None,
        greedy=request.greedy,
        answer_tokens=None if "max_tokens" in options else DEFAULT_MAX_TOKENS,
    )


async def _for_stock_server(spec: Spec) -> str:
    """Return the constraint's text to send. Warn if `asyncsdk serve` would enforce more of it.

    A stock server keeps the backend that its first constraint chose, usually xgrammar. So a client
    cannot count on a rule that only llguidance enforces.
    """
    text, loss = await asyncio.to_thread(_rewrite, spec)
    if loss is not None:
        warnings.warn(
            f"A stock vLLM server {loss}. An answer that breaks the rule is an "
            "InvalidOutputError: pass `retries`, or use `asyncsdk serve`.",
            RuntimeWarning,
            stacklevel=1,
        )
    return text


@lru_cache(maxsize=256)
def _rewrite(spec: Spec) -> tuple[str, str | None]:
    """Write for xgrammar, or else llguidance, as the server tries them. Say what that risks."""
    from asyncsdk.schemas.programs import program_for  # Slow to import.

    try:
        return program_for(spec, "xgrammar").text, None
    except SchemaError as refusal:
        if refusal.backend is None:
            raise
        keyword, path = refusal.keyword, refusal.path
    program = program_for(spec, "llguidance")
    if program.also:  # vLLM's `regex` field takes one pattern.
        return program.text, f"does not enforce the look-ahead in {spec.source!r:.80}"
    return program.text, keyword and f"may not enforce `{keyword}` at {path}"
