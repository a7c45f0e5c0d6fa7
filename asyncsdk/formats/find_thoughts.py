"""Finds how a model's thought opens and closes, and whether it thinks without being asked."""

import re
from dataclasses import replace
from typing import Any

from asyncsdk.formats.calls import TAG
from asyncsdk.formats.model import ThoughtFormat
from asyncsdk.formats.samples import (
    ANSWER,
    THOUGHT,
    USER,
    Samples,
    after_common_start,
    answering,
    calling,
)
from asyncsdk.formats.tokens import Tokens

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


def find_thought(
    samples: Samples, tokens: Tokens, markers: tuple[str, str] | None
) -> ThoughtFormat | None:
    """`markers` are those of a reasoning parser that the user named. They win."""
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
    lead = lead if has_answer else ""
    # Where a thought is a message of its own, another may follow it.
    variants = {opening: True, **_OTHER_CHANNELS.get(lead, {})} if bridge else {}
    return ThoughtFormat(opening, closing[0], bridge, gap, lead, variants=variants)


def _mentioned_thought(
    samples: Samples, tokens: Tokens, on: dict[str, Any]
) -> ThoughtFormat | None:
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
