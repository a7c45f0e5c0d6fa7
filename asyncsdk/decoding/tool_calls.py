"""The mask of a turn with tools: a grammar for the calls, and its union with the answer's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from asyncsdk.decoding.backends.base import Compiled, Matcher
from asyncsdk.decoding.backends.llguidance import lark_for
from asyncsdk.decoding.vocabulary import Mask, Vocabulary
from asyncsdk.protocol.tool_calls import CallRules
from asyncsdk.schemas.programs import Hints, Program

_TAG_STEM = len("<tool")


def calls_program(rules: CallRules, arguments: Mapping[str, Program]) -> Program:
    """Write a turn in llguidance's Lark, given the program of each tool's arguments."""
    opening, infix, separator, closing = rules.format
    trigger = rules.format.tag or opening
    before = "ANY" if rules.allows_text and rules.format.tag else '""'
    lines = ["ANY: /(?s:.*)/", f"TO_CALLS: {before} {_literal(trigger)}"]
    turns = []
    if rules.allows_text:
        # With no tool left to call, a model that tries would write a broken call as its answer.
        stem = trigger[:_TAG_STEM] if rules.format.tag else trigger
        near_miss = "" if arguments else f" & ~(/\\s*/ {_literal(stem)} ANY)"
        lines.append(f"TEXT: ANY & ~(TO_CALLS ANY){near_miss}")
        turns.append("TEXT")
    if arguments:
        more = f"({_literal(separator)} call)*" if rules.several and separator else ""
        rest_of_opening = _literal(opening.removeprefix(trigger))
        turns.append(f"HEAD {rest_of_opening} call {more} {_literal(closing)}")
        lines.append("HEAD: TO_CALLS & ~(TO_CALLS /(?s:.+)/)")
        calls = [f"{_literal(name + infix)} tool_{at}" for at, name in enumerate(arguments)]
        lines.append(f"call: {' | '.join(calls)}")
        for at, program in enumerate(arguments.values()):
            lines.append(f"tool_{at}: %lark {{\n{lark_for(program)}\n}}")

    hints = _joined([program.hints for program in arguments.values()])
    # The token that opens a call commits the model to all of it.
    shortest_call = len(rules.format.write([(max(arguments, key=len, default=""), "{}")]))
    reach = hints.reach + shortest_call + max(map(len, hints.tails), default=0)
    return Program(
        "lark",
        "\n".join([f"start: {' | '.join(turns)}", *lines]),
        hints=hints._replace(reach=reach),
        json_from=trigger.encode(),
    )


def calls_or_answer(calls: Compiled, answer: Compiled, vocabulary: Vocabulary) -> Compiled:
    """Allow whatever either allows. One grammar could not, as its lexer would pick a side."""
    is_json = answer.program.kind == "json"
    answer_mask = vocabulary.one_line_mask if is_json else vocabulary.text_mask
    program = replace(
        calls.program,
        hints=_joined([calls.program.hints, answer.program.hints]),
        json_from=b"" if is_json else calls.program.json_from,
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
    )


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
