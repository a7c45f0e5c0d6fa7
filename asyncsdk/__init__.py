"""Typed, streaming, structured generation on an embedded vLLM engine."""

from asyncsdk.batch.job import Outcome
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
from asyncsdk.schemas.forms import Choice, Grammar, Quote, Regex
from asyncsdk.tasks.evaluation.report import Report
from asyncsdk.tasks.examples import Examples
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
