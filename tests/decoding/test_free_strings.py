"""The shortcuts inside JSON strings give what the long way gives."""

import random
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from asyncsdk.decoding.backends.llguidance import SkippingMatcher
from asyncsdk.decoding.text_state import TextState
from asyncsdk.decoding.vocabulary import unpack
from tests.decoding.harness import compiled, vocabulary


class Line(BaseModel):
    item: str
    size: Literal["small", "~large"] | None
    note: str | None = None
    count: int


class Order(BaseModel):
    customer: str
    lines: list[Line]


def mask_of(matcher):
    mask = np.zeros(vocabulary().mask_length, np.int32)
    matcher.fill(mask)
    return mask


@pytest.mark.parametrize("schema", [Order, list[str], dict[str, str], tuple[str, str], Any])
@pytest.mark.parametrize("seed", range(4))
def test_a_random_walk_sees_the_same_masks(schema, seed):
    rng, pieces = random.Random(seed), vocabulary().pieces
    skipping, whole = compiled(schema).new_matcher(), compiled(schema).new_matcher()._inner
    is_rare = np.array([not piece.isascii() or b"\\" in piece for piece in pieces])
    has_quote = np.array([b'"' in piece for piece in pieces])
    length = 0
    for _ in range(150):
        mask = mask_of(whole)
        assert (mask_of(skipping) == mask).all()
        for question in ("is_complete", "must_end", "forced"):
            assert getattr(skipping, question)() == getattr(whole, question)()
        allowed = unpack(mask & vocabulary().text_mask)[: len(pieces)]
        if not allowed.any() or (length and rng.random() < 0.15):
            length -= (count := rng.randint(1, min(length, 4)))
            skipping.rollback(count)
            whole.rollback(count)
            continue
        chosen = allowed & rng.choice([is_rare, has_quote, allowed, allowed])
        tokens = [int(rng.choice(np.flatnonzero(chosen if chosen.any() else allowed)))]
        tokens += rng.choices(range(20, len(pieces)), k=rng.randint(0, 2))
        assert skipping.validate(tokens) == whole.validate(tokens)
        length += (count := whole.consume(tokens))
        assert skipping.consume(tokens) == count


def test_the_backend_is_not_asked_inside_a_free_string():
    matcher = compiled(Order).new_matcher()
    matcher.consume(vocabulary().encode(b'{"customer": "'))
    first, matcher._inner = mask_of(matcher), None
    tokens = vocabulary().encode(b"Maria Silva, of Porto")
    assert matcher.consume(tokens) == len(tokens)
    assert (mask_of(matcher) == first).all()


@pytest.mark.parametrize(
    "schema",
    [
        Annotated[str, Field(max_length=500)],
        Annotated[str, Field(min_length=50)],
        list[Annotated[str, Field(pattern="@")]],
        dict[str, date],
        tuple[Literal["a"], int] | tuple[str, bool],
        {"type": "object", "properties": {"a": {"type": "null"}}, "additionalProperties": True},
    ],
)
def test_a_string_whose_text_matters_is_not_skipped(schema):
    assert not isinstance(compiled(schema).new_matcher(), SkippingMatcher)


@given(st.lists(st.text('a1. \n"\\é', min_size=1, max_size=4).map(str.encode), max_size=8))
def test_a_state_does_not_depend_on_how_the_text_is_cut(pieces):
    state = TextState(is_json=True)
    for piece in pieces:
        state = state.after(piece)
    # Outside a string, as at the start, a text takes the long way.
    assert state == TextState(is_json=True).after(b"".join(pieces))
