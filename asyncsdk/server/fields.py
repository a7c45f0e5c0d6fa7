"""Restates the fields that vLLM would ignore in a request as ones that reach the engine."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asyncsdk.decoding import wire
from asyncsdk.engines.remote.protocol import Wishes
from asyncsdk.errors import ConfigError, RequestError, SchemaError
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.grammars import detect_syntax

NO_WHITESPACE_PATTERN = "A whitespace pattern cannot be honoured: JSON comes on one line."

_OLDER_FIELDS = {f"guided_{name}": name for name in ("json", "regex", "choice", "grammar")}


def backend_name(name: Any) -> Any:
    """vLLM's name for llguidance is taken too."""
    return "llguidance" if name == "guidance" else name


def read_schema(path: str) -> str:
    """The JSON Schema in a file, checked."""
    try:
        schema = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        if not isinstance(schema, dict):
            raise SchemaError("It holds no JSON object.")
        return constraint_for(schema).spec.source
    except (OSError, ValueError, RecursionError, SchemaError) as error:
        raise ConfigError(f"The default schema {path} cannot be used: {error}") from None


def read_wishes(extra_args: Mapping[str, Any] | None) -> Wishes:
    try:
        return Wishes.model_validate_json((extra_args or {}).get(wire.KEY, "{}"))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(["vllm_xargs", wire.KEY, *map(str, problem["loc"])])
        raise RequestError(f"Bad `{place:.100}`: {problem['msg']}.") from None


def restated(given: Mapping[str, Any], default_schema: str | None) -> dict[str, Any]:
    """Return the body that vLLM should read, or raise `RequestError`."""
    body = dict(given)
    if body.pop("guided_whitespace_pattern", None) is not None:
        raise RequestError(NO_WHITESPACE_PATTERN)
    _move_constraint(body)
    if default_schema is not None and not _formats(body) and not body.get("tools"):
        body["structured_outputs"] = {"json": default_schema}
    if body.get("use_beam_search") and _constraints(body):
        raise RequestError("Beam search cannot go with a constraint.")
    _move_wishes(body)
    return body


def _move_constraint(body: dict[str, Any]) -> None:
    older = {name: value for name in _OLDER_FIELDS if (value := body.pop(name, None)) is not None}
    if len(names := [*older, *_constraints(body)]) > 1 and older:
        raise RequestError(f"A request takes one constraint, but has {' and '.join(names)}.")
    for name, value in older.items():
        body["structured_outputs"] = {_OLDER_FIELDS[name]: value}


def _move_wishes(body: dict[str, Any]) -> None:
    extra_args = body.get("vllm_xargs") or {}
    if not isinstance(extra_args, dict):
        raise RequestError("`vllm_xargs` must be an object.")
    wishes = read_wishes(extra_args).model_dump(exclude_defaults=True)
    if (backend := body.pop("guided_decoding_backend", None)) is not None:
        wishes["backend"] = backend_name(backend)
    structured = body.get("structured_outputs")
    if isinstance(structured, dict) and isinstance(grammar := structured.get("grammar"), str):
        wishes.setdefault("syntax", detect_syntax(grammar))
    try:
        encoded = Wishes(**wishes).model_dump_json(exclude_defaults=True)
    except ValidationError as error:
        raise RequestError(f"Bad `guided_decoding_backend`: {error.errors()[0]['msg']}.") from None
    if wishes:
        body["vllm_xargs"] = {**extra_args, wire.KEY: encoded}


def _formats(body: Mapping[str, Any]) -> dict[str, Any]:
    """The fields in which the request says what its answer should look like."""
    text = body.get("text")
    found = {
        "structured_outputs": body.get("structured_outputs"),
        "response_format": body.get("response_format"),
        "text.format": text.get("format") if isinstance(text, dict) else None,
    }
    return {name: value for name, value in found.items() if value is not None}


def _constraints(body: Mapping[str, Any]) -> list[str]:
    return [name for name, value in _formats(body).items() if value != {"type": "text"}]
