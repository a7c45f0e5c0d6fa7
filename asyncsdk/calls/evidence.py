"""Works out each field's probability from its tokens, and each quote's place in the source."""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from asyncsdk.types import Delta, Evidence
from asyncsdk.types.paths import Path, field_of, pointer_of

if TYPE_CHECKING:
    from asyncsdk.schemas.json import Shape

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"(\s*:)?|\[\s*\]|\{\s*\}|[\[\]{},]|[^\s\[\]{},]+')


def evidence_for(
    shape: "Shape | None", text: str, deltas: Sequence[Delta], source: str | None
) -> dict[str, Evidence]:
    """Return the evidence for a valid output. One that is not JSON has no `shape`, and one leaf.

    A leaf gets every token since the leaf before it. So it also answers for the choice of its key,
    and of the union's branch that holds it.
    """
    leaves = list(_leaves(text)) if shape else [((), math.inf)]
    ends = [end for _, end in leaves]
    logprobs = [0.0] * len(leaves)
    for offset, logprob in _token_starts(deltas):
        if (index := bisect_right(ends, offset)) < len(leaves):
            logprobs[index] += logprob
    spans = _spans(shape, text, source) if shape and source else {}
    return {
        pointer_of(path): Evidence(min(math.exp(logprob), 1.0), spans.get(path))
        for (path, _), logprob in zip(leaves, logprobs, strict=True)
    }


def _leaves(text: str) -> Iterator[tuple[Path, float]]:
    """Yield each scalar, empty list and empty object, with the offset at which it is decided."""
    path: list[str | int] = []
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if match[1]:
            path[-1] = json.loads(token[: -len(match[1])])
        elif token in ("[", "{"):
            path.append(0 if token == "[" else "")
        elif token in ("]", "}"):
            path.pop()
        elif token != ",":
            # Only what follows a number says that it has no more digits.
            yield tuple(path), match.end() + token[-1].isdigit()
        elif isinstance(index := path[-1], int):
            path[-1] = index + 1


def _token_starts(deltas: Sequence[Delta]) -> Iterator[tuple[int, float]]:
    """Yield the offset in the answer at which each of its tokens starts, with its log-probability.

    A token's own text is only a guide: part of a character has none, and some tokenizers drop a
    leading space. Each delta sets the offset right again.
    """
    is_thinking = any(delta.reasoning for delta in deltas)
    delta_start = 0
    for delta in deltas:
        is_thinking = is_thinking and not delta.text
        offset = 0
        for entry in () if is_thinking else delta.logprobs or ():
            yield delta_start + offset, entry.logprob
            piece = entry.token.replace("\ufffd", "")
            if (found := delta.text.find(piece, offset)) >= 0:
                offset = found + len(piece)
        delta_start += len(delta.text)


def _spans(shape: "Shape", text: str, source: str) -> dict[Path, tuple[int, int]]:
    """Place each quote at its first occurrence that no earlier item of its list has used."""
    from asyncsdk.schemas.json import Fitting  # Keeps `import asyncsdk` light.
    from asyncsdk.schemas.source import Source

    quoted = Source(source)
    used: defaultdict[str, set[int]] = defaultdict(set)
    spans = {}
    for path, value, part_shape in Fitting(quoted.holds).parts(shape, json.loads(text)):
        if part_shape and part_shape.quoted and isinstance(value, str):
            taken = used[field_of(path)]
            unused = (span for span in quoted.spans(value) if taken.isdisjoint(range(*span)))
            spans[path] = next(unused, None) or next(quoted.spans(value))
            taken.update(range(*spans[path]))
    return spans
