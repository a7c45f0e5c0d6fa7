"""Lists the items in a long document: asks about each piece, and merges the answers."""

import json
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from asyncsdk.batch import Outcomes
from asyncsdk.errors import AsyncSDKError, RequestError, SchemaError
from asyncsdk.schemas.constraint import resolve
from asyncsdk.schemas.json import dumps
from asyncsdk.schemas.source import Span
from asyncsdk.support.threads import offload, take_turns
from asyncsdk.tasks.pieces import cut
from asyncsdk.types import Evidence, Result, Usage


@dataclass(frozen=True, eq=False)
class _Item:
    piece: Span
    value: Any
    data: Any
    """As the model wrote it."""
    evidence: Mapping[str, Evidence]
    """By pointer within the item. The spans count from the document's start."""

    @property
    def spans(self) -> dict[str, Span]:
        return {pointer: each.span for pointer, each in self.evidence.items() if each.span}

    @property
    def start(self) -> int:
        return min((start for start, _ in self.spans.values()), default=self.piece[0])

    def overlaps(self, other: "_Item") -> bool:
        """Whether they quote the same places. Two pieces may each see only a part of an item."""
        own, others = self.spans, other.spans
        shared = [(own[pointer], others[pointer]) for pointer in own.keys() & others.keys()]
        return bool(shared) and all(a[0] < b[1] and b[0] < a[1] for a, b in shared)

    def rank(self) -> tuple[int, float]:
        """Of two sightings, the one that quotes more is kept, and then the surer one."""
        quoted = sum(end - start for start, end in self.spans.values())
        return quoted, min(each.probability for each in self.evidence.values())


async def list_of(schema: Any) -> object:
    """Return the schema of a list of such items."""
    constraint = await resolve(schema)
    if constraint.shape is None:
        raise SchemaError("extract() needs a type or a JSON Schema, for one item, as `schema`.")
    if constraint.structure and constraint.structure.adapter:
        return list[schema]
    item = json.loads(constraint.spec.source)
    draft = {"$schema": item.pop("$schema")} if "$schema" in item else {}
    if "$ref" in item:  # Older drafts ignore all that stands beside it, the id too.
        item["allOf"] = [*item.get("allOf", ()), {"$ref": item.pop("$ref")}]
    # With an id of its own, the item stays the root for its references. Old drafts call it `id`.
    ids = (
        dict.fromkeys(("$id", "id"), "urn:asyncsdk:item")
        if "$ref" in constraint.spec.source
        else {}
    )
    return {**draft, "type": "array", "items": ids | item}


async def extract(
    document: object, piece_size: int, run: Callable[[Sequence[Span]], Outcomes[Span, Any]]
) -> Result[list[Any]]:
    """Cut the document, `run` the pieces in order, and return one result for the whole."""
    if not isinstance(document, str):
        raise RequestError(f"A document is a string, not {type(document).__name__}.")
    began = time.monotonic()
    if not (pieces := await offload(partial(cut, document, piece_size))):
        raise RequestError("The document is empty.")
    results = []
    async with aclosing(run(pieces)) as outcomes:
        async for outcome in outcomes:
            if outcome.result is None:
                assert outcome.error is not None
                raise _naming(outcome.row, outcome.error)
            results.append(outcome.result)
    closed = [piece for piece, each in zip(pieces, results, strict=True) if each.closed_early]
    if closed:
        message = (
            f"{len(closed):,} of {len(pieces):,} pieces reached `max_tokens`, and may lack items."
        )
        warnings.warn(f"{message} The first is {_words_for(closed[0])}.", stacklevel=3)
    combined = await offload(partial(_combine, pieces, results))
    return replace(combined, source=document, total_seconds=time.monotonic() - began)


def _naming(piece: Span, error: Exception) -> Exception:
    place = f"The piece {_words_for(piece)} failed."
    if isinstance(error, AsyncSDKError | TimeoutError):
        error.args = (f"{place} {error}",)
    else:  # It is the caller's own, from a validator or `embed`.
        error.add_note(place)
    return error


def _words_for(piece: Span) -> str:
    return f"from character {piece[0]} to {piece[1]}"


def _combine(pieces: Sequence[Span], results: Sequence[Result[Any]]) -> Result[list[Any]]:
    unquoted: dict[str, _Item] = {}
    settled: list[_Item] = []
    recent: list[_Item] = []  # Those that a later piece may see again.
    for piece, result in zip(pieces, results, strict=True):
        take_turns()
        settled += [item for item in recent if item.piece[1] <= piece[0]]
        recent = [item for item in recent if item.piece[1] > piece[0]]
        found = _items(piece, result)
        for item in found:
            if not item.spans:
                unquoted.setdefault(json.dumps(item.data, sort_keys=True), item)
        recent = _merged(recent, [item for item in found if item.spans])
    items = sorted([*settled, *recent, *unquoted.values()], key=lambda item: item.start)
    return Result(
        value=[item.value for item in items],
        text=dumps([item.data for item in items]),
        reasoning="\n\n".join(result.reasoning for result in results if result.reasoning) or None,
        logprobs=results[0].logprobs and tuple(x for each in results for x in each.logprobs or ()),
        usage=sum((result.usage for result in results), Usage()),
        backend=results[0].backend,
        attempts=1 + sum(result.attempts - 1 for result in results),
        closed_early=any(result.closed_early for result in results),
        first_token_seconds=results[0].first_token_seconds,
        evidence={
            f"/{index}{pointer}": evidence
            for index, item in enumerate(items)
            for pointer, evidence in item.evidence.items()
        },
    )


def _merged(earlier: list[_Item], found: list[_Item]) -> list[_Item]:
    """Add one piece's items. Each earlier item is the same as at most one of them."""
    distinct = {(dumps(item.data), *item.spans.values()): item for item in reversed(found)}
    unmatched, merged = list(earlier), []
    new = list(reversed(distinct.values()))
    for needs_equal_data in (True, False):
        for item in list(new):
            twins = (other for other in unmatched if item.overlaps(other))
            twin = next((x for x in twins if x.data == item.data or not needs_equal_data), None)
            if twin is not None:
                unmatched.remove(twin)
                new.remove(item)
                merged.append(max(twin, item, key=_Item.rank))
    return [*unmatched, *merged, *new]


def _items(piece: Span, result: Result[list[Any]]) -> list[_Item]:
    evidence: list[dict[str, Evidence]] = [{} for _ in result.value]
    for pointer, each in result.evidence.items() if result.value else ():
        index, slash, rest = pointer[1:].partition("/")
        span = each.span and (piece[0] + each.span[0], piece[0] + each.span[1])
        evidence[int(index)][slash + rest] = replace(each, span=span)
    found = zip(result.value, json.loads(result.text), evidence, strict=True)
    return [_Item(piece, *parts) for parts in found]
