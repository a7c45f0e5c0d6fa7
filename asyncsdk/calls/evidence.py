"""Works out each field's probability from its tokens, and each quote's place in the source."""

import json
import math
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from asyncsdk.support.json_text import marks_in
from asyncsdk.types import Delta, Evidence, Logprob
from asyncsdk.types.paths import Path, pointer_of

if TYPE_CHECKING:
    from asyncsdk.schemas.json import Shape


def evidence_for(
    shape: "Shape | None",
    text: str,
    deltas: Sequence[Delta],
    source: str | None,
    changed: Collection[Path],
) -> dict[str, Evidence]:
    """Return the evidence for a valid output. One that is not JSON has no `shape`, and one leaf.

    A leaf gets every token since the leaf before it. So it also answers for the choice of its key,
    and of the union's branch that holds it. A field that closing has `changed` gets 0, leaf or not.
    """
    leaves = list(_leaves(text)) if shape else [((), math.inf)]
    ends = [end for _, end in leaves]
    logprobs = [0.0] * len(leaves)
    for offset, logprob in _token_starts(deltas):
        if (index := bisect_right(ends, offset)) < len(leaves):
            logprobs[index] += logprob
    spans = _spans(shape, text, source) if shape and source else {}
    probabilities = {
        path: min(math.exp(logprob), 1.0)
        for (path, _), logprob in zip(leaves, logprobs, strict=True)
    }
    probabilities |= dict.fromkeys(sorted(changed, key=pointer_of), 0.0)
    return {
        pointer_of(path): Evidence(probability, spans.get(path))
        for path, probability in probabilities.items()
    }


def _leaves(text: str) -> Iterator[tuple[Path, float]]:
    """Yield each scalar, empty list and empty object, with the offset at which it is decided."""
    for mark in marks_in(text):
        if mark.is_leaf:  # Only what follows a number says that it has no more digits.
            yield mark.path, mark.end + text[mark.end - 1].isdigit()


def _token_starts(deltas: Sequence[Delta]) -> Iterator[tuple[int, float]]:
    """Yield the offset in the answer at which each of its tokens starts, with its log-probability.

    A token's own text is only a guide: part of a character has none, and some tokenizers drop a
    leading space. Each delta sets the offset right again.
    """
    delta_start = 0
    for delta in deltas:
        entries: Sequence[Logprob] = delta.logprobs or ()
        if delta_start == 0:
            entries = _after_preamble(entries, delta)
        offset = 0
        for entry in entries:
            yield delta_start + offset, entry.logprob
            piece = entry.token.replace("\ufffd", "")
            if (found := delta.text.find(piece, offset)) >= 0:
                offset = found + len(piece)
        delta_start += len(delta.text)


def _after_preamble(entries: Sequence[Logprob], delta: Delta) -> Sequence[Logprob]:
    """Leave out the tokens of a thought and its markers, up to the answer's first text."""
    texts = [entry.token.replace("\ufffd", "") for entry in entries]
    if not delta.text:
        begins_a_character = not delta.reasoning and not any(texts)
        return entries if begins_a_character else ()
    answer = delta.text.lstrip()
    if not answer or not any(texts[:1]):
        return entries
    for start in reversed(range(len(texts))):
        if "".join(texts[start:]).lstrip().startswith(answer):
            return entries[start:]
    return entries


def _spans(shape: "Shape", text: str, source: str) -> dict[Path, tuple[int, int]]:
    from asyncsdk.calls.places import placed_leaves  # Keeps `import asyncsdk` light.

    leaves = placed_leaves(shape, json.loads(text), source)
    return {leaf.path: leaf.span for leaf in leaves if leaf.is_quote}
