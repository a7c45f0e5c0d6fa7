"""Typed, streaming, structured generation on an embedded vLLM engine."""

from asyncsdk.batch.outcome import Outcome
from asyncsdk.blocking import BlockingClient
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
from asyncsdk.options import LoRA, Options
from asyncsdk.result import Delta, Logprob, Result, Stats, Usage
from asyncsdk.schemas.forms import Choice, Grammar, Regex
from asyncsdk.schemas.partial import Partial
from asyncsdk.schemas.spec import Plan, Rule
from asyncsdk.stream import Stream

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
    "Grammar",
    "InvalidOutputError",
    "LoRA",
    "Logprob",
    "Options",
    "Outcome",
    "OutputError",
    "OverloadedError",
    "Partial",
    "Plan",
    "Regex",
    "RequestError",
    "Result",
    "Rule",
    "SchemaError",
    "Stats",
    "Stream",
    "TruncatedOutputError",
    "Usage",
]
