"""Checks a call's options, and merges them with the client's defaults."""

import warnings
from collections.abc import Mapping
from typing import Any, cast

from asyncsdk.calls.examples import checked_pairs
from asyncsdk.engines.extra import without_effect
from asyncsdk.errors import ConfigError, privately
from asyncsdk.schemas.forms import Choice
from asyncsdk.support.checks import checked_options
from asyncsdk.types import ExamplePool, Options

# Options that only act on a schema, each with its default value.
_SCHEMA_ONLY = {"backend": "auto", "while_compiling": None, "retries": 0, "on_limit": "raise"}
# Greedy decoding would ignore these, so setting one asks for sampling.
_SAMPLING_ONLY = ("top_p", "top_k", "min_p", "seed")
# Options that act on how a text is written. Labels are scored, so they cannot change the result.
_WRITING_ONLY = (
    *("top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("logprobs", "backend", "while_compiling"),
)


def check_options(options: Mapping[str, Any]) -> Options:
    """Check names, types and ranges, and return a copy."""
    if "tools" in options:
        raise ConfigError("`tools` is no option of this call. Use `run`, `stream` or `step`.")
    checked = checked_options(Options, options)
    if not isinstance(examples := options.get("examples"), ExamplePool | None):
        with privately():
            checked["examples"] = checked_pairs(examples, "examples")
    return checked


def merge_options(
    defaults: Options,
    given: Mapping[str, Any],
    schema: object,
    *,
    has_tools: bool = False,
    has_check: bool = False,
) -> Options:
    """A call's options override the defaults. A default that cannot apply to it is dropped."""
    own: Mapping[str, Any] = check_options(given)
    merged = {name: value for name, value in {**defaults, **own}.items() if value is not None}
    if defaults.get("extra") and own.get("extra"):
        merged["extra"] = {**(defaults["extra"] or {}), **own["extra"]}
    for name, reason in without_effect(merged).items():
        warnings.warn(f"`{name}` in `extra` has no effect: {reason}.", stacklevel=4)

    if has_tools:
        if own.get("raw"):
            raise ConfigError("raw=True cannot go with tools, which need the chat template.")
        if isinstance(schema, Choice) and merged.get("evidence"):
            raise ConfigError("A Choice with `evidence` is scored, so it cannot go with tools.")
        merged.pop("raw", None)
    if schema is not None or has_tools:
        if own.get("stop"):
            what = "tools" if has_tools else "a schema"
            raise ConfigError(f"`stop` cannot go with {what}: it would cut the value short.")
        merged.pop("stop", None)
    else:
        for name, neutral in _SCHEMA_ONLY.items():
            if name == "retries" and has_check:
                continue
            if own.get(name) not in (None, neutral):
                warnings.warn(f"`{name}` has no effect without a schema.", stacklevel=4)
            merged.pop(name, None)

    if isinstance(schema, Choice) and merged.get("evidence"):
        _adapt_to_scoring(merged, own)
    if merged.get("thinking") is False:
        merged.pop("thinking_budget", None)
        if own.get("thinking_budget") is not None:
            warnings.warn("`thinking_budget` has no effect with thinking off.", stacklevel=4)
    if merged.get("raw"):
        for name in ("system", "examples"):
            if own.get(name) is not None:
                raise ConfigError(f"`{name}` cannot go with raw=True: write it into the prompt.")
            merged.pop(name, None)
        if own.get("on_overflow") == "trim":
            raise ConfigError('on_overflow="trim" drops messages, and a raw prompt has none.')
        merged.pop("on_overflow", None)
        merged.pop("special_tokens", None)
        if own.get("thinking_budget") is None:
            merged.pop("thinking_budget", None)
        merged["show_schema"] = False
    return cast(Options, merged)


def chooses_sampling(options: Mapping[str, Any]) -> bool:
    """Whether the caller has said how to sample, so that the SDK's default does not apply."""
    return any(name in options for name in ("temperature", *_SAMPLING_ONLY))


def needs_writing(options: Mapping[str, Any]) -> bool:
    """Whether an option only has its effect on a label that is written token by token."""
    samples = chooses_sampling(options) and options.get("temperature") != 0
    thinks = options.get("thinking") or "thinking_budget" in options
    extra = (options.get("extra") or {}).keys() - {"chat_template_kwargs", "cache_salt"}
    others = (options.get(name, "auto") for name in _WRITING_ONLY if name not in _SAMPLING_ONLY)
    return bool(samples or thinks or extra or any(value != "auto" for value in others))


def _adapt_to_scoring(merged: dict[str, Any], own: Mapping[str, Any]) -> None:
    if own.get("thinking"):
        raise ConfigError(
            "thinking=True cannot go with labels that are scored, as none is written."
        )
    merged["thinking"] = False
    extra = dict(merged.pop("extra", None) or {})
    if arguments := extra.pop("chat_template_kwargs", None):
        merged["extra"] = {"chat_template_kwargs": arguments}
    given = {**(own.get("extra") or {}), **own}
    for name in (*_WRITING_ONLY, *extra):
        if given.get(name) not in (None, "auto"):
            warnings.warn(f"`{name}` has no effect on labels that are scored.", stacklevel=5)
    for name in _WRITING_ONLY:
        merged.pop(name, None)
