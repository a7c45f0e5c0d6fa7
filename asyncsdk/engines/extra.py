"""The rules for `extra`, the option that passes vLLM's other sampling parameters through."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from asyncsdk.errors import ConfigError
from asyncsdk.support.checks import reject_unknown, validated
from asyncsdk.types import Options, Request

AT_ODDS_WITH_A_SCHEMA = ("ignore_eos", "min_tokens", "allowed_token_ids")
"""The parameters that could forbid every token that a constraint allows."""

_SET_BY_THE_SDK = (
    *("n", "output_kind", "structured_outputs"),
    *("detokenize", "flat_logprobs", "skip_clone"),
)
_NEVER_EFFECTIVE = {
    "prompt_logprobs": "a result has no log-probabilities for the prompt",
    "prompt_logprob_token_ids": "a result has no log-probabilities for the prompt",
    "prompt_logprob_start": "a result has no log-probabilities for the prompt",
    "routed_experts_prompt_start": "a result does not list the routed experts",
    "output_text_buffer_length": "vLLM never reads it",
}


@with_config(ConfigDict(extra="allow"))
class _Types(TypedDict, total=False):
    """The parameters that vLLM misreads, or fails on without naming them, if the type is wrong."""

    min_tokens: int
    stream_interval: int
    stop_token_ids: list[int]
    logprob_token_ids: list[int]
    bad_words: list[str]  # vLLM would ban each character of a bare string.
    # Minus infinity bans a token. A bias that overflows 32 bits turns the logits into NaN.
    logit_bias: dict[int, Annotated[float, Field(le=1e30)]]
    extra_args: dict[str, Any]
    chat_template_kwargs: dict[str, Any]


def without_effect(options: Mapping[str, Any]) -> dict[str, str]:
    """Map each entry of `extra` that cannot change the result to the reason why."""
    reasons = _NEVER_EFFECTIVE
    if options.get("logprobs") is None:
        reasons = reasons | {"logprob_token_ids": "the `logprobs` option is not set"}
    extra = options.get("extra") or {}
    return {name: reason for name, reason in reasons.items() if extra.get(name) is not None}


def check_extra(request: Request, allowed: Collection[str]) -> None:
    """Refuse an entry of `extra` that the engine does not take, or that conflicts with a schema."""
    ignored = without_effect(request.options)
    extra = request.options.get("extra") or {}
    for name, value in extra.items():
        if name in _SET_BY_THE_SDK:
            raise ConfigError(f"{name!r} cannot be set in `extra`: the SDK manages it.")
        if name in Options.__annotations__ and name not in allowed:
            raise ConfigError(f"{name!r} is an option of its own: move it out of `extra`.")
        if name in AT_ODDS_WITH_A_SCHEMA and (request.spec or request.tools) and value:
            raise ConfigError(f"{name!r} cannot go with a schema, tools or a thinking budget.")
    reject_unknown(extra, [*allowed, *ignored], "sampling parameter in `extra`:")


def extra_to_send(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the entries of `extra` that are set and have an effect, with their types checked."""
    ignored = without_effect(options)
    given = (options.get("extra") or {}).items()
    extra = {name: value for name, value in given if value is not None and name not in ignored}
    return validated(_Types, extra, "sampling parameter in `extra`:") if extra else {}
