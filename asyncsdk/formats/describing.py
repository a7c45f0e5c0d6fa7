"""Puts a `ModelFormat` into words, for `asyncsdk explain`."""

from typing import Any

from asyncsdk.formats.model import OVERRIDE_THINKING, ModelFormat

_HABITS = {
    "usual": "expected, unless thinking=False",
    "when asked": "with thinking=True",
    "unknown": "not expected, but read if the model writes one",
}
_ORIGINS = {
    "template": "as the template writes them",
    "known": "in the format that goes with the model's tags",
    "fallback": "in the SDK's plain format",
}
_SYSTEM_MESSAGES = {
    "anywhere": "anywhere",
    "first": "the first only; a later one joins the next user message",
    "nowhere": "none; each joins the next user message",
}
_MOST_TOKENS_LISTED = 12


def facts_of(format: ModelFormat) -> dict[str, Any]:
    """Return what was found, as plain data."""
    thought, tools = format.thought, format.tools
    example = None
    if thought is not None:
        answer = f"{thought.lead}ANSWER{thought.tail or format.tail}"
        example = f"{thought.opening}THOUGHT{thought.closing}{thought.bridge}{thought.gap}{answer}"
    return {
        "thinking": thought and thought.habit,
        "turn_with_thought": example,
        "turn": f"{format.lead}ANSWER{format.tail}",
        "tool_format": tools.source,
        "tool_calls": tools.calls.example(),
        "parallel_calls": tools.calls.separator is not None,
        "system_messages": format.system_support,
        "control_tokens": list(format.control_tokens),
        "notices": [notice for notice in (format.notice, tools.notice) if notice],
    }


def describe(format: ModelFormat) -> str:
    facts, thought, tools = facts_of(format), format.thought, format.tools
    lines = [f"Answer: {facts['turn']!r}"]
    if thought is None:
        lines.append(f"Thinking: none found. {OVERRIDE_THINKING} if the model thinks.")
    else:
        lines += [f"Thinking: {_HABITS[thought.habit]}", f"  {facts['turn_with_thought']!r}"]
    how_many = "several" if facts["parallel_calls"] else "one"
    tokens = " ".join(list(format.control_tokens)[:_MOST_TOKENS_LISTED])
    if (more := len(format.control_tokens) - _MOST_TOKENS_LISTED) > 0:
        tokens += f" and {more:,} more"
    lines += [
        f"Tool calls: {_ORIGINS[tools.source]}, {how_many} in a turn",
        f"  {facts['tool_calls']!r}",
        f"System messages: {_SYSTEM_MESSAGES[format.system_support]}",
        f"Control tokens, which no text can become: {tokens}",
        *(f"Note: {notice}" for notice in facts["notices"]),
    ]
    return "\n".join(lines)
