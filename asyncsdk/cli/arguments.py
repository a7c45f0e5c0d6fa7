"""Turns flags into options and a client, and checks them before any model loads."""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asyncsdk import BlockingClient, Client, ConfigError, LoRA, Options, RequestError
from asyncsdk.calls.options import merge_options
from asyncsdk.cli.flags import ModelFlags, RequestFlags
from asyncsdk.cli.reporting import warnings_as_notices
from asyncsdk.cli.templates import RowPrompt
from asyncsdk.engines.embedded.adapter_files import highest_rank
from asyncsdk.testing import ScriptedEngine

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


@contextmanager
def previews(schema: object, options: Options) -> Iterator[Callable[[RowPrompt], str]]:
    """Yield a function that gives a prompt's whole text, apart from the model's chat template."""
    # The command has already printed what there is to say about the options.
    with BlockingClient(ScriptedEngine()) as client, warnings.catch_warnings(action="ignore"):
        yield lambda prompt: client.render(prompt, schema=schema, **options).text


def check_examples_and_labels(schema: object, options: Options) -> None:
    """Raise now what would fail every row once the model has loaded."""
    if options.get("examples") or options.get("evidence"):
        with previews(schema, options) as preview:
            preview("Any text")


def parse_options(pairs: list[str] | None, own_flags: dict[str, Any]) -> dict[str, Any]:
    """Join the values of --option with those that have flags of their own."""
    values = _parse_pairs("--option", pairs)
    for name, value in own_flags.items():
        if value is not None and values.setdefault(name, value) != value:
            raise ConfigError(f"`{name}` is given twice: by its own flag, and by --option.")
    return values


def parse_engine_arguments(pairs: list[str] | None) -> dict[str, Any]:
    arguments = _parse_pairs("--engine", pairs)
    if "model" in arguments:
        raise ConfigError("Name the model with --model, not with --engine.")
    return arguments


def _parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, Any]:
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
        if is_text and not isinstance(value, str | list):
            value = text
        values[name] = value
    return values
