"""The options of a call, and the rules between them."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, cast

from pydantic import ConfigDict, Field, InstanceOf, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from asyncsdk._checks import config_error, reject_unknown
from asyncsdk.errors import ConfigError
from asyncsdk.schemas.spec import Backend, BackendName

DEFAULT_MAX_TOKENS = 1024

_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_StopString = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True)
class LoRA:
    """An adapter, by folder or hub id. The client needs `enable_lora=True`."""

    path: str | os.PathLike[str]
    name: str | None = None


@with_config(ConfigDict(strict=True, allow_inf_nan=False))
class Options(TypedDict, total=False):
    """Keyword options of every generating call, and the keys of a client's `defaults`.

    `None` stands for "not set", and so undoes a default of the client.
    """

    max_tokens: Annotated[int, Field(ge=1, lt=2**31)] | None
    temperature: Annotated[float, Field(ge=0, le=2)] | None
    top_p: Annotated[float, Field(gt=0, le=1)] | None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None
    min_p: Annotated[float, Field(ge=0, le=1)] | None
    seed: _Int64 | None
    stop: _StopString | list[_StopString] | tuple[_StopString, ...] | None
    presence_penalty: _Penalty | None
    frequency_penalty: _Penalty | None
    repetition_penalty: Annotated[float, Field(gt=0)] | None
    logprobs: Annotated[int, Field(ge=0)] | None
    priority: _Int64 | None
    timeout: Annotated[float, Field(gt=0)] | None
    system: str | None
    raw: bool
    lora: InstanceOf[LoRA] | None
    backend: Backend
    while_compiling: BackendName | None
    show_schema: bool
    retries: Annotated[int, Field(ge=0)]
    on_limit: Literal["raise", "close"]
    thinking: bool | None
    extra: dict[str, Any] | None


# Options that only act on a schema, each with the value that asks for nothing.
_SCHEMA_ONLY = {"backend": "auto", "while_compiling": None, "retries": 0, "on_limit": "raise"}


@cache
def _adapter() -> TypeAdapter[Options]:
    return TypeAdapter(Options)


def check_options(options: Mapping[str, Any]) -> Options:
    """Check names, types and ranges, and return a copy."""
    reject_unknown(options, Options.__annotations__, "option")
    try:
        return _adapter().validate_python(dict(options))
    except ValidationError as error:
        raise config_error(error, "option") from None


def merge_options(defaults: Options, given: Mapping[str, Any], *, constrained: bool) -> Options:
    """Lay a call's options over the client's. A default that cannot apply to the call lapses."""
    own: Mapping[str, Any] = check_options(given)
    merged: dict[str, Any] = {**defaults, **own}
    if defaults.get("extra") and own.get("extra"):
        merged["extra"] = {**(defaults["extra"] or {}), **own["extra"]}

    if constrained:
        if own.get("stop"):
            raise ConfigError("`stop` cannot go with a schema: it would cut the value short.")
        merged.pop("stop", None)
    else:
        for name, neutral in _SCHEMA_ONLY.items():
            if own.get(name, neutral) != neutral:
                warnings.warn(f"`{name}` has no effect without a schema.", stacklevel=4)
            merged.pop(name, None)

    if merged.get("raw"):
        if own.get("system") is not None:
            raise ConfigError("`system` cannot go with raw=True: write it into the prompt.")
        merged.pop("system", None)
        merged["show_schema"] = False
    return cast(Options, {name: value for name, value in merged.items() if value is not None})
