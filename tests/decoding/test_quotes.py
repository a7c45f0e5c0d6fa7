"""The mask of a `Quote`, on the real backend and tokenizer."""

import json
import random
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from asyncsdk import Quote, RequestError, Rule
from asyncsdk.decoding.drafts.drafter import AcceptanceRates, Drafter, Effort
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.offline import plan_without_a_model
from asyncsdk.decoding.router import Router
from asyncsdk.protocol.hook import Guidance
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.schemas.source import Source
from tests.decoding.harness import (
    EOS,
    allowed,
    can_write,
    closed_walk,
    closing,
    guide_for,
    router,
    vocabulary,
)
from tests.models import BACKENDS

TEXT = 'Café "Zoë" paid\n  12.50 to C:\\tmp,\t東京都 (twice) \x01 👩‍👧 <|im_end|> twice.'


class Receipt(BaseModel):
    company: Quote
    total: Quote | None
    kind: Literal["bill", "refund"]
    tags: list[Quote]


def quoting(schema, source, **keywords):
    compiled = router().route(Guidance(constraint_for(schema).spec, source=source)).result()
    return Guide(compiled, vocabulary(), [EOS], **keywords)


def writes(schema, source, value):
    return can_write(quoting(schema, source), json.dumps(value, ensure_ascii=False))


@pytest.mark.parametrize(
    "quote",
    [
        "Café",
        '"Zoë"',
        "paid 12.50",
        "12.50",
        "C:\\tmp, 東",
        "京都",
        "\x01",
        "👩‍👧",
        "<|im_end|> twice.",
    ],
)
def test_a_stretch_of_whole_words_can_be_written(quote):
    assert writes(Quote, TEXT, quote)


@pytest.mark.parametrize(
    "quote",
    ["", " ", "Caf", "afé", "café", " paid", "paid ", "paid\n  12", "Café paid", "2.5", "12"],
)
def test_nothing_else_can(quote):
    assert not writes(Quote, TEXT, quote)


@given(st.text('ab1 \n\t"\\.,-é日\u00a0', min_size=1, max_size=12).filter(str.strip))
def test_the_mask_and_validation_allow_the_same_stretches(source):
    spaced = " ".join(source.split())
    for start in range(len(spaced)):
        for end in range(start + 1, min(start + 5, len(spaced)) + 1):
            quote = spaced[start:end]
            assert writes(Quote, source, quote) == Source(source).holds(quote), quote


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (Quote | None, None, "owed"),
        (Quote | int, 7, "7"),
        (Quote | Literal["unknown"], "unknown", "unknow"),
        (Quote | Literal["paid up"], "paid", "up"),
        (dict[str, Quote], {"any key": "paid"}, {"paid": "any"}),
        (dict[Quote, int], {"paid": 1}, {"owed": 1}),
        (tuple[str, Quote], ["owed", "paid"], ["paid", "owed"]),
        (Annotated[Quote, Field(max_length=5)], '"Zoë"', "paid 12.50"),
        (Annotated[Quote, Field(pattern=r"^\d+\.\d\d$")], "12.50", "12"),
        (Annotated[Quote, Field(pattern=r"\d")], "paid 12.50", "paid"),
        ({"type": "array", "items": {"format": "quote"}}, ["paid", "to"], ["paid", "too"]),
    ],
)
def test_a_quote_works_anywhere_in_a_type(schema, good, bad):
    assert writes(schema, TEXT, good)
    assert not writes(schema, TEXT, bad)


@pytest.mark.parametrize("max_tokens", [26, 32, 60])
def test_a_random_walk_closes_in_time_with_true_quotes(max_tokens):
    for seed in range(8):
        guide = quoting(Receipt, TEXT, **closing(max_tokens))
        text = closed_walk(guide, random.Random(seed), max_tokens, punctuation=0.1)
        constraint_for(Receipt).check(text, TEXT)


def test_a_source_that_cannot_meet_a_quotes_rules_is_named():
    guide = quoting(Annotated[Quote, Field(pattern="^[0-9]+$")], "no digits here")
    guide.fill(vocabulary().text_mask.copy())
    guide.consume(vocabulary().encode(b'"'))
    guide.fill(vocabulary().text_mask.copy())
    with pytest.raises(RequestError, match="No stretch of the text"):
        guide.enforcement().raise_if_failed()


def test_sources_do_not_enter_the_cache_of_constraints():
    own = Router(vocabulary())
    for number in range(20):
        own.route(Guidance(constraint_for(Receipt).spec, source=f"text {number}")).result()
    assert (len(own.cache), own.cache.misses) == (1, 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_backend_that_cannot_enforce_it_says_so(backend):
    plan = plan_without_a_model(constraint_for(list[Quote]).spec, backend)
    assert plan.unenforced == (() if backend == "llguidance" else (Rule("#/items", "format"),))


def test_drafts_copy_from_the_source_across_a_line_break():
    guide = quoting(Receipt, "Harbour Road\nTrading Company Limited")
    guide.consume(vocabulary().encode(b'{"company": "Harbour Road Trading'))
    drafter = Drafter(vocabulary(), AcceptanceRates(), [], guide, greedy=True)
    assert vocabulary().decode(drafter.draft([], 8, Effort(0.1))).startswith(b" Company Limited")


@pytest.mark.parametrize("make", [guide_for, lambda schema: quoting(schema, "paid")])
def test_null_and_a_string_compete_as_the_usual_tokens(make):
    """Neither is put behind a lone space, which a model would seldom write."""

    class Total(BaseModel):
        total: Quote | None

    guide = make(Total)
    for token in vocabulary().encode(b'{"total":'):
        assert token in allowed(guide)
        guide.consume([token])
    assert {b" null", b' "'} <= {vocabulary().pieces[token] for token in allowed(guide)}
