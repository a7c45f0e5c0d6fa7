"""`Turn`: what a model may write after one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from asyncsdk.formats.framing import Framing
from asyncsdk.formats.model import ModelFormat, thinking_asked
from asyncsdk.formats.tool_calls import ToolCallRules
from asyncsdk.types import ToolUse

_PROMPT_END_TOKENS = 24  # More than any empty thought and its header have.


@dataclass(frozen=True)
class Turn:
    """Whether a thought is open belongs to each prompt, and not to the template.

    Attributes:
        framing: `None` if the answer is all that the model writes.
        tool_calls: `None` if the request has no tools.
        thinks: Whether a thought is to be expected, and not only allowed.
    """

    format: ModelFormat
    framing: Framing | None = None
    tool_calls: ToolCallRules | None = None
    thinks: bool = False

    @classmethod
    def after(
        cls,
        prompt: Sequence[int],
        format: ModelFormat,
        template_arguments: Mapping[str, Any],
        tools: ToolUse | None = None,
        *,
        has_schema: bool = False,
        is_raw: bool = False,
    ) -> Self:
        framing = _framing(prompt, format, template_arguments)
        if is_raw:  # No template has a claim to the blanks that continue such a prompt.
            framing = replace(framing, skips_lines=False, lead=framing.lead.strip())
        if tools and tools.required:  # No answer is to come, but a call may follow a space too.
            lead = framing.lead if framing.lead.isspace() else ""
            openings = {marker: True for marker, opens in framing.variants.items() if opens}
            framing = replace(framing, lead=lead, lead_after_thought="", variants=openings)
        is_usual = format.thought is not None and format.thought.habit == "usual"
        thinks = framing.is_open or (is_usual and bool(framing.opening))
        calls = _call_rules(tools, format, has_schema) if tools else None
        is_bare = framing.start.phase == "answer" and not framing.tail
        markers = (text for text in vars(framing).values() if isinstance(text, str))
        framing = replace(framing, tokens=format.control_tokens_in(*markers, *framing.variants))
        return cls(format, None if is_bare else framing, calls, thinks)


def _framing(prompt: Sequence[int], format: ModelFormat, arguments: Mapping[str, Any]) -> Framing:
    thought = format.thought
    continues = arguments.get("continue_final_message")
    continues = continues or arguments.get("add_generation_prompt") is False
    plain = Framing(lead="" if continues else format.lead, tail=format.tail)
    if thought is None:
        return plain
    end = format.tokens.text(prompt[-_PROMPT_END_TOKENS:])
    thinking = replace(
        plain,
        closing=thought.closing.lstrip("\n") + thought.bridge,
        ends_line=thought.closing.startswith("\n"),
        lead_after_thought=thought.lead,
        tail=thought.tail or format.tail,
        variants=thought.variants,
    )
    opening = thought.opening.strip("\n")
    if thought.is_opened_by(end) or (continues and _last_control_token(prompt, format) == opening):
        return replace(thinking, is_open=True)
    if continues or (thought.lead and end.endswith(thought.lead)):
        return replace(plain, lead="")
    plain = replace(plain, skips_lines=format.can_think and not end.endswith("\n"))
    # A marker of plain text could begin an answer, so it counts only where a thought is expected.
    is_likely = thought.habit == "usual" or format.control_tokens_in(opening)
    if thought.is_closed_by(end) or thinking_asked(arguments) is False or not is_likely:
        return plain
    return replace(thinking, opening=opening, skips_lines=plain.skips_lines)


def _last_control_token(prompt: Sequence[int], format: ModelFormat) -> str | None:
    names = map(format.tokens.names.get, reversed(prompt))
    return next((name for name in names if name in format.control_tokens), None)


def _call_rules(tools: ToolUse, format: ModelFormat, has_schema: bool) -> ToolCallRules | None:
    if has_schema and not tools.definitions:  # The answer's schema says all that there is to say.
        return None
    calls = format.tools.calls
    return ToolCallRules(
        calls,
        tools.callable_schemas(),
        several=tools.several and calls.separator is not None,
        allows_text=not (has_schema or tools.required),
        tokens=format.control_tokens_in(*calls.texts()),
        source=tools.source,
    )
