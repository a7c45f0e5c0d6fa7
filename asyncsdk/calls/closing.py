"""Judges an output that `on_limit="close"` has steered, or that reached `max_tokens` despite it.

Closing may end free text or a list, and leave out what is optional. It must not shorten or make up
an exact value: a number, a quote or an enum's member. `decoding/closing.py` is the engine's half.
"""

import json
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from asyncsdk.calls.json_text import Mark, marks_in
from asyncsdk.errors import InvalidOutputError
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.schemas.json import Fitting, Shape, branches_of
from asyncsdk.schemas.source import Source
from asyncsdk.schemas.values import as_written
from asyncsdk.types.paths import Path
from asyncsdk.types.spec import Spec

_MAX_WORDS_LEFT_OUT = 8
_NUMBER_CHARACTERS = "0123456789.,'"


async def what_is_left(
    constraint: Constraint,
    text: str,
    source: str | None,
    steered_at: Sequence[int],
    *,
    is_whole: bool,
) -> tuple[str, Any, set[Path]] | None:
    """Return the text that can be kept, its value and the changed fields, or `None` if none can."""
    shape = constraint.shape
    if is_whole:
        value = await constraint.validate(text, source)
        if shape is None:
            return None if constraint.labels else (text, value, {()})
        changes = _Changes(shape, text, steered_at, value)
        if changes.made_up_at is None:
            return text, value, changes.paths
        text = text[: changes.made_up_at + 1]
    if shape is None:
        for start in () if constraint.labels else _whole_word_starts(text, constraint.spec):
            with suppress(InvalidOutputError):
                return start, await constraint.validate(start, source), {()}
        return None
    for cut in _cuts(text):
        with suppress(InvalidOutputError):
            value = await constraint.validate(cut.text, source)
            offsets = [*(offset for offset in steered_at if offset < cut.offset), cut.offset]
            changes = _Changes(shape, cut.text, offsets, value)
            if changes.made_up_at is None and cut.begun not in changes.left_out:
                return cut.text, value, changes.paths
    return None


def may_lack_arguments(constraint: Constraint, arguments: str) -> bool:
    """Say whether closing a tool's call may have left out its last, optional arguments."""
    assert constraint.shape is not None
    return bool(_Changes(constraint.shape, arguments, [len(arguments) - 1], None).left_out)


def _whole_word_starts(text: str, spec: Spec) -> list[str]:
    """Return the text without its last word or number, then without the last two, and so on."""
    before_number = text.rstrip(_NUMBER_CHARACTERS)
    ends = Source(before_number).edges()[1 : None if before_number != text else -1]
    if spec.kind == "regex":  # Its words hold together, as `2026-03-13` does.
        ends = [end for end in ends if text[end].isspace() or text[end] in ",;"]
    return [text[:end] for end in reversed(ends[-_MAX_WORDS_LEFT_OUT:])]


class _Cut(NamedTuple):
    text: str
    offset: int
    begun: Path | None
    """The member of an object whose value had begun, and is left out."""


@dataclass
class _Unclosed:
    bracket: str
    finished_at: int
    """The end of its last finished member."""
    key: Mark | None = None
    """That of an object's unfinished member."""


def _cuts(text: str) -> list[_Cut]:
    """Return the ways to close unfinished JSON by leaving out its end. List items go first."""
    stack: list[_Unclosed] = []
    try:
        for mark in marks_in(text):
            if mark.kind == "open":
                stack.append(_Unclosed("]" if text[mark.start] == "[" else "}", mark.end))
            elif mark.kind == "key":
                stack[-1].key = mark
            else:
                if mark.kind == "close":
                    stack.pop()
                if stack and _ends_member(text, mark, stack[-1]):
                    stack[-1].finished_at, stack[-1].key = mark.end, None
    except (IndexError, ValueError):  # A scripted reply need not be JSON.
        return []
    if not stack:  # Only the stop token may be missing.
        return [_Cut(text, len(text), None)] if text.endswith(("]", "}", '"')) else []
    brackets = accumulate((each.bracket for each in stack), lambda outer, inner: inner + outer)
    cuts = [
        _Cut(text[: each.finished_at] + closing, each.finished_at, each.key and each.key.path)
        for each, closing in zip(stack, brackets, strict=True)
    ]
    in_lists = [cut for cut in cuts if cut.text[cut.offset] == "]"]
    return [*in_lists, *(cut for cut in reversed(cuts) if cut not in in_lists)]


def _ends_member(text: str, mark: Mark, parent: _Unclosed) -> bool:
    """At the end of the text, a number may go on, and a string may be a key or be unfinished."""
    if mark.kind == "close" or mark.end < len(text):
        return True
    try:
        is_number = type(json.loads(text[mark.start :])) in (int, float)
    except ValueError:
        return False
    return not is_number and (parent.bracket == "]" or parent.key is not None)


class _Changes:
    """What closing did to valid JSON, given the offsets at which it ruled out some text."""

    def __init__(self, shape: Shape, text: str, offsets: Sequence[int], value: Any) -> None:
        self.paths: set[Path] = set()
        self.left_out: set[Path] = set()
        self.made_up_at: int | None = None
        """The offset of the first exact value that is not the model's own."""
        self._text, self._offsets, self._value = text, offsets, value
        self._parts = {part.path: part for part in Fitting().parts(shape, json.loads(text))}
        since = 0  # One token can end a leaf and all that holds it, so each answers for the last.
        for mark in marks_in(text):
            if mark.kind != "open" and self._steered(since, mark.end):
                self._judge(mark)
            since = mark.start if mark.kind == "leaf" else since

    def _judge(self, mark: Mark) -> None:
        part = self._parts.get(mark.path)
        if part is None:  # The model wrote a key twice.
            return
        if mark.kind == "key":
            parent = self._parts[mark.path[:-1]].shape
            skipped = self._leave_out(mark.path[:-1], mark)
            is_needed = skipped and parent and mark.path[-1] in parent.required
            if not is_needed and self._steered(mark.start, mark.end - 1):
                self._change(mark.path, mark.end)
        elif isinstance(part.value, list | dict):
            shape = part.shape or Shape("#")
            self._leave_out(mark.path, mark)
            if not part.value or shape.rest or shape.pattern_properties or not shape.is_nested:
                self.paths.add(mark.path)
        elif self._steered(mark.start - self._text.endswith(" ", 0, mark.start), mark.end):
            self._change(mark.path, mark.start)

    def _change(self, path: Path, offset: int) -> None:
        self.paths.add(path)
        _, value, shape = self._parts[path]
        is_word = isinstance(value, str) and shape and (shape.quoted or shape.values)
        if is_word or isinstance(value, int | float):  # A pattern may be that of free text.
            self._make_up(offset)

    def _leave_out(self, path: Path, before: Mark) -> bool:
        """Note the declared keys that an object skips just before a key, or before its end."""
        _, written, shape = self._parts[path]
        if not isinstance(written, dict) or shape is None:
            return False
        keys = list(shape.properties)
        if before.kind == "key" and before.path[-1] in shape.properties:
            keys = keys[: keys.index(str(before.path[-1]))]
        skipped = list(takewhile(lambda key: key not in written, reversed(keys)))
        for key in skipped:
            self.left_out.add((*path, key))
            self.paths.add((*path, key))
            if _is_exact(self._default((*path, key)), shape.properties[key]):
                self._make_up(before.start - 1)
        return bool(skipped)

    def _default(self, path: Path) -> Any:
        with suppress(LookupError, TypeError, ValueError):
            data = as_written(self._value)
            for step in path:
                data = data[step]
            return data
        return None

    def _make_up(self, offset: int) -> None:
        self.made_up_at = offset if self.made_up_at is None else self.made_up_at

    def _steered(self, start: int, end: int) -> bool:
        return bisect_left(self._offsets, start) < bisect_left(self._offsets, end)


def _is_exact(value: Any, shape: Shape) -> bool:
    if isinstance(value, list | dict):
        return bool(value)
    if not isinstance(value, str):
        return isinstance(value, int | float)
    branches = branches_of(shape)
    return bool(value) and any(each.quoted or each.values or each.patterns for each in branches)
