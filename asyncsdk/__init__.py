"""Typed, streaming, structured generation on an embedded vLLM engine."""

import sys

from asyncsdk import calls, types
from asyncsdk.batch.outcome import Outcome
from asyncsdk.blocking import BlockingClient
from asyncsdk.calls.stream import Stream
from asyncsdk.client import Client
from asyncsdk.engines.args import EngineArgs
from asyncsdk.errors import (
    AsyncSDKError,
    ClosedError,
    ConfigError,
    EngineDeadError,
    EngineError,
    EngineStartError,
    InvalidOutputError,
    OutputError,
    OverloadedError,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from asyncsdk.schemas.forms import Choice, Grammar, Regex
from asyncsdk.schemas.quote import Quote
from asyncsdk.tasks.examples import Examples
from asyncsdk.tasks.report import Report
from asyncsdk.types import (
    Delta,
    Evidence,
    Image,
    Logprob,
    LoRA,
    Options,
    Partial,
    Plan,
    Result,
    Rule,
    Stats,
    Step,
    ToolCall,
    Usage,
)

__version__ = "0.1.0"

# Where these classes used to be defined. Imports and pickles that name the old modules still work.
sys.modules.update(
    {f"{__name__}.{name}": types for name in ("options", "prompts", "result", "schemas.spec")}
    | {f"{__name__}.stream": calls.stream}
)

__all__ = [
    "AsyncSDKError",
    "BlockingClient",
    "Choice",
    "Client",
    "ClosedError",
    "ConfigError",
    "Delta",
    "EngineArgs",
    "EngineDeadError",
    "EngineError",
    "EngineStartError",
    "Evidence",
    "Examples",
    "Grammar",
    "Image",
    "InvalidOutputError",
    "LoRA",
    "Logprob",
    "Options",
    "Outcome",
    "OutputError",
    "OverloadedError",
    "Partial",
    "Plan",
    "Quote",
    "Regex",
    "Report",
    "RequestError",
    "Result",
    "Rule",
    "SchemaError",
    "Stats",
    "Step",
    "Stream",
    "ToolCall",
    "TruncatedOutputError",
    "Usage",
]
