"""Works out a `ModelFormat` from a tokenizer and what its chat template does.

A model's name is never read, since fine-tunes are renamed. Nor is the template's source, since a
harmless edit would change it. `find_calls` does the same for tool calls.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asyncsdk.formats.find_tool_calls import find_tools
from asyncsdk.formats.model import UNREAD_THOUGHT, ModelFormat, ThoughtFormat
from asyncsdk.formats.samples import (
    ANSWER,
    THOUGHT,
    TOOLS,
    USER,
    Render,
    Samples,
    after_common_start,
    answering,
    calling,
)
from asyncsdk.formats.tokens import Tokens
from asyncsdk.formats.tool_calls import TAG

ON: dict[str, Any] = {"thinking": True, "enable_thinking": True}
OFF: dict[str, Any] = {"thinking": False, "enable_thinking": False}
_THOUGHT_FIELDS = dict.fromkeys(("reasoning", "reasoning_content", "thinking"), THOUGHT)
# For templates that mention markers, or cut them out of earlier turns, but never write a thought.
_USUAL_MARKERS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("Here is my thought process:", "Here is my response:"),
)
# gpt-oss also writes these, unlike its template. A remark before a call counts as a thought.
_OTHER_CHANNELS = {
    "<|channel|>final<|message|>": {
        "<|channel|>commentary<|message|>": True,
        "<|channel|>final <|constrain|>json<|message|>": False,
        "<|channel|>final <|constrain|>JSON<|message|>": False,
        "<|channel|>final json<|message|>": False,
    }
}
_EMPTY_ELEMENT = re.compile(r"(<(\w+)>)(</\2>)")
_BRACKETED = re.compile(r"[<\[].+[>\]]")
_UNKNOWN = re.compile(r"(?i)\W*unk\W*")  # Ordinary text becomes this token too.
_HTML_TAG = re.compile(r"</?[a-z0-9]+>")
_PUNCTUATION = re.compile(r"[^\w\s▁]")


def find_format(
    tokens: Tokens, as_sent: Render, as_given: Render, markers: tuple[str, str] | None = None
) -> ModelFormat:
    """Render a few dozen samples. `markers` override those of the thought. This blocks."""
    samples = Samples(as_sent, as_given, tokens.eos)
    thought = _find_thought(samples, tokens, markers)
    before, has_answer, turn_end = samples.turn(answering()).partition(ANSWER)
    lead = _own_text(before, samples.header(), thought) if has_answer else ""
    header = samples.header(tools=TOOLS)
    # Before the token that stops it, a model may close its answer with one more.
    tail, *later_tags = TAG.findall(turn_end) or [""]
    if not later_tags or (tail in header and not lead.strip()):
        tail = ""

    def write(*arguments: Mapping[str, Any]) -> str:
        text = _own_text(samples.turn(calling(*arguments)), header, thought)
        return _without_turn_end(text.removeprefix(lead), turn_end.removeprefix(tail))

    tools = find_tools(samples, tokens, write)
    if thought and tools.writes_calls:
        with_text = samples.turn(calling({}, content=ANSWER))
        if thought.opening + ANSWER in with_text:  # The text is taken for the thought.
            tools = replace(tools, thought_field="content")
    has_switch = samples.sent(USER, **ON) != samples.sent(USER, **OFF)
    written = [*samples.seen, thought.opening + thought.closing if thought else ""]
    return ModelFormat(
        tokens,
        _control_tokens(tokens, "\0".join(written)),
        tools,
        thought,
        lead,
        tail,
        unfinished=_unfinished(samples, before.removesuffix(lead), turn_end),
        notice=UNREAD_THOUGHT if has_switch and thought is None else None,
    )


def _find_thought(
    samples: Samples, tokens: Tokens, markers: tuple[str, str] | None
) -> ThoughtFormat | None:
    """Find how a thought opens and closes, and whether the model thinks without being asked.

    `markers` are those of a reasoning parser that the user named. They override the template's.
    """
    effort = _effort_switch(samples)
    on = {**ON, "reasoning_effort": effort} if effort else ON
    thought = _written_thought(samples, on) or _mentioned_thought(samples, tokens, on)
    if markers and not (thought and markers[0] in thought.opening):
        thought = ThoughtFormat(*markers)
    if thought is None or (thought.habit == "unknown" and not markers):
        return thought
    if thought.is_opened_by(samples.header()):
        return replace(thought, habit="usual")
    is_usual = samples.sent(USER) == samples.sent(USER, **on)
    return replace(thought, habit="usual" if is_usual else "when asked", effort=effort)


def _effort_switch(samples: Samples) -> str | None:
    """Return the `reasoning_effort` that turns thinking on, if that is the template's switch."""
    default = samples.sent(USER)
    is_off = samples.sent(USER, reasoning_effort="none") == default == samples.sent(USER, **ON)
    can_turn_on = samples.sent(USER, reasoning_effort="high") not in (default, "")
    return "high" if is_off and can_turn_on else None


def _written_thought(samples: Samples, on: dict[str, Any]) -> ThoughtFormat | None:
    """Read the markers from a turn in which the template writes a thought."""
    messages = (answering(**_THOUGHT_FIELDS), calling({}, **_THOUGHT_FIELDS))
    turns = (samples.turn(message, **on) for message in messages)
    before, _, after = next((turn for turn in turns if THOUGHT in turn), "").partition(THOUGHT)
    closing = re.match(rf"\s*(?:{TAG.pattern})", after)
    tags = list(TAG.finditer(before))
    if closing is None or not tags:
        return None
    header = samples.header(**on)
    opening = after_common_start(before, header)
    if not opening.strip():  # The prompt has opened it.
        opening = before[tags[-1].start() :]
    after = after[closing.end() :]
    header_ends = (header[tag.start() :] for tag in TAG.finditer(header))
    bridge = next(filter(after.startswith, header_ends), "")
    between, has_answer, _ = after.removeprefix(bridge).partition(ANSWER)
    lead = between.lstrip("\n")
    gap = between.removesuffix(lead)
    if not has_answer:
        lead = ""
    variants = {}
    if bridge:  # Where a thought is a message of its own, another may follow it.
        variants = {opening: True, **_OTHER_CHANNELS.get(lead, {})}
    return ThoughtFormat(opening, closing[0], bridge, gap, lead, variants=variants)


def _mentioned_thought(
    samples: Samples, tokens: Tokens, on: dict[str, Any]
) -> ThoughtFormat | None:
    """Find markers that the prompt holds, that the template cuts out, or that are tokens."""
    asked, unasked = samples.sent(USER, **on), samples.sent(USER, **OFF)
    prompts = f"{asked}\0{unasked}"
    candidates = list(_USUAL_MARKERS)
    opened = after_common_start(samples.header(**on), samples.turn(answering(), **OFF)).strip()
    if re.fullmatch(r"<[\w:]+>", opened):
        candidates.insert(0, (opened, f"</{opened[1:]}"))
    for opening, closing in candidates:
        inline = answering(content=f"{opening}{THOUGHT}{closing}{ANSWER}")
        history = samples.sent(USER, inline, USER)
        is_mentioned = opening in prompts or closing in prompts
        if is_mentioned or (ANSWER in history and THOUGHT not in history):
            line = "\n" if f"{opening}\n" in prompts or not is_mentioned else ""
            thought = ThoughtFormat(opening + line, line + closing, gap=line * 2)
            if empty := re.search(rf"{re.escape(closing)}(\n*)\Z", unasked):
                thought = replace(thought, gap=empty[1])
            return _with_answer_tags(thought, asked, unasked)
    for opening, closing in candidates:
        if {opening, closing} <= tokens.ids.keys():
            return ThoughtFormat(f"{opening}\n", f"\n{closing}", habit="unknown")
    return None


def _with_answer_tags(thought: ThoughtFormat, asked: str, unasked: str) -> ThoughtFormat:
    """A template may also tell a thinking model to put its answer in tags, such as `<response>`."""
    for lead, _, tail in _EMPTY_ELEMENT.findall(asked):
        if lead not in unasked and not thought.opening.startswith(lead):
            return replace(thought, lead=lead, tail=tail)
    return thought


def _unfinished(samples: Samples, before_answer: str, turn_end: str) -> dict[str, str]:
    """A template may close a turn after results and open none, or omit a last line break."""
    unfinished = {}
    header = before_answer.removesuffix(after_common_start(before_answer, samples.header()))
    if turn_end.strip() and header.startswith(turn_end) and not header.endswith(turn_end):
        unfinished[turn_end] = header.removeprefix(turn_end)
    unthinking = samples.header(**OFF)
    gap = samples.turn(answering(), **OFF).partition(ANSWER)[0].removeprefix(unthinking)
    if unthinking and set(gap) == {"\n"}:
        unfinished[unthinking] = gap
    return unfinished


def _own_text(turn: str, header: str, thought: ThoughtFormat | None) -> str:
    """Remove what the prompt would hold, and any empty thought."""
    rest = after_common_start(turn, header)
    if thought and not thought.bridge:
        rest = rest.rpartition(thought.closing.strip())[2]
    return rest.lstrip("\n")


def _without_turn_end(text: str, turn_end: str) -> str:
    """Remove the token that stops the model. A turn with tool calls may have one of its own."""
    if text.endswith(turn_end):
        return text.removesuffix(turn_end)
    if (first := TAG.search(turn_end)) and first[0] in text:
        return text.rpartition(first[0])[0]
    return re.sub(rf"(?:{TAG.pattern})\s*\Z", "", text)


def _control_tokens(tokens: Tokens, written: str) -> dict[str, int]:
    """Some tokenizers also add words, blanks or HTML tags as tokens. Text is full of those."""

    def is_control(name: str, id_: int) -> bool:
        if _UNKNOWN.fullmatch(name) or len(name) < 2 or not _PUNCTUATION.search(name):
            return False
        is_marker = _BRACKETED.fullmatch(name) and not _HTML_TAG.fullmatch(name)
        return id_ in tokens.special or bool(is_marker) or name in written

    return {name: id_ for name, id_ in tokens.ids.items() if is_control(name, id_)}
