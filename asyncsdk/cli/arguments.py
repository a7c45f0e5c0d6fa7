"""Turns flags into options and a client. Both are checked before any model loads."""

import json
import os
from contextlib import suppress
from typing import Any

from asyncsdk import Client, ConfigError, LoRA, Options, RequestError
from asyncsdk.calls.options import merge_options
from asyncsdk.cli.flags import ModelFlags, RequestFlags
from asyncsdk.cli.reporting import warnings_as_notices
from asyncsdk.engines.embedded.adapter_files import highest_rank

_MAX_LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)  # vLLM accepts only certain values.
_TEXT_OPTIONS = ("stop", "system")  # These stay text even when they look like a number.


def options_from(flags: RequestFlags, schema: object, *, evidence: bool = False) -> Options:
    lora = None if flags.lora is None else LoRA(flags.lora)
    own_flags = vars(flags) | {"raw": flags.raw or None, "lora": lora, "option": None}
    own_flags["evidence"] = evidence or None
    values = parse_options(flags.option, own_flags)
    with warnings_as_notices():
        return merge_options({}, values, schema)


def client_from(flags: ModelFlags, options: Options) -> Client:
    if flags.url is not None:
        if flags.engine:
            raise ConfigError("--engine cannot go with --url: the server has its own arguments.")
        return Client.remote(flags.url, flags.model, flags.api_key)
    if flags.api_key not in (None, os.environ.get("ASYNCSDK_API_KEY")):
        raise ConfigError("--api-key needs --url.")
    if not flags.model:
        raise ConfigError("Name a model with --model or ASYNCSDK_MODEL, or a server with --url.")
    arguments = parse_engine_arguments(flags.engine)
    if lora := options.get("lora"):
        try:
            rank = highest_rank(lora)
        except RequestError as error:
            raise ConfigError(str(error)) from None
        limit = next((limit for limit in _MAX_LORA_RANKS if limit >= rank), _MAX_LORA_RANKS[-1])
        arguments = {"enable_lora": True, "max_lora_rank": limit, **arguments}
    return Client(flags.model, **arguments)


def parse_options(pairs: list[str] | None, own_flags: dict[str, Any]) -> dict[str, Any]:
    """Join the values of --option with those that have flags of their own."""
    values = parse_pairs("--option", pairs)
    for name, value in own_flags.items():
        if value is not None and values.setdefault(name, value) != value:
            raise ConfigError(f"`{name}` is given twice: by its own flag, and by --option.")
    return values


def parse_engine_arguments(pairs: list[str] | None) -> dict[str, Any]:
    arguments = parse_pairs("--engine", pairs)
    if "model" in arguments:
        raise ConfigError("Name the model with --model, not with --engine.")
    return arguments


def parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. A value is read as JSON if it can be, and otherwise as text."""
    values: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        name = name.replace("-", "_")
        if not equals:
            raise ConfigError(f"{flag} takes NAME=VALUE (got {pair!r}).")
        if name in values:
            raise ConfigError(f"{flag} sets {name!r} twice. Write a list as JSON.")
        value: Any = {"True": True, "False": False, "None": None}.get(text, text)
        with suppress(ValueError):
            value = json.loads(text)
        is_text = name in _TEXT_OPTIONS or name.endswith("revision")
        values[name] = text if is_text and not isinstance(value, str | list) else value
    return values
