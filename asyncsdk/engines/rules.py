"""The request rules that all engines share: what is refused, and how options map to vLLM's."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from asyncsdk.engines.extra import extra_to_send
from asyncsdk.errors import ConfigError, EngineError, RequestError
from asyncsdk.protocol.hook import Enforcement
from asyncsdk.types import DEFAULT_MAX_TOKENS, BackendName, Options, Summary, Usage
from asyncsdk.types.options import mask_options

Feature = Literal["priority", "thinking", "adapters", "no_speculation"]
"""Something that an engine must have been started with, for some option to work."""

DEFAULT_THOUGHT_TOKENS = 32_768  # What Qwen and DeepSeek advise for their thinking models.

SAMPLING_OPTIONS = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
"""The options that have the same name and meaning in vLLM's Python and HTTP APIs."""

_ASK_FOR_NOTHING = (None, "auto", "raise")  # The values of mask options that need no hook.

# vLLM delivers a failure as an ordinary output, with another reason: "error" or "abort".
_FINISH_REASONS: dict[str | None, Literal["stop", "length"]] = {
    "stop": "stop",
    "tool_calls": "stop",
    "length": "length",
    "repetition": "length",  # `repetition_detection` cut the output short.
}


def check_features(options: Options, missing: Mapping[Feature, str]) -> None:
    """Refuse an option that needs a missing feature.

    `missing` maps each feature that the engine lacks to the words that follow "needs" in the error.
    """
    refused = refused_by_speculation(options)
    uses: list[tuple[Feature, object, str]] = [
        ("priority", options.get("priority"), "`priority`"),
        ("thinking", options.get("thinking"), "thinking=True"),
        ("thinking", "thinking_budget" in options, "`thinking_budget`"),
        ("adapters", "lora" in options, "`lora`"),
        ("no_speculation", refused, f"`{refused}`"),
    ]
    for feature, used, option in uses:
        if used and feature in missing:
            raise ConfigError(f"{option} needs {missing[feature]}.")


def refused_by_speculation(options: Options) -> str | None:
    """Return the name of a set option that some vLLMs cannot apply while they speculate."""
    if options.get("min_p"):
        return "min_p"
    return "logit_bias" if (options.get("extra") or {}).get("logit_bias") else None


def option_needing_hook(options: Options, stock_backend: BackendName | None = None) -> str | None:
    """Return a set option that only the hook can honour, spelled for an error message.

    `stock_backend` is the backend that serves without the hook, if it is known.
    """
    for name, value in mask_options(options).items():
        if value not in _ASK_FOR_NOTHING and (name, value) != ("backend", stock_backend):
            return f"{name}={json.dumps(value)}"
    return None


def vllm_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """Translate the sampling options, `thinking` and `extra` into vLLM's parameters."""
    parameters: dict[str, Any] = {"max_tokens": DEFAULT_MAX_TOKENS}
    parameters |= {name: options[name] for name in SAMPLING_OPTIONS if name in options}
    parameters |= extra_to_send(options)
    if isinstance(parameters.get("stop"), tuple):
        parameters["stop"] = list(parameters["stop"])
    if parameters.get("seed", 0) < 0:  # To vLLM, -1 means no seed.
        parameters["seed"] %= 2**63
    if "thinking" in options:  # Some chat templates read one name, and some the other.
        switches = dict.fromkeys(("thinking", "enable_thinking"), options["thinking"])
        given = parameters.get("chat_template_kwargs") or {}
        parameters["chat_template_kwargs"] = given | switches
    return parameters


def max_tokens_with_thinking(options: Options) -> int:
    """By default, a thought has tokens of its own, on top of the answer's."""
    thought = options.get("thinking_budget")
    default = DEFAULT_MAX_TOKENS + (DEFAULT_THOUGHT_TOKENS if thought is None else thought)
    return options.get("max_tokens") or default


def template_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    return dict(vllm_parameters(options).get("chat_template_kwargs") or {})


def check_bad_words(finish_reason: str | None, enforcement: Enforcement, bad_words: object) -> None:
    """Explain a constrained request that failed because the mask and `bad_words` left no token."""
    if bad_words and finish_reason == "error" and enforcement.backend is not None:
        raise RequestError("`bad_words` forbids every token that the schema allows at some point.")


def summarise(finish_reason: str | None, enforcement: Enforcement, usage: Usage) -> Summary:
    """Build a request's last event from vLLM's finish reason, or raise if the request failed."""
    enforcement.raise_if_failed()
    if finish_reason not in _FINISH_REASONS:
        raise EngineError(f"The engine ended the request with the reason {finish_reason!r}.")
    return Summary(
        finish_reason=_FINISH_REASONS[finish_reason],
        usage=usage,
        backend=enforcement.backend,
        closed_early=enforcement.closed_early,
        closed_at=enforcement.closed_at,
    )
