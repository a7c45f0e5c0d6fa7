"""The mask of a turn with tools: a grammar for the calls, and its union with the answer's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from asyncsdk.decoding.backends.base import Compiled, Matcher
from asyncsdk.decoding.backends.llguidance import lark_for
from asyncsdk.decoding.member_grammar import ANY, by_character, members_lark
from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.formats.tool_calls import (
    CALL_ID,
    NAME,
    TAG,
    ToolCallFormat,
    ToolCallRules,
    pattern_of,
)
from asyncsdk.schemas.json.as_grammar import literal
from asyncsdk.schemas.programs import Hints, Program

_TAG_STEM = len("<tool")


def calls_program(rules: ToolCallRules, arguments: Mapping[str, Program]) -> Program:
    """Write a turn in llguidance's Lark, given the program of each tool's arguments."""
    format = rules.format
    starts = format.starts(arguments or [""])
    triggers = {start.trigger: start.is_tag and rules.allows_text for start in starts}
    heads = [f"({ANY * anywhere} {literal(trigger)})" for trigger, anywhere in triggers.items()]
    lines = [f"TO_CALLS: {' | '.join(heads)}"]
    turns = []
    if rules.allows_text:
        near_miss = "" if arguments else f" & ~(/\\s*/ {_like_a_call(format)} {ANY})"
        lines.append(f"TEXT: {ANY} & ~(TO_CALLS {ANY}){near_miss}")
        turns.append("TEXT")
    if arguments:
        tools = {name: f"tool_{at}" for at, name in enumerate(arguments)}
        head_names = {trigger: f"HEAD_{at}" for at, trigger in enumerate(triggers)}
        for name, head, anywhere in zip(head_names.values(), heads, triggers.values(), strict=True):
            lines.append(f"{name}: {head}" + " & ~(TO_CALLS /(?s:.+)/)" * anywhere)
        first = (
            f"{head_names[trigger]} {_fixed(text.removeprefix(trigger), format)} {tools[name]}"
            for trigger, _, text, name in starts
        )
        lines.append(f"first: {' | '.join(first)}")
        more = ""
        if rules.several and format.separator is not None:
            later = (f"{_fixed(format.head(name), format)} {tool}" for name, tool in tools.items())
            more = f"({_fixed(format.separator, format)} ({' | '.join(later)}))*"
        # Otherwise a last line break would commit the model to the separator, and to another call.
        closings = (_fixed(format.closing + end, format) for end in ("", "\n"))
        turns.append(f"first {more} ({' | '.join(closings)})")
        for tool, program in zip(tools.values(), arguments.values(), strict=True):
            lark = members_lark(program, format.members) if format.members else lark_for(program)
            lines.append(f"{tool}: %lark {{\n{lark}\n}}")
    return Program(
        "lark",
        "\n".join([f"start: {' | '.join(turns)}", *lines]),
        hints=_hints(format, arguments),
        json_from=None if format.members else _first_mark(format).encode(),
        calls_have_quotes=rules.source is not None,
    )


def _first_mark(format: ToolCallFormat) -> str:
    tag = TAG.match(format.opening)
    return tag[0] if tag else format.opening or "{"


def _like_a_call(format: ToolCallFormat) -> str:
    """With no tool left to call, a model that tries would write a broken call as its answer."""
    start, *_ = format.starts([NAME])
    if start.is_tag:
        return literal(start.trigger[:_TAG_STEM])
    return "/" + pattern_of(start.trigger).replace(NAME, r"[\w.-]+") + "/"


def _fixed(text: str, format: ToolCallFormat) -> str:
    if CALL_ID in text:
        return f"/{pattern_of(text)}/"
    return by_character(text) if format.members else literal(text)


def _hints(format: ToolCallFormat, arguments: Mapping[str, Program]) -> Hints:
    hints = _joined([program.hints for program in arguments.values()])
    # The token that opens a call commits the model to all of it.
    shortest_call = len(format.write([(max(arguments, key=len, default=""), "{}")]))
    longest_tail = max(hints.tails, key=len, default=b"")
    reach = hints.reach + shortest_call + len(longest_tail)
    if (members := format.members) is None:
        return hints._replace(reach=reach)
    around_value = len(
        members.between + members.assign_text + members.value_end + 2 * members.quote
    )
    return Hints(
        reach=reach + around_value * (1 + longest_tail.count(b'": ')),
        value_end=(members.value_end or members.quote).encode(),
        after_values=(members.last + format.closing).encode(),
    )


def calls_or_answer(calls: Compiled, answer: Compiled, vocabulary: Vocabulary) -> Compiled:
    """Allow whatever either allows. One grammar could not, as its lexer would pick a side."""
    is_json = answer.program.kind == "json"
    answer_mask = vocabulary.one_line_mask if is_json else vocabulary.text_mask
    program = replace(
        calls.program,
        hints=_joined([calls.program.hints, answer.program.hints]),
        json_from=b"" if is_json and calls.program.json_from else calls.program.json_from,
    )
    return Compiled(
        answer.backend,
        program,
        lambda: _Either(calls.new_matcher(), answer.new_matcher(), answer_mask),
        calls.size + answer.size,
    )


class _Either(Matcher):
    """Follows two matchers. Each stops at the first token that it refuses, until a rollback."""

    def __init__(self, calls: Matcher, answer: Matcher, answer_mask: Mask) -> None:
        self._answer, self._answer_mask = answer, answer_mask
        self._taken = {calls: 0, answer: 0}
        self._length = 0

    def consume(self, tokens: Sequence[int]) -> int:
        for matcher in self._current():
            self._taken[matcher] += matcher.consume(tokens)
        before, self._length = self._length, max(self._taken.values())
        return self._length - before

    def validate(self, tokens: Sequence[int]) -> int:
        return max(matcher.validate(tokens) for matcher in self._current())

    def rollback(self, count: int) -> None:
        self._length -= count
        for matcher, taken in self._taken.items():
            if taken > self._length:
                matcher.rollback(taken - self._length)
                self._taken[matcher] = self._length

    def fill(self, mask: Mask) -> None:
        mask[:] = 0
        own = np.zeros_like(mask)
        for matcher in self._current():
            if not matcher.must_end():
                matcher.fill(own)
                mask |= own & self._answer_mask if matcher is self._answer else own

    def is_complete(self) -> bool:
        return any(matcher.is_complete() for matcher in self._current())

    def must_end(self) -> bool:
        return all(matcher.must_end() for matcher in self._current())

    def forced(self) -> bytes:
        first, *others = self._current()
        return b"" if others else first.forced()

    def _current(self) -> list[Matcher]:
        return [matcher for matcher, taken in self._taken.items() if taken == self._length]


def _joined(hints: Sequence[Hints]) -> Hints:
    return Hints(
        tuple(sorted({tail for each in hints for tail in each.tails}, key=lambda t: (len(t), t))),
        tuple(example for each in hints for example in each.examples),
        max((each.reach for each in hints), default=0),
        max((each.optional_keys for each in hints), default=0),
        value_end=max((each.value_end for each in hints), default=b""),
        after_values=max((each.after_values for each in hints), default=b""),
    )
