"""Compares an answer with its label, leaf by leaf. The order of a list does not count."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

from asyncsdk.schemas.json import Fitting, Shape, child_of
from asyncsdk.support.threads import take_turns
from asyncsdk.types.paths import Path, pointer_of

# Numbers, letters, symbols and minus signs. The rest is whitespace or a sentence's punctuation.
_TERM = re.compile(r"""(?:(?<!\w)\.)?\d+(?:[.,]\d+)*|(?<!\w)-(?=[^\w\s]?\.?\d)|[^\s.,;:!?'"()-]""")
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


def comparable(leaf: Any) -> Hashable:
    """Return what must agree between two leaves. In text, case and punctuation need not."""
    if isinstance(leaf, str):
        return tuple(_TERM.findall(leaf.casefold())) or leaf
    return isinstance(leaf, bool), leaf  # To Python, true equals 1.


def _agree(shape: Shape | None, expected: Any, actual: Any) -> bool:
    if isinstance(expected, str) and isinstance(actual, str):
        own = Fitting().branch(shape or _ANY, expected)
        if own.kind == "enum":  # Members that differ only in case or punctuation do differ.
            return expected == actual
        if own.patterns and _DECIMAL.fullmatch(expected) and _DECIMAL.fullmatch(actual):
            return Decimal(expected) == Decimal(actual)  # A `Decimal` is written as a string.
    return comparable(expected) == comparable(actual)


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
    wanted_leaves = [_leaf_counts(item) for item in expected]
    candidates = []
    for index, given in enumerate(map(_leaf_counts, actual)):
        take_turns()
        for position, wanted in enumerate(wanted_leaves):
            if shared := (wanted & given).total():
                candidates.append((-shared / (wanted | given).total(), index, position))
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for _, index, position in sorted(candidates):
        if index not in partners and position not in taken:
            partners[index] = position
            taken.add(position)
    return partners


def _leaf_counts(item: Any) -> Counter[Hashable]:
    """Count each leaf in every form that may agree, so that an exact match is the most alike."""
    counts: Counter[Hashable] = Counter()
    for field, leaf, *_ in compare(None, item, None):
        if leaf is not None:
            number = Decimal(leaf) if isinstance(leaf, str) and _DECIMAL.fullmatch(leaf) else leaf
            counts.update({(field, form) for form in (leaf, number, comparable(leaf))})
    return counts
