"""Compares an answer with its label, leaf by leaf. The order of a list does not count."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from asyncsdk.schemas.json import Fitting, Shape, child_of
from asyncsdk.support.threads import take_turns
from asyncsdk.tasks.plain_text import plain_forms
from asyncsdk.types.paths import Path, pointer_of

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_ANY = Shape("#")


class Slot(NamedTuple):
    """A leaf that the label has, or the answer, or both. `None` stands for one that is empty."""

    field: str
    """Its JSON pointer, with `*` for each index of a list."""
    expected: Any
    actual: Any
    agrees: bool
    pointer: str
    """Its place in the answer."""


def forms_of(leaf: Any) -> set[Hashable]:
    """Two leaves agree if they have a form in common."""
    if isinstance(leaf, str):
        return set(plain_forms(leaf))
    return {(isinstance(leaf, bool), leaf)}  # To Python, true equals 1.


def _agree(shape: Shape | None, expected: Any, actual: Any) -> bool:
    if isinstance(expected, str) and isinstance(actual, str):
        own = Fitting().branch(shape or _ANY, expected)
        if own.kind == "enum":  # Members that differ only in case or punctuation do differ.
            return expected == actual
        if own.patterns and _DECIMAL.fullmatch(expected) and _DECIMAL.fullmatch(actual):
            return Decimal(expected) == Decimal(actual)  # A `Decimal` is written as a string.
    return not forms_of(expected).isdisjoint(forms_of(actual))


def compare(
    shape: Shape | None, expected: Any, actual: Any, field: Path = (), path: Path = ()
) -> Iterator[Slot]:
    """Pair the leaves of two JSON values."""
    expected, actual = (None if side in ("", [], {}) else side for side in (expected, actual))
    sides = [side for side in (expected, actual) if side is not None]
    if not any(isinstance(side, dict | list) for side in sides):
        if sides or "*" not in field[-1:]:
            agrees = _agree(shape, expected, actual)
            yield Slot(pointer_of(field), expected, actual, agrees, pointer_of(path))
    elif type(sides[0]) is not type(sides[-1]):
        yield from compare(shape, expected, None, field, path)
        yield from compare(shape, None, actual, field, path)
    elif isinstance(sides[0], dict):
        own, wanted, given = Fitting().branch(shape or _ANY, sides[0]), expected or {}, actual or {}
        for key in {**wanted, **given}:
            child = child_of(own, key)
            yield from compare(child, wanted.get(key), given.get(key), (*field, key), (*path, key))
    else:
        own = Fitting().branch(shape or _ANY, sides[0])
        slots = list(_compare_lists(own, expected or [], actual or [], field, path))
        yield from slots or compare(shape, None, None, field, path)  # All items may be empty.


def _compare_lists(
    shape: Shape, expected: list[Any], actual: list[Any], field: Path, path: Path
) -> Iterator[Slot]:
    if shape.prefix:  # In a tuple, the position is the meaning.
        for index, (wanted, given) in enumerate(zip_longest(expected, actual)):
            child = child_of(shape, index)
            yield from compare(child, wanted, given, (*field, index), (*path, index))
        return
    partners = _pair_items(expected, actual)
    for index, item in enumerate(actual):
        wanted = expected[partners[index]] if index in partners else None
        yield from compare(shape.rest, wanted, item, (*field, "*"), (*path, index))
    for position in sorted(set(range(len(expected))).difference(partners.values())):
        yield from compare(shape.rest, expected[position], None, (*field, "*"), path)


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
    for field, leaf, *_ in compare(None, item, None):
        if leaf is not None:
            number = Decimal(leaf) if isinstance(leaf, str) and _DECIMAL.fullmatch(leaf) else leaf
            counts.update({(field, form) for form in (leaf, number, *forms_of(leaf))})
    return {(form, nth) for form, count in counts.items() for nth in range(count)}
