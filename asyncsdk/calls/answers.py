"""Turns a finished output into a validated answer, or into the error that says why not."""

from collections.abc import Set
from typing import Any, NamedTuple

from asyncsdk.calls.tools import Toolbox
from asyncsdk.errors import InvalidOutputError, TruncatedOutputError
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.types import Options, Summary, ToolCall
from asyncsdk.types.paths import Path


class Output(NamedTuple):
    text: str
    reasoning: str | None
    tool_calls: list[tuple[str, str]]
    """The name of each, and its arguments as the model wrote them."""
    summary: Summary
    context_length: int | None


class Answer(NamedTuple):
    text: str
    """The output's, unless closing has left out its unfinished end."""
    value: Any
    changed: Set[Path] = frozenset()
    """The fields that closing ended early or left out."""
    tool_calls: tuple[ToolCall, ...] = ()
    """Those that the model made in place of giving a value."""


async def answer_in(
    output: Output,
    constraint: Constraint | None,
    tools: Toolbox | None,
    source: str | None,
    options: Options,
) -> Answer:
    text, reasoning, tool_calls, summary, _ = output
    needs_tool_call = tools is not None and tools.required
    is_whole = summary.finish_reason == "stop"
    if not is_whole:
        is_unanswered = tool_calls or needs_tool_call or (reasoning and not text.strip())
        if is_unanswered or (constraint and options.get("on_limit") != "close"):
            raise _truncated(output, options)
    if tools and tool_calls:
        return Answer(text, None, tool_calls=await _valid_tool_calls(output, tools, options))
    if needs_tool_call:
        raise InvalidOutputError("The model called no tool, and `tool_choice` requires one.")
    if constraint is None:
        if reasoning and not (text or options.get("stop")):
            message = "The model ended its turn with a thought, and wrote no answer."
            raise InvalidOutputError(message)
        return Answer(text, text, {()} if summary.closed_at else set())
    if is_whole and not summary.closed_at:
        return Answer(text, await constraint.validate(text, source))

    from asyncsdk.calls.closing import what_is_left  # Slow to import.

    kept = await what_is_left(constraint, text, source, summary.closed_at, is_whole=is_whole)
    if kept is None:
        raise _truncated(output, options)
    return Answer(kept.text, kept.value, kept.changed)


async def _valid_tool_calls(
    output: Output, tools: Toolbox, options: Options
) -> tuple[ToolCall, ...]:
    tool_calls = [await tools.validate(name, arguments) for name, arguments in output.tool_calls]
    if output.summary.closed_at:
        from asyncsdk.calls.closing import may_lack_arguments  # Slow to import.

        name, arguments = output.tool_calls[-1]
        if may_lack_arguments(tools.constraints[name], arguments):
            raise _truncated(output, options)
    return tuple(tool_calls)


def _truncated(output: Output, options: Options) -> TruncatedOutputError:
    usage, context = output.summary.usage, output.context_length
    if context and usage.prompt_tokens + usage.completion_tokens >= context:
        remedy = (
            f"The prompt takes {usage.prompt_tokens:,} of the context's {context:,} tokens. "
            'Shorten it, raise max_model_len, or for a conversation pass on_overflow="trim".'
        )
    elif output.reasoning and "thinking_budget" in options:
        remedy = "Raise max_tokens, or lower `thinking_budget`, which counts towards it."
    elif options.get("on_limit") == "close":
        remedy = "Raise max_tokens: no valid ending fits without changing a value."
    elif output.reasoning:
        remedy = "The thinking counts too: raise max_tokens, or limit it with `thinking_budget`."
    else:
        remedy = 'Raise max_tokens or shorten the prompt (or pass on_limit="close").'
    tokens = usage.completion_tokens
    return TruncatedOutputError(f"The output was cut off after {tokens} tokens. {remedy}")
