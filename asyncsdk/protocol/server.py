"""The routes and request fields that `asyncsdk serve` adds to vLLM's HTTP API."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from asyncsdk.types import Backend, MaskOptions, Spec

VERSION = 5
"""Of all that a client and a server exchange. A client refuses a server with another."""

# These are relative to `/v1`, because vLLM checks the API key only there.
FEATURES_ROUTE = "asyncsdk"
STATS_ROUTE = "asyncsdk/stats"
PREPARE_ROUTE = "asyncsdk/prepare"

KEEP_TOKENS = "asyncsdk_keep_special_tokens"
"""An entry of `chat_template_kwargs`: whether a message's text may become a control token."""
ADDED_SYSTEM = "asyncsdk_added_system"
"""Another: whether the first message adds to the template's default system text."""
SHOWN_TOOLS = "asyncsdk_tools"
"""Another: the definitions of the tools, if the hook enforces the request's tool calls."""
HAS_SCHEMA = "asyncsdk_has_schema"
"""Another, beside those: whether the answer has a constraint."""


class ServerFeatures(BaseModel):
    """The answer of `FEATURES_ROUTE`. Only a server that has the hook gives one."""

    priority: bool
    thinking: bool
    speculates: bool
    default_temperature: float
    tools_notice: str | None = None
    """What to tell a user who passes tools, if their format is not the model's own."""
    version: int = 1
    speculation_limits_sampling: bool = True
    """Whether its vLLM refuses `min_p` and `logit_bias` beside speculation."""


class HookFields(BaseModel):
    """What a request tells `asyncsdk serve` beyond vLLM's own fields, as JSON in `vllm_xargs`.

    The constraint itself stays in vLLM's own field, so that no server can overlook it.
    """

    model_config = ConfigDict(strict=True, extra="forbid")

    options: MaskOptions = {}
    syntax: Literal["lark", "gbnf"] | None = None
    """The language of the constraint, if it is a grammar."""
    is_from_sdk: bool = False
    """If so, the hook's `Enforcement` is sent back, as the stop reason or an error's `param`."""
    source: str | None = Field(default=None, max_length=4_000_000, pattern=r"\S")
    """The text that strings of the format `quote` are copied from."""
    arguments_source: str | None = Field(default=None, max_length=4_000_000, pattern=r"\S")
    """The same for the arguments of tools."""
    greedy: bool = False
    """Whether to use a temperature of 0, unless the model thinks first."""
    answer_tokens: int | None = Field(default=None, ge=1)
    """Takes the place of `max_tokens`, unless the model thinks first."""


class Preparation(BaseModel):
    """The body of `PREPARE_ROUTE`: a constraint to compile ahead of use."""

    spec: Spec
    backend: Backend | None = None
