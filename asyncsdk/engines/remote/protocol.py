"""What `asyncsdk serve` adds to vLLM's API. Both ends read this file."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from asyncsdk.schemas.spec import Backend, BackendName, Spec

# These lie under `/v1`, because that is where vLLM asks for the API key.
ABILITIES_ROUTE = "asyncsdk"
STATS_ROUTE = "asyncsdk/stats"
PREPARE_ROUTE = "asyncsdk/prepare"


class Abilities(BaseModel):
    """What a server can honour. That it answers with this shows that it has the hook."""

    priority: bool
    thinking: bool
    speculates: bool
    default_temperature: float


class Wishes(BaseModel):
    """How to enforce a request's constraint. It travels in `vllm_xargs`, as JSON.

    The constraint itself stays in vLLM's own field, so that no server can overlook it.
    """

    model_config = ConfigDict(strict=True, extra="forbid")

    backend: Backend | None = None
    while_compiling: BackendName | None = None
    close: bool = False
    syntax: Literal["lark", "gbnf"] | None = None
    report: bool = False
    """Whether to send the hook's report back, as the stop reason or as an error's `param`."""


class Preparation(BaseModel):
    """A constraint to compile ahead of use."""

    spec: Spec
    backend: Backend | None = None
