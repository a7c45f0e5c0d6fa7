"""The plain data that every layer shares. Of the package, it imports only `display`."""

from asyncsdk.types.events import (
    Delta,
    Event,
    FinishReason,
    Logprob,
    Partial,
    Summary,
    ToolCall,
    ToolCallPiece,
    ToolResult,
    Usage,
)
from asyncsdk.types.examples import ExamplePool, Neighbour, Pair
from asyncsdk.types.images import Image
from asyncsdk.types.messages import Message, Prompt, PromptInput
from asyncsdk.types.options import DEFAULT_MAX_TOKENS, LoRA, MaskOptions, Options
from asyncsdk.types.request import Deadline, Request
from asyncsdk.types.result import Evidence, Rendering, Result, Stats
from asyncsdk.types.spec import Backend, BackendName, Kind, Plan, Rule, Spec
from asyncsdk.types.tools import Step, ToolUse

__all__ = [
    "DEFAULT_MAX_TOKENS",
    "Backend",
    "BackendName",
    "Deadline",
    "Delta",
    "Event",
    "Evidence",
    "ExamplePool",
    "FinishReason",
    "Image",
    "Kind",
    "LoRA",
    "Logprob",
    "MaskOptions",
    "Message",
    "Neighbour",
    "Options",
    "Pair",
    "Partial",
    "Plan",
    "Prompt",
    "PromptInput",
    "Rendering",
    "Request",
    "Result",
    "Rule",
    "Spec",
    "Stats",
    "Step",
    "Summary",
    "ToolCall",
    "ToolCallPiece",
    "ToolResult",
    "ToolUse",
    "Usage",
]
