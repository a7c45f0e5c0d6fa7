"""Judges an output that `on_limit="close"` has closed, or that reached `max_tokens` despite it.

Closing may end free text or a list, and leave out what is optional. It must not shorten or make up
an exact value: a number, a quote or an enum's member. `decoding/closing.py` is the engine's half.
"""

import json
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from asyncsdk.errors import InvalidOutputError
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.schemas.json import Fitting, Shape, branches_of
from asyncsdk.schemas.source import Source
from asyncsdk.schemas.values import as_written
from asyncsdk.support.json_text import JsonScanner, Mark, marks_in
from asyncsdk.types.paths import Path
from asyncsdk.types.spec import Spec

_MAX_WORDS_LEFT_OUT = 8
_NUMBER_CHARACTERS = "0123456789.,'"


class Kept(NamedTuple):
    """What can be kept of an output."""

    text: str
    value: Any
    changed: set[Path]
    """The fields that closing ended early or left out."""


async def what_is_left(
    constraint: Constraint,
    text: str,
    source: str | None,
    closed_at: Sequence[int],
    *,
    is_whole: bool,
) -> Kept | None:
    """Return as much of the output as can be kept, or `None` if none of it can."""
    shape = constraint.shape
    if shape is None:
        return await _left_of_text(constraint, text, source, is_whole=is_whole)
    if is_whole:
        value = await constraint.validate(text, source)
        changes = _Changes(shape, text, closed_at, value)
        if changes.made_up_at is None:
            return Kept(text, value, changes.paths)
        text = text[: changes.made_up_at + 1]
    for cut in _cuts(text):
        with suppress(InvalidOutputError):
            value = await constraint.validate(cut.text, source)
            offsets = [*(offset for offset in closed_at if offset < cut.offset), cut.offset]
            changes = _Changes(shape, cut.text, offsets, value)
            if changes.made_up_at is None and cut.begun not in changes.left_out:
                return Kept(cut.text, value, changes.paths)
    return None


async def _left_of_text(
    constraint: Constraint, text: str, source: str | None, *, is_whole: bool
) -> Kept | None:
    """Judge an output that is not JSON. A label is an exact value, so closing cannot choose one."""
    if is_whole:
        value = await constraint.validate(text, source)
        return None if constraint.labels else Kept(text, value, {()})
    if constraint.labels:
        return None
    for start in _whole_word_starts(text, constraint.spec):
        with suppress(InvalidOutputError):
            return Kept(start, await constraint.validate(start, source), {()})
    return None


def may_lack_arguments(constraint: Constraint, arguments: str) -> bool:
    """Say whether closing a tool call may have left out its last, optional arguments."""
    assert constraint.shape is not None
    return bool(_Changes(constraint.shape, arguments, [len(arguments) - 1], None).left_out)


def _whole_word_starts(text: str, spec: Spec) -> list[str]:
    """Return the text without its last word or number, then without the last two, and so on."""
    before_number = text.rstrip(_NUMBER_CHARACTERS)
    ends = Source(before_number).edges()[1:]
    if before_number == text:  # It ends in a word, which may be unfinished.
        ends = ends[:-1]
    if spec.kind == "regex":  # Its words hold together, as `2026-03-13` does.
        ends = [end for end in ends if text[end].isspace() or text[end] in ",;"]
    return [text[:end] for end in reversed(ends[-_MAX_WORDS_LEFT_OUT:])]


class _Cut(NamedTuple):
    """Unfinished JSON that is cut at `offset`, and closed with brackets."""

    text: str
    offset: int
    begun: Path | None
    """The member of an object whose value had begun, and is left out."""


def _cuts(text: str) -> list[_Cut]:
    """Return the ways to close unfinished JSON by leaving out its end. List items go first."""
    scanner = JsonScanner()
    marks = scanner.feed(text)
    if scanner.is_broken:  # A scripted reply need not be JSON.
        return []
    # For each open bracket: where its last finished member ends, and any key since then.
    unclosed: dict[Mark, tuple[int, Mark | None]] = {}
    for mark in marks:
        if mark.kind == "close":
            unclosed.popitem()
        if mark.kind == "open":
            unclosed[mark] = mark.end, None
        elif mark.parent and mark.kind == "key":
            unclosed[mark.parent] = unclosed[mark.parent][0], mark
        elif mark.parent:
            unclosed[mark.parent] = mark.end, None
    if not unclosed:  # Only the stop token may be missing.
        return [_Cut(text, len(text), None)] if text.endswith(("]", "}", '"')) else []
    in_lists, in_objects, closing = [], [], ""
    for bracket, (end, key) in unclosed.items():
        if bracket.value == "[":
            closing = "]" + closing
            in_lists.append(_Cut(text[:end] + closing, end, None))
        else:
            closing = "}" + closing
            in_objects.append(_Cut(text[:end] + closing, end, key.path if key else None))
    return [*in_lists, *reversed(in_objects)]


class _Changes:
    """What closing did to valid JSON, given the offsets at which it ruled out some text."""

    def __init__(self, shape: Shape, text: str, offsets: Sequence[int], value: Any) -> None:
        self.paths: set[Path] = set()
        self.left_out: set[Path] = set()
        self.made_up_at: int | None = None
        """The offset of the first exact value that is not the model's own."""
        self._text, self._offsets, self._value = text, offsets, value
        self._fitted = {each.path: each for each in Fitting().parts(shape, json.loads(text))}
        # One token can end a leaf and all that holds it, so each mark answers for the last leaf.
        last_leaf_start = 0
        for mark in marks_in(text):
            if mark.kind != "open" and self._was_closed(last_leaf_start, mark.end):
                self._judge(mark)
            if mark.is_leaf:
                last_leaf_start = mark.start

    def _judge(self, mark: Mark) -> None:
        path = mark.path
        if path not in self._fitted:  # The model wrote a key twice.
            return
        _, value, shape = self._fitted[path]
        if mark.kind == "key":
            parent = self._fitted[path[:-1]].shape
            skipped = self._leave_out(path[:-1], mark.start, before=mark.step)
            is_needed = skipped and parent and mark.step in parent.required
            if not is_needed and self._was_closed(mark.start, mark.end - 1):
                self._change(path, mark.end)
        elif isinstance(value, list | dict):
            self._leave_out(path, mark.start if mark.is_leaf else mark.end - 1)
            has_fixed_members = (
                shape and shape.is_nested and not (shape.rest or shape.pattern_properties)
            )
            if not value or not has_fixed_members:
                self.paths.add(path)
        else:
            has_space = self._text.endswith(" ", 0, mark.start)  # The value's first token has it.
            if self._was_closed(mark.start - has_space, mark.end):
                self._change(path, mark.start)

    def _change(self, path: Path, offset: int) -> None:
        self.paths.add(path)
        _, value, shape = self._fitted[path]
        is_word = isinstance(value, str) and shape and (shape.quoted or shape.values)
        if is_word or isinstance(value, int | float):  # A pattern may be that of free text.
            self._make_up(offset)

    def _leave_out(self, path: Path, offset: int, before: str | int | None = None) -> bool:
        """Note the declared keys that an object skips at `offset`: `before` a key, or its end."""
        _, written, shape = self._fitted[path]
        if not isinstance(written, dict) or shape is None:
            return False
        earlier = list(takewhile(lambda key: key != before, shape.properties))
        skipped = list(takewhile(lambda key: key not in written, reversed(earlier)))
        for key in skipped:
            self.left_out.add((*path, key))
            self.paths.add((*path, key))
            if _is_exact(self._default((*path, key)), shape.properties[key]):
                self._make_up(offset - 1)
        return bool(skipped)

    def _default(self, path: Path) -> Any:
        with suppress(LookupError, TypeError, ValueError):
            data = as_written(self._value)
            for step in path:
                data = data[step]
            return data
        return None

    def _make_up(self, offset: int) -> None:
        if self.made_up_at is None:
            self.made_up_at = offset

    def _was_closed(self, start: int, end: int) -> bool:
        return bisect_left(self._offsets, start) < bisect_left(self._offsets, end)


def _is_exact(value: Any, shape: Shape) -> bool:
    if isinstance(value, list | dict):
        return bool(value)
    if not isinstance(value, str):
        return isinstance(value, int | float)
    branches = branches_of(shape)
    return bool(value) and any(each.quoted or each.values or each.patterns for each in branches)
