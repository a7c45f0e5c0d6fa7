"""Judges an answer against its label, leaf by leaf.

The order of a list does not count. Nor do a text's case, its spacing and a sentence's punctuation.
But a mark counts wherever it may carry meaning, as in `O-`, `(45.20)`, `5'` and `a.b@x.com`.
"""

import json
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import regex

from asyncsdk.batch import Outcome
from asyncsdk.calls.examples import misfit
from asyncsdk.errors import InvalidOutputError
from asyncsdk.schemas.answers import shown_answer
from asyncsdk.schemas.constraint import Constraint
from asyncsdk.schemas.json import Fitting, Shape, child_of
from asyncsdk.support.threads import take_turns
from asyncsdk.tasks.evaluation.report import Judgement
from asyncsdk.types import Pair, Result
from asyncsdk.types.paths import Path, field_of, pointer_of

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_ANY = Shape("#")
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’‚ʼ′", "'")
    | dict.fromkeys("“”„″«»「」『』", '"')
    | dict.fromkeys("‐‑‒–—−", "-")
    | dict.fromkeys("。｡।॥۔؟", ". ")
    | dict.fromkeys("、､،؛", ", ")
    | {"…": "... ", "\u00ad": "", "\u200b": ""}
    | {chr(wide): chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}
)
_SENTENCE_MARK = regex.compile(
    r"""
    (?<meaningful> (?<![^\s("']) \w\S{0,64}(?:@|://)\S*[\w/]              # An address.
      | (?<![\w-]) \w[\w-]{0,64} (?:\.[\w-]+)* \.[a-z]{2,}                  # A host, or a file.
      | \( [^()\d]{0,4} \d[\d.,'\s]* [^()\d]{0,4} \) (?!\ ?\d)       # An accountant's negative.
      | (?<=\d) ['"] | (?<=\w) ['.:] (?=\w) | (?<=\d) , (?=\d) | (?<![\w.]) \. (?=\d)
    )
    | [.,;:!?¿¡'"()] | (?<=\w) - (?=\w) | (?<=\S\ ) -+ (?=\ +\S)
    """,
    regex.VERBOSE,
)
_TERM = regex.compile(r"\d+|\S")
_ENCLOSED = regex.compile(r"""(['"])(.*)\1""", regex.DOTALL)

_Pointers = dict[tuple[str, Hashable], list[str]]
"""For each field and form of a value, the pointers at which the model wrote it."""


class _Slot(NamedTuple):
    """A leaf that the label has, or the answer, or both. `None` stands for one that is empty."""

    field: str
    """Its JSON pointer, with `*` for each index of a list."""
    pointer: str
    """Its JSON pointer in the answer."""
    expected: Any
    actual: Any
    agrees: bool


def checked_labels(pairs: Sequence[Pair], constraint: Constraint | None) -> list[Any]:
    """Return each label as plain data, or raise `ConfigError` for one that breaks the schema.

    A label need not be a true quote. The model then cannot be right, which the score should show.
    """
    labels = []
    for index, (_, value) in enumerate(pairs):
        take_turns()
        try:
            labels.append(_validated(constraint, value))
        except InvalidOutputError as error:
            raise misfit(f"The label of pair {index}", error) from None
    return labels


def judge(
    constraint: Constraint | None, outcome: Outcome[Pair, Any], label: Any
) -> Iterator[Judgement]:
    """Judge each field that a row's label or its answer has."""
    take_turns()
    result, shape = outcome.result, constraint.shape if constraint else None
    if constraint and constraint.labels:
        shape = Shape("#", "enum")
    written = answer = None
    if result is not None:
        written = answer = _parsed(constraint, result.text)
        with suppress(InvalidOutputError):
            answer = _validated(constraint, written)
    pointers = _pointers_by_value(written)
    for slot in _compare(shape, label, answer):
        yield Judgement(
            index=outcome.index,
            prompt=outcome.row[0],
            field=slot.field,
            expected=slot.expected,
            actual=slot.actual,
            is_right=slot.agrees and result is not None,
            probability=_probability(slot, result, pointers) if result else None,
            error=outcome.error,
        )


def _validated(constraint: Constraint | None, value: Any) -> Any:
    """Return a value as plain data, with the schema's defaults and its validators' changes."""
    return _parsed(constraint, shown_answer(constraint, value, None))


def _parsed(constraint: Constraint | None, text: str) -> Any:
    return json.loads(text) if constraint and constraint.shape else text


def _pointers_by_value(written: Any) -> _Pointers:
    pointers: _Pointers = {}
    for path, value, _ in Fitting().parts(None, written):
        if not isinstance(value, dict | list):
            for form in _forms_of(value):
                pointers.setdefault((field_of(path), form), []).append(pointer_of(path))
    return pointers


def _probability(slot: _Slot, result: Result[Any], pointers: _Pointers) -> float | None:
    """Find the evidence by the value, which validation may have moved: a set has its own order."""
    found = (pointers.get((slot.field, form), []) for form in _forms_of(slot.actual))
    pointer, written_at = slot.pointer, max(found, key=len)
    if written_at and pointer not in written_at:
        pointer = written_at[0]
    evidence = result.evidence.get(pointer)
    return evidence.probability if evidence else None


def _compare(
    shape: Shape | None, expected: Any, actual: Any, field: Path = (), path: Path = ()
) -> Iterator[_Slot]:
    """Pair the leaves of two JSON values."""
    expected, actual = (None if side in ("", [], {}) else side for side in (expected, actual))
    sides = [side for side in (expected, actual) if side is not None]
    if not any(isinstance(side, dict | list) for side in sides):
        if sides or "*" not in field[-1:]:  # An empty item of a list is no field.
            agrees = _agree(shape, expected, actual)
            yield _Slot(pointer_of(field), pointer_of(path), expected, actual, agrees)
        return
    if type(sides[0]) is not type(sides[-1]):
        yield from _compare(shape, expected, None, field, path)
        yield from _compare(shape, None, actual, field, path)
        return
    own = Fitting().branch(shape or _ANY, sides[0])
    if isinstance(sides[0], dict):
        wanted, given = expected or {}, actual or {}
        for key in {**wanted, **given}:
            child = child_of(own, key)
            yield from _compare(child, wanted.get(key), given.get(key), (*field, key), (*path, key))
    else:
        slots = list(_compare_lists(own, expected or [], actual or [], field, path))
        yield from slots or _compare(shape, None, None, field, path)  # All items may be empty.


def _compare_lists(
    shape: Shape, expected: list[Any], actual: list[Any], field: Path, path: Path
) -> Iterator[_Slot]:
    if shape.prefix:  # In a tuple, the position is the meaning.
        for index, (wanted, given) in enumerate(zip_longest(expected, actual)):
            child = child_of(shape, index)
            yield from _compare(child, wanted, given, (*field, index), (*path, index))
        return
    partners = _pair_items(expected, actual)
    for index, item in enumerate(actual):
        wanted = expected[partners[index]] if index in partners else None
        yield from _compare(shape.rest, wanted, item, (*field, "*"), (*path, index))
    for position in sorted(set(range(len(expected))).difference(partners.values())):
        yield from _compare(shape.rest, expected[position], None, (*field, "*"), path)


def _pair_items(expected: list[Any], actual: list[Any]) -> dict[int, int]:
    """Map indices of the answer to those of the label. The most alike are paired first."""
    partners: dict[int, int] = {}
    equal: defaultdict[str, deque[int]] = defaultdict(deque)
    for position, item in enumerate(expected):
        equal[repr(item)].append(position)
    for index, item in enumerate(actual):
        if waiting := equal[repr(item)]:
            partners[index] = waiting.popleft()
    taken = set(partners.values())

    wanted = {at: _leaf_forms(item) for at, item in enumerate(expected) if at not in taken}
    holders: defaultdict[Hashable, list[int]] = defaultdict(list)
    for position, forms in wanted.items():
        for form in forms:
            holders[form].append(position)
    candidates = []
    for index in sorted(set(range(len(actual))).difference(partners)):
        take_turns()
        given = _leaf_forms(actual[index])
        for position, shared in Counter(chain(*(holders[form] for form in given))).items():
            likeness = shared / (len(given) + len(wanted[position]) - shared)
            candidates.append((-likeness, index, position))
    for _, index, position in sorted(candidates):
        if index not in partners and position not in taken:
            partners[index] = position
            taken.add(position)
    return partners


def _leaf_forms(item: Any) -> set[Hashable]:
    """Return each leaf in every form that may agree, so that an exact match is the most alike."""
    counts: Counter[Hashable] = Counter()
    for slot in _compare(None, item, None):
        if (leaf := slot.expected) is None:
            continue
        forms = {leaf, *_forms_of(leaf)}
        if isinstance(leaf, str) and _DECIMAL.fullmatch(leaf):
            forms.add(Decimal(leaf))
        counts.update((slot.field, form) for form in forms)
    return {(form, nth) for form, count in counts.items() for nth in range(count)}


def _agree(shape: Shape | None, expected: Any, actual: Any) -> bool:
    if isinstance(expected, str) and isinstance(actual, str):
        own = Fitting().branch(shape or _ANY, expected)
        if own.kind == "enum":  # Members that differ only in case or punctuation do differ.
            return expected == actual
        if own.patterns and _DECIMAL.fullmatch(expected) and _DECIMAL.fullmatch(actual):
            return Decimal(expected) == Decimal(actual)  # A `Decimal` is written as a string.
    return not _forms_of(expected).isdisjoint(_forms_of(actual))


def _forms_of(leaf: Any) -> set[Hashable]:
    """Two leaves agree if they have a form in common.

    A text has one form without a sentence's marks, and one with, so that `A.B` agrees with `A. B`.
    """
    if not isinstance(leaf, str):
        return {(isinstance(leaf, bool), leaf)}  # To Python, true equals 1.
    text = unicodedata.normalize("NFC", leaf.translate(_TYPOGRAPHY).casefold()).strip()
    if enclosed := _ENCLOSED.fullmatch(text):
        text = enclosed[2]
    unmarked = _SENTENCE_MARK.sub(lambda mark: mark["meaningful"] or " ", text)
    return {tuple(_TERM.findall(form)) or (text,) for form in (unmarked, text.rstrip(". "))}
