"""Writes a request in the server's terms, and refuses what that server would ignore."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from asyncsdk._checks import reject_unknown
from asyncsdk.decoding import wire
from asyncsdk.engines.base import Request
from asyncsdk.engines.embedded.settings import refused_by_speculation
from asyncsdk.engines.remote.protocol import Abilities, Wishes
from asyncsdk.errors import ConfigError, SchemaError
from asyncsdk.options import DEFAULT_MAX_TOKENS, Options
from asyncsdk.schemas.spec import Spec

Body = dict[str, Any]

SAMPLING_OPTIONS = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "priority"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
AT_ODDS_WITH_A_SCHEMA = ("ignore_eos", "min_tokens", "allowed_token_ids")
# The server drops a field that it does not know, so only these may go in `extra`.
EXTRA_FIELDS = (
    *AT_ODDS_WITH_A_SCHEMA,
    *("logit_bias", "bad_words", "stop_token_ids", "include_stop_str_in_output", "priority"),
    *("skip_special_tokens", "spaces_between_special_tokens", "repetition_detection"),
    *("thinking_token_budget", "chat_template_kwargs", "cache_salt"),
)
_FIELD_OF_KIND = {"json": "json", "regex": "regex", "lark": "grammar", "gbnf": "grammar"}
_MOST_LOGPROBS = 20  # vLLM's default limit.


def needs_our_server(what: str) -> ConfigError:
    return ConfigError(f"{what} needs `asyncsdk serve`: a stock vLLM server cannot honour it.")


async def common_fields(request: Request, abilities: Abilities | None) -> Body:
    """The part of the body that chat and plain completions share. `None` is a stock server."""
    options: Mapping[str, Any] = request.options
    _check_options(request.options, abilities)
    body: Body = {
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_token_ids": True,
        "request_id": request.id,
        "max_tokens": DEFAULT_MAX_TOKENS,
        **{name: options[name] for name in SAMPLING_OPTIONS if name in options},
        **_extra_fields(request),
    }
    if body.get("seed", 0) < 0:  # To vLLM, -1 means no seed.
        body["seed"] %= 2**63
    if "thinking" in options:
        switches = dict.fromkeys(("thinking", "enable_thinking"), options["thinking"])
        body["chat_template_kwargs"] = {**(body.get("chat_template_kwargs") or {}), **switches}
    if (spec := request.spec) is not None:
        if abilities is None:
            text = await asyncio.to_thread(_rewritten, spec)
        else:
            text = spec.source
            wishes = _wishes(spec, request.options).model_dump_json(exclude_defaults=True)
            body["vllm_xargs"] = {**(body.get("vllm_xargs") or {}), wire.KEY: wishes}
        body["structured_outputs"] = {_FIELD_OF_KIND[spec.kind]: text}
    return body


def logprob_fields(options: Options, *, chat: bool) -> Body:
    if (top := options.get("logprobs")) is None:
        return {}
    # The server names a token by its text or by its id, and only an id leads to the other.
    body: Body = {"return_tokens_as_token_ids": True}
    if not chat:
        return body | {"logprobs": top}
    # Chat counts the chosen token among the likeliest, whatever its rank.
    return body | {"logprobs": True, "top_logprobs": top + (0 < top < _MOST_LOGPROBS)}


def _check_options(options: Options, abilities: Abilities | None) -> None:
    if abilities is not None:
        if options.get("priority") and not abilities.priority:
            raise ConfigError("`priority` needs a server with `--scheduling-policy priority`.")
        if options.get("thinking") and not abilities.thinking:
            raise cannot_think()
        if abilities.speculates and (refused := refused_by_speculation(options)):
            raise ConfigError(f"`{refused}` needs a server with `--no-drafts` and no speculation.")
        return
    if options.get("backend", "auto") != "auto":
        raise needs_our_server("`backend`")
    if "while_compiling" in options:
        raise needs_our_server("`while_compiling`")
    if options.get("on_limit") == "close":
        raise needs_our_server('on_limit="close"')
    if options.get("priority"):
        raise ConfigError(
            "A stock vLLM server does not say whether it heeds `priority`. If yours has "
            '`--scheduling-policy priority`, pass extra={"priority": ...}.'
        )


def cannot_think() -> ConfigError:
    return ConfigError("thinking=True needs a chat prompt, and a server with `--reasoning-parser`.")


def _extra_fields(request: Request) -> Body:
    extra = dict(request.options.get("extra") or {})
    for name, value in extra.items():
        if name in Options.__annotations__ and name not in EXTRA_FIELDS:
            raise ConfigError(f"{name!r} is an option of its own: move it out of `extra`.")
        if name in AT_ODDS_WITH_A_SCHEMA and request.spec and value:
            raise ConfigError(f"{name!r} cannot go with a schema, which decides what follows.")
    reject_unknown(extra, (*EXTRA_FIELDS, "extra_args"), "server parameter in `extra`:")
    if "extra_args" in extra:
        extra["vllm_xargs"] = extra.pop("extra_args")
    return extra


def _wishes(spec: Spec, options: Options) -> Wishes:
    return Wishes(
        backend=options.get("backend"),
        while_compiling=options.get("while_compiling"),
        close=options.get("on_limit") == "close",
        syntax=spec.kind if spec.kind in ("lark", "gbnf") else None,
        report=True,
    )


@lru_cache(maxsize=256)
def _rewritten(spec: Spec) -> str:
    """A stock server tries xgrammar first and llguidance next, so we write for them in turn."""
    from asyncsdk.schemas.programs import program_for  # Slow to import.

    try:
        return program_for(spec, "xgrammar").text
    except SchemaError as refusal:
        if refusal.backend is None:
            raise
    return program_for(spec, "llguidance").text
