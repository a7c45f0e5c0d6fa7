"""`ModelFormat`: all that the SDK knows of how one model writes and reads its turns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from asyncsdk.formats.tokens import Tokens
from asyncsdk.formats.tool_calls import ToolCallFormat

SystemSupport = Literal["anywhere", "first", "nowhere"]
"""Where in a conversation a chat template shows a system message."""

OVERRIDE_THINKING = "Name one of vLLM's parsers with `reasoning_parser`"
UNREAD_THOUGHT = (
    "This model seems to think, but its chat template shows no markers of a thought. So all that "
    f"it writes is taken for its answer. {OVERRIDE_THINKING} to change that."
)


@dataclass(frozen=True)
class ThoughtFormat:
    """A thought is `opening`, its text and `closing`. The answer follows `bridge` and `gap`.

    Attributes:
        opening: As the model writes it, with any line breaks around it.
        closing: With any line break before it.
        bridge: The header of a new message, in a format that gives the thought one of its own.
        lead: Starts the answer after a thought.
        tail: Ends such an answer.
        habit: `"usual"` if the model thinks unless told not to, and `"when asked"` if it must be
            told to. `"unknown"` if only the tokenizer has the markers.
        variants: Other markers that may start a message, each with whether that is a thought.
        effort: The `reasoning_effort` that turns thinking on, if that is the template's switch.
    """

    opening: str
    closing: str
    bridge: str = ""
    gap: str = "\n\n"
    lead: str = ""
    tail: str = ""
    habit: Literal["usual", "when asked", "unknown"] = "usual"
    variants: Mapping[str, bool] = field(default_factory=dict)
    effort: str | None = None

    def is_opened_by(self, prompt: str) -> bool:
        return prompt.rstrip("\n").endswith(self.opening.strip("\n"))

    def is_closed_by(self, prompt: str) -> bool:
        # With a bridge, every prompt ends as a thought does.
        closed = self.opening + self.closing + self.bridge if self.bridge else self.closing
        return prompt.replace("\n", "").endswith(closed.replace("\n", ""))


@dataclass(frozen=True)
class ToolFormat:
    """How calls are written, and how much of that the chat template does itself.

    Attributes:
        source: `"template"` if the template's own calls showed the format, `"known"` if it names a
            tag whose format is known, and `"fallback"` if the SDK's plain format is used.
        shows_tools: Whether the template lists the tools.
        writes_calls: Whether it shows the calls of earlier turns.
        shows_results: Whether it has a place for their results.
        takes_text: Whether text beside calls is accepted, and not moved behind their results.
        thought_field: The field from which it shows the thought that came before calls.
        definition_tags: What encloses the tools in a system message, if the SDK lists them.
    """

    calls: ToolCallFormat
    source: Literal["template", "known", "fallback"]
    shows_tools: bool = False
    writes_calls: bool = False
    shows_results: bool = False
    takes_text: bool = True
    thought_field: Literal["reasoning", "content"] | None = None
    definition_tags: tuple[str, str] | None = None

    @property
    def notice(self) -> str | None:
        if self.source != "fallback":
            return None
        return (
            "This model's chat template shows no format for tool calls, so the tools are described "
            "in the system message, and calls are a JSON list in <tool_call> tags. If the model "
            "was trained on another format, pass a `tokenizer` whose template writes it."
        )


@dataclass(frozen=True)
class ModelFormat:
    """Found once for each chat template. Rendering, masks, reading and `explain` all use it.

    Attributes:
        control_tokens: The tokens that a message's text must not become, with their ids.
        lead: What the model writes before an answer that follows no thought.
        tail: What it writes after the answer, before the end of its turn.
        unfinished: Ends of a prompt at which the template stops short, and what they lack.
        notice: Set if the template shows signs of thinking in a format that was not found.
    """

    tokens: Tokens
    control_tokens: Mapping[str, int]
    tools: ToolFormat
    thought: ThoughtFormat | None = None
    lead: str = ""
    tail: str = ""
    system_support: SystemSupport = "anywhere"
    unfinished: Mapping[str, str] = field(default_factory=dict)
    notice: str | None = None

    @property
    def can_think(self) -> bool:
        return self.thought is not None and self.thought.habit != "unknown"

    def control_tokens_in(self, *texts: str) -> dict[str, int]:
        joined = "\0".join(texts)
        return {name: id_ for name, id_ in self.control_tokens.items() if name in joined}

    def prefill(self, prompt: str, thinking: bool | None, *, has_tools: bool) -> str:
        """Return what to add to a prompt, so that it opens a turn and heeds `thinking`."""
        rest = next((rest for end, rest in self.unfinished.items() if prompt.endswith(end)), "")
        return rest + self._thought_prefill(prompt[-200:] + rest, thinking, has_tools)

    def _thought_prefill(self, prompt: str, thinking: bool | None, has_tools: bool) -> str:
        thought = self.thought
        if thought is None or thinking is None or not self.can_think:
            return ""
        is_open = thought.is_opened_by(prompt)
        if thought.is_closed_by(prompt):
            return ""
        if thinking:
            return "" if is_open else thought.opening
        if not is_open and thought.habit != "usual":
            return ""
        # Labels are scored right after the prompt, so it goes as far as the answer's start.
        ending = (
            thought.closing + thought.bridge + thought.gap + ("" if has_tools else thought.lead)
        )
        return ending if is_open else thought.opening + ending


def thinking_asked(template_arguments: Mapping[str, Any]) -> bool | None:
    """Return whether a request turns thinking on or off. Templates read one name or the other."""
    given = template_arguments.get("enable_thinking", template_arguments.get("thinking"))
    return given if isinstance(given, bool) else None
