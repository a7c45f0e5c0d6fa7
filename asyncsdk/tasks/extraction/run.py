"""Lists the items in a long document: asks about each piece, and merges the answers."""

import json
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from asyncsdk.batch import Generation, Outcomes, Settings, map_rows
from asyncsdk.errors import (
    AsyncSDKError,
    OutputError,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from asyncsdk.schemas.constraint import resolve
from asyncsdk.schemas.json import Shape, dumps
from asyncsdk.support.checks import positive_int
from asyncsdk.support.threads import offload
from asyncsdk.tasks.extraction.pieces import (
    Piece,
    Sighting,
    bridges,
    duplicates,
    merge,
    pieces_of,
    sightings_in,
    split,
    with_fuller,
)
from asyncsdk.tasks.extraction.second_look import Answers, SecondLook, examples_for
from asyncsdk.types import PromptInput, Result, Usage

DEFAULT_PIECE_SIZE = 300
_RUNNING_ON_TOKENS = 256
"""A longer answer to one short sentence is the model running on, and no list that needs room."""

_SHORTER_BY, _SHORTEST_PIECE = 3, 60  # For the pieces of a second look.

PreparedRun = tuple[Generation, Settings]
PrepareRun = Callable[[object, Mapping[str, Any]], PreparedRun]
"""Checks a schema and a caller's options, and merges the client's defaults into them."""


async def extract(
    document: object, item: object, options: dict[str, Any], prepare: PrepareRun, *, can_score: bool
) -> Result[list[Any]]:
    """Cut the document, run the pieces, and return one result. `item` is one item's schema."""
    piece_size = positive_int("piece_size", options.pop("piece_size", DEFAULT_PIECE_SIZE))
    wants_second_look = options.pop("second_look", None)
    schema = await _list_of(item)
    generation, settings = prepare(schema, options)
    examples = examples_for(generation.options, wants_second_look, can_score)
    if not isinstance(document, str):
        raise RequestError(f"A document is a string, not {type(document).__name__}.")
    began = time.monotonic()
    if not (pieces := await offload(partial(pieces_of, document, piece_size))):
        raise RequestError("The document is empty.")
    shape = (await resolve(schema)).shape
    assert shape is not None
    reader = _Reader(document, shape, (generation, settings), prepare)
    items = await reader.items_in(pieces, piece_size)
    lists_names = shape.rest is not None and shape.rest.kind == "string"
    if lists_names and (look := await SecondLook.if_needed(reader.ask, examples, schema, options)):
        items = await reader.look_again(look, items, piece_size)
    if reader.ran_on:
        message = f"The model ran on until `max_tokens` in {len(reader.ran_on):,} short pieces."
        warnings.warn(f"{message} The first is {_words_for(reader.ran_on[0])}.", stacklevel=3)
    combined = await offload(partial(reader.combined, items))
    return replace(combined, total_seconds=time.monotonic() - began)


async def _list_of(schema: Any) -> object:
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
    if "$ref" in constraint.spec.source:
        # With an id of its own, the item stays the root for its references. Old drafts say `id`.
        item = dict.fromkeys(("$id", "id"), "urn:asyncsdk:item") | item
    return {**draft, "type": "array", "items": item}


class _Reader:
    """Asks the model about one document, and adds up the usage.

    Args:
        shape: That of the list of items.
        listing: The run that lists a piece's items.
        prepare: Makes the runs of a second look.
    """

    def __init__(
        self, document: str, shape: Shape, listing: PreparedRun, prepare: PrepareRun
    ) -> None:
        self.ran_on: list[Piece] = []
        self._document = document
        self._shape = shape
        self._listing = listing
        self._prepare = prepare
        self._results: list[Result[Any]] = []
        self._usage = Usage()

    async def items_in(self, pieces: list[Piece], piece_size: int) -> list[Sighting]:
        """Read the pieces, and list each of their items once."""
        found = await self._read(pieces)
        if any(item.is_spread_out for items in found.values() for item in items):
            # An item of several sentences may cross any seam, so the seams get wide bridges.
            reach = piece_size // 2
            wide = await offload(partial(bridges, self._document, found, reach, enough=reach))
            found |= await self._read([piece for piece in wide if piece not in found])
        items, doubts = await offload(partial(merge, self._document, found))
        in_shared = await self._read([doubt.shared for doubt in doubts], may_split=False)
        doubled = {item for doubt in doubts for item in duplicates(doubt, in_shared[doubt.shared])}
        return [item for item in items if item not in doubled]

    async def look_again(
        self, look: SecondLook, items: list[Sighting], piece_size: int
    ) -> list[Sighting]:
        """Add the names that were missed, and drop the false ones."""
        # A model that lists false names also stops after a few, so it finds more in shorter pieces.
        if (size := piece_size // _SHORTER_BY) >= _SHORTEST_PIECE:
            short = await offload(partial(pieces_of, self._document, size))
            more, _ = await offload(partial(merge, self._document, await self._read(short)))
            items = await offload(partial(with_fuller, items, more))
        likely = await look.likely([item.data for item in items if item.data.strip()])
        return [item for item in items if item.data in likely]

    async def ask(
        self, prompts: Sequence[PromptInput], schema: object, options: Mapping[str, Any]
    ) -> Answers:
        """Ask the questions of a second look, which hold their own examples."""
        run = self._prepare(schema, {**options, "examples": None})
        results: Answers = [None] * len(prompts)
        async with aclosing(_outcomes(prompts, run)) as outcomes:
            async for outcome in outcomes:
                if not isinstance(end := outcome.result or outcome.error, Result | OutputError):
                    assert end is not None
                    raise end
                self._usage += end.usage
                results[outcome.index] = outcome.result
        return results

    def combined(self, items: list[Sighting]) -> Result[list[Any]]:
        """Make one result of the items, in reading order."""
        items = sorted(items, key=lambda item: item.position)
        results = self._results
        evidence = {
            f"/{index}{pointer}": each
            for index, item in enumerate(items)
            for pointer, each in item.evidence.items()
        }
        logprobs = tuple(entry for result in results for entry in result.logprobs or ())
        return Result(
            value=[item.value for item in items],
            text=dumps([item.data for item in items]),
            reasoning="\n\n".join(each.reasoning for each in results if each.reasoning) or None,
            logprobs=results[0].logprobs and logprobs,
            usage=self._usage,
            backend=results[0].backend,
            attempts=1 + sum(result.attempts - 1 for result in results),
            closed_early=bool(self.ran_on),
            first_token_seconds=results[0].first_token_seconds,
            evidence=evidence,
            source=self._document,
        )

    async def _read(
        self, pieces: list[Piece], *, may_split: bool = True
    ) -> dict[Piece, list[Sighting]]:
        """List each piece's items. One that runs out of tokens is replaced by shorter ones."""
        found: dict[Piece, list[Sighting]] = {}
        while pieces:
            asked, pieces = pieces, []
            texts = [self._document[piece.start : piece.end] for piece in asked]
            async with aclosing(_outcomes(texts, self._listing)) as outcomes:
                async for outcome in outcomes:
                    piece, end = asked[outcome.index], outcome.result or outcome.error
                    if not isinstance(end, Result | TruncatedOutputError):
                        assert end is not None
                        raise _naming(piece, end)
                    self._usage += end.usage
                    must_split = may_split and (not isinstance(end, Result) or end.closed_early)
                    if must_split and (shorter := split(self._document, piece)) is not None:
                        pieces += shorter
                    elif isinstance(end, Result):
                        found[piece] = await self._items(piece, end)
                    else:
                        raise _naming(piece, end)
        return found

    async def _items(self, piece: Piece, result: Result[Any]) -> list[Sighting]:
        items = await offload(partial(sightings_in, self._document, piece, self._shape, result))
        if result.closed_early:
            repeats = len({item.key for item in items}) < len(result.value)
            if not repeats and result.usage.completion_tokens < _RUNNING_ON_TOKENS:
                message = "Its items do not fit in `max_tokens`, and it is too short to split."
                error = TruncatedOutputError(message, text=result.text, usage=result.usage)
                raise _naming(piece, error)
            self.ran_on.append(piece)
        self._results.append(result)
        return items


def _outcomes(prompts: Sequence[PromptInput], run: PreparedRun) -> Outcomes[PromptInput, Any]:
    return map_rows(prompts, lambda prompt: prompt, *run)


def _naming(piece: Piece, error: Exception) -> Exception:
    """Add to an error which piece failed."""
    note = f"The piece {_words_for(piece)} failed."
    if isinstance(error, AsyncSDKError | TimeoutError):
        error.args = (f"{note} {error}",)
    else:  # It is the caller's own, from a validator or `embed`.
        error.add_note(note)
    return error


def _words_for(piece: Piece) -> str:
    return f"from character {piece.start} to {piece.end}"
