"""Turns flags into a schema, options and a client. Each is checked before any model loads."""

import importlib
import json
import os
import re
import sys
import warnings
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from asyncsdk import Choice, Client, ConfigError, Grammar, LoRA, Options, Regex, RequestError
from asyncsdk.cli import flags
from asyncsdk.cli.encodings import read_text
from asyncsdk.cli.reporting import note
from asyncsdk.engines.embedded import adapters
from asyncsdk.options import merge_options
from asyncsdk.schemas.constraint import constraint_for

_VLLM_RANKS = (16, 32, 64, 128, 256, 320, 512)
_TEXT_OPTIONS = ("stop", "system")


def schema_from(given: flags.Constraint) -> object:
    names = [f"--{name}" for name, value in vars(given).items() if value not in (None, [])]
    if len(names) > 1:
        raise ConfigError(f"{' and '.join(names)} cannot go together.")
    chosen: object
    if given.schema is not None:
        chosen = _named_schema(given.schema)
    elif given.regex is not None:
        chosen = Regex(given.regex)
    elif given.choice:
        chosen = Choice(given.choice)
    elif given.grammar is not None:
        chosen = Grammar(read_text(given.grammar))
    else:
        return None
    constraint_for(chosen)
    return chosen


def options_from(given: flags.Request, schema: object) -> Options:
    values = _parse_pairs("--option", given.option)
    lora = None if given.lora is None else LoRA(given.lora)
    own = vars(given) | {"raw": given.raw or None, "lora": lora, "option": None}
    for name, value in own.items():
        if value is not None and values.setdefault(name, value) != value:
            raise ConfigError(f"`{name}` is given twice: by its own flag, and by --option.")
    with warnings.catch_warnings(record=True, action="always") as caught:
        options = merge_options({}, values, constrained=schema is not None)
    for warning in caught:
        note(str(warning.message))
    return options


def client_from(given: flags.Model, options: Options) -> Client:
    if given.url is not None:
        if given.engine:
            raise ConfigError("--engine cannot go with --url: the server has its own arguments.")
        return Client.remote(given.url, given.model, given.api_key)
    if given.api_key not in (None, os.environ.get("ASYNCSDK_API_KEY")):
        raise ConfigError("--api-key needs --url.")
    if not given.model:
        raise ConfigError("Name a model with --model or ASYNCSDK_MODEL, or a server with --url.")
    arguments = _parse_pairs("--engine", given.engine)
    if "model" in arguments:
        raise ConfigError("Name the model with --model, not with --engine.")
    if lora := options.get("lora"):
        arguments = {"enable_lora": True, "max_lora_rank": _room_for(lora), **arguments}
    return Client(given.model, **arguments)


def _room_for(lora: LoRA) -> int:
    try:
        config = json.loads((adapters.locate(lora) / adapters.CONFIG).read_bytes())
        rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
        return next((it for it in _VLLM_RANKS if it >= rank), _VLLM_RANKS[-1])
    except RequestError as error:
        raise ConfigError(str(error)) from None
    except (OSError, ValueError, LookupError, TypeError) as error:
        why = f"its {adapters.CONFIG} is missing or wrong ({error})"
        raise ConfigError(str(adapters.refusal(lora, why))) from None


def _parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, Any]:
    """A value is JSON if it can be, and otherwise text."""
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


def _named_schema(name: str) -> object:
    reference = re.fullmatch(r"([\w.]+):([\w.]+)", name)
    if reference is None or os.path.exists(name):
        try:
            schema = json.loads(read_text(Path(name)))
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{name} is not JSON: {error}") from None
        if not isinstance(schema, dict):
            raise ConfigError(f"{name} is not a JSON Schema: it must hold an object.")
        return schema
    if os.getcwd() not in sys.path:  # As under `python -m`, but without hiding any package.
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(reference[1].removesuffix(".py"))
        return reduce(getattr, reference[2].split("."), module)
    except Exception as error:
        raise ConfigError(f"{name} cannot be loaded: {type(error).__name__}: {error}") from error
