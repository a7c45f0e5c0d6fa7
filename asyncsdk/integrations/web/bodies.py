"""Values as JSON that a browser can parse."""

import json
from typing import Any

import pydantic_core

from asyncsdk import Result

# A result also holds the app's prompts and tool calls, and what its cache knew of other visitors.
_SENT_FIELDS = (
    *("value", "text", "reasoning", "finish_reason", "backend", "attempts", "closed_early"),
    *("logprobs", "request_id", "first_token_seconds", "total_seconds", "evidence"),
    *("probabilities", "dropped_messages"),
)
_SENT_COUNTS = ("prompt_tokens", "completion_tokens")


def result_data(result: object) -> Any:
    """Return what a visitor may see of a result, or of each in a list."""
    if isinstance(result, list):
        return list(map(result_data, result))
    if not isinstance(result, Result):
        raise TypeError(f"Only a Result can be sent to a visitor, not a {type(result).__name__}.")
    usage = {name: getattr(result.usage, name) for name in _SENT_COUNTS}
    return {**{name: getattr(result, name) for name in _SENT_FIELDS}, "usage": usage}


def to_json(value: object) -> str:
    """Serialise to one line of ASCII. Fields go by their aliases, as the model writes them."""
    try:
        text = pydantic_core.to_json(value, by_alias=True, inf_nan_mode="null", ensure_ascii=True)
    except ValueError:  # JSON may nest deeper than Pydantic goes, or hold half a surrogate pair.
        return json.dumps(value, separators=(",", ":"), default=pydantic_core.to_jsonable_python)
    return text.decode()
