"""Rewrites request fields that vLLM would ignore, such as `guided_json`, into ones it reads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asyncsdk.engines.args import backend_name
from asyncsdk.engines.prompt_rules import check_message_count
from asyncsdk.errors import ConfigError, RequestError, SchemaError
from asyncsdk.protocol import hook
from asyncsdk.protocol.server import HookFields
from asyncsdk.protocol.tool_definitions import tool_use
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.grammar import detect_syntax
from asyncsdk.types import ToolUse

NO_WHITESPACE_PATTERN = "A whitespace pattern cannot be honoured: JSON comes on one line."

_OLDER_FIELDS = {f"guided_{name}": name for name in ("json", "regex", "choice", "grammar")}


def read_schema(path: str) -> str:
    """Read and check the JSON Schema in a file, for `--default-schema`."""
    try:
        schema = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        if not isinstance(schema, dict):
            raise SchemaError("It holds no JSON object.")
        return constraint_for(schema).spec.source
    except (OSError, ValueError, RecursionError, SchemaError) as error:
        raise ConfigError(f"The default schema {path} cannot be used: {error}") from None


def read_hook_fields(extra_args: Mapping[str, Any] | None) -> HookFields:
    """Parse our entry of a request's `vllm_xargs`, or raise `RequestError`."""
    try:
        return HookFields.model_validate_json((extra_args or {}).get(hook.KEY, "{}"))
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(["vllm_xargs", hook.KEY, *map(str, problem["loc"])])
        raise RequestError(f"Bad `{location:.100}`: {problem['msg']}.") from None


def check_message_counts(body: Mapping[str, Any], context_length: int) -> None:
    """Refuse very many messages before vLLM validates each of them, on the server's loop."""
    messages = body.get("messages", body.get("input"))
    truncates = body.get("truncate_prompt_tokens") is not None or body.get("truncation") == "auto"
    if isinstance(messages, list) and messages and not truncates:
        for conversation in messages if isinstance(messages[0], list) else [messages]:
            if isinstance(conversation, list):
                check_message_count(conversation, context_length)


def rewrite_body(given: Mapping[str, Any], default_schema: str | None) -> dict[str, Any]:
    """Return the body that vLLM should read, or raise `RequestError`."""
    body = dict(given)
    if body.pop("guided_whitespace_pattern", None) is not None:
        raise RequestError(NO_WHITESPACE_PATTERN)
    _move_constraint(body)
    if default_schema is not None and not _formats(body) and not body.get("tools"):
        body["structured_outputs"] = {"json": default_schema}
    if body.get("use_beam_search") and constraints_in(body):
        raise RequestError("Beam search cannot go with a constraint.")
    _move_hook_fields(body)
    return body


def _move_constraint(body: dict[str, Any]) -> None:
    """Move an older field, such as `guided_json`, into `structured_outputs`."""
    older = {name: value for name in _OLDER_FIELDS if (value := body.pop(name, None)) is not None}
    if len(names := [*older, *constraints_in(body)]) > 1 and older:
        raise RequestError(f"A request takes one constraint, but has {' and '.join(names)}.")
    for name, value in older.items():
        body["structured_outputs"] = {_OLDER_FIELDS[name]: value}


def _move_hook_fields(body: dict[str, Any]) -> None:
    """Put the backend and the grammar's syntax into our entry of `vllm_xargs`."""
    extra_args = body.get("vllm_xargs") or {}
    if not isinstance(extra_args, dict):
        raise RequestError("`vllm_xargs` must be an object.")
    fields = read_hook_fields(extra_args).model_dump(exclude_defaults=True)
    if (backend := body.pop("guided_decoding_backend", None)) is not None:
        fields.setdefault("options", {})["backend"] = backend_name(backend)
    structured = body.get("structured_outputs")
    if isinstance(structured, dict) and isinstance(grammar := structured.get("grammar"), str):
        fields.setdefault("syntax", detect_syntax(grammar))
    try:
        encoded = HookFields(**fields).model_dump_json(exclude_defaults=True)
    except ValidationError as error:
        raise RequestError(f"Bad `guided_decoding_backend`: {error.errors()[0]['msg']}.") from None
    if fields:
        body["vllm_xargs"] = {**extra_args, hook.KEY: encoded}


def take_tools(body: dict[str, Any]) -> ToolUse:
    """Read a body's tools for the hook. What stays in it makes vLLM pass on the calls as read."""
    if not isinstance(body["tools"], list):
        raise RequestError("`tools` must be a list.")
    several = body.get("parallel_tool_calls") is not False
    try:
        tools = tool_use(body["tools"], body.get("tool_choice") or "auto", several=several)
    except ConfigError as error:
        raise RequestError(str(error)) from None
    if tools.required:  # No answer will be written.
        for name in ("structured_outputs", "response_format", "text"):
            body.pop(name, None)
    if not tools.definitions:
        for name in ("tools", "tool_choice"):
            body.pop(name, None)
    elif "messages" in body:
        body |= {"tools": list(tools.definitions), "tool_choice": "auto"}
    elif isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = "required" if tools.required else "auto"
    return tools


def _formats(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that set the answer's format, even if that format is plain text."""
    text = body.get("text")
    found = {
        "structured_outputs": body.get("structured_outputs"),
        "response_format": body.get("response_format"),
        "text.format": text.get("format") if isinstance(text, dict) else None,
    }
    return {name: value for name, value in found.items() if value is not None}


def has_structural_tag(body: Mapping[str, Any]) -> bool:
    formats = (each for each in _formats(body).values() if isinstance(each, dict))
    return any(
        each.get("structural_tag") or each.get("type") == "structural_tag" for each in formats
    )


def constraints_in(body: Mapping[str, Any]) -> list[str]:
    return [name for name, value in _formats(body).items() if value != {"type": "text"}]
