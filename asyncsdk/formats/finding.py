"""Works out a `ModelFormat` from a tokenizer and what its chat template does.

A model's name is never read, since fine-tunes are renamed. Nor is the template's source, since a
harmless edit would change it.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asyncsdk.formats.calls import TAG
from asyncsdk.formats.find_calls import find_tools, shows_text_as_thought
from asyncsdk.formats.find_thoughts import OFF, ON, find_thought
from asyncsdk.formats.model import UNREAD_THOUGHT, ModelFormat, ThoughtFormat
from asyncsdk.formats.samples import (
    ANSWER,
    TOOLS,
    USER,
    Render,
    Samples,
    after_common_start,
    answering,
    calling,
)
from asyncsdk.formats.tokens import Tokens

_BRACKETED = re.compile(r"[<\[].+[>\]]")
_UNKNOWN = re.compile(r"(?i)\W*unk\W*")  # Ordinary text becomes this token too.
_HTML_TAG = re.compile(r"</?[a-z0-9]+>")
_PUNCTUATION = re.compile(r"[^\w\s▁]")


def find_format(
    tokens: Tokens, as_sent: Render, as_given: Render, markers: tuple[str, str] | None = None
) -> ModelFormat:
    """Render a few dozen samples. `markers` override those of the thought. This blocks."""
    samples = Samples(as_sent, as_given, tokens.eos)
    thought = find_thought(samples, tokens, markers)
    before, has_answer, turn_end = samples.turn(answering()).partition(ANSWER)
    lead = _own_part(before, samples.header(), thought) if has_answer else ""
    header = samples.header(tools=TOOLS)
    # Before the token that stops it, a model may close its answer with one more.
    tail, *later_tags = TAG.findall(turn_end) or [""]
    if not later_tags or (tail in header and not lead.strip()):
        tail = ""

    def write(*arguments: Mapping[str, Any]) -> str:
        calls = _own_part(samples.turn(calling(*arguments)), header, thought)
        return _without_turn_end(calls.removeprefix(lead), turn_end.removeprefix(tail))

    tools = find_tools(samples, tokens, write)
    if thought and tools.writes_calls and shows_text_as_thought(samples, thought):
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


def _own_part(turn: str, header: str, thought: ThoughtFormat | None) -> str:
    """Remove what the prompt would hold, and any empty thought."""
    rest = after_common_start(turn, header)
    if thought and not thought.bridge:
        rest = rest.rpartition(thought.closing.strip())[2]
    return rest.lstrip("\n")


def _without_turn_end(calls: str, turn_end: str) -> str:
    """Remove the token that stops the model. A turn with calls may have one of its own."""
    if calls.endswith(turn_end):
        return calls.removesuffix(turn_end)
    if (first := TAG.search(turn_end)) and first[0] in calls:
        return calls.rpartition(first[0])[0]
    return re.sub(rf"(?:{TAG.pattern})\s*\Z", "", calls)


def _control_tokens(tokens: Tokens, written: str) -> dict[str, int]:
    """Some tokenizers also add words, blanks or HTML tags as tokens. Text is full of those."""

    def is_control(name: str, id_: int) -> bool:
        if _UNKNOWN.fullmatch(name) or len(name) < 2 or not _PUNCTUATION.search(name):
            return False
        is_marker = _BRACKETED.fullmatch(name) and not _HTML_TAG.fullmatch(name)
        return id_ in tokens.special or bool(is_marker) or name in written

    return {name: id_ for name, id_ in tokens.ids.items() if is_control(name, id_)}
