"""The routes and request fields that `asyncsdk serve` adds to vLLM's HTTP API."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from asyncsdk.types import Backend, BackendName, Spec

VERSION = 4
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
"""Another: the `ShownTools` of a request whose tool calls the hook enforces."""


class ShownTools(NamedTuple):
    definitions: Sequence[Mapping[str, Any]]
    has_schema: bool
    """Whether the answer has a constraint."""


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


class GuidanceOptions(BaseModel):
    """How to enforce a request's constraint. It travels in `vllm_xargs`, as JSON.

    The constraint itself stays in vLLM's own field, so that no server can overlook it.
    """

    model_config = ConfigDict(strict=True, extra="forbid")

    backend: Backend | None = None
    while_compiling: BackendName | None = None
    close: bool = False
    """Whether to complete the output when it nears `max_tokens`: `on_limit="close"`."""
    syntax: Literal["lark", "gbnf"] | None = None
    """The language of the constraint, if it is a grammar."""
    report: bool = False
    """Whether to send the hook's report back, as the stop reason or as an error's `param`."""
    source: str | None = Field(default=None, max_length=4_000_000, pattern=r"\S")
    """The text that strings of the format `quote` are copied from."""
    arguments_source: str | None = Field(default=None, max_length=4_000_000, pattern=r"\S")
    """The same for the arguments of tools."""
    thinking_budget: int | None = Field(default=None, ge=0)
    greedy: bool = False
    """Whether to use a temperature of 0, unless the model thinks first."""
    answer_tokens: int | None = Field(default=None, ge=1)
    """Takes the place of `max_tokens`, unless the model thinks first."""


class Preparation(BaseModel):
    """The body of `PREPARE_ROUTE`: a constraint to compile ahead of use."""

    spec: Spec
    backend: Backend | None = None
