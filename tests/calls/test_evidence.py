"""Quotes in validation, and the evidence of a result."""

import json
import math
import pickle
import re
from itertools import accumulate
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, NegativeInt, PositiveInt

from asyncsdk import (
    Client,
    Delta,
    Evidence,
    InvalidOutputError,
    Logprob,
    Quote,
    Regex,
    RequestError,
    Result,
)
from asyncsdk.calls.evidence import evidence_for
from asyncsdk.schemas.source import Source
from asyncsdk.testing import ScriptedEngine


class Receipt(BaseModel):
    company: Quote
    total: Quote | None


async def answer(reply, prompt="Acme billed 12.50", **options):
    async with Client(ScriptedEngine(reply)) as client:
        return await client.generate(prompt, **options)


def step(*tokens, text=None, **others):
    """One delta, from each token's text and probability."""
    logprobs = tuple(Logprob(0, token, math.log(chance)) for token, chance in tokens)
    text = "".join(token for token, _ in tokens) if text is None else text
    return Delta(text=text, logprobs=logprobs, **others)


def probabilities(result):
    return pytest.approx({name: each.probability for name, each in result.evidence.items()})


async def test_each_leaf_gets_its_own_tokens():
    reply = (
        step(('{"', 1), ("a/b", 0.9), ('":', 1), (' "', 0.5), ("x", 0.5), ('",', 0.8)),
        step((' "n":', 1), (" [", 1), ("1", 0.5), ("2", 0.5), (",", 0.4), (" null", 0.7)),
        step(("],", 0.6), (' "e":', 1), (" []", 0.3), ("}", 0.1)),
    )
    result = await answer(reply, schema=dict, evidence=True)
    assert probabilities(result) == {"/a~1b": 0.18, "/n/0": 0.1, "/n/1": 0.7, "/e": 0.18}
    assert result.logprobs is None


async def test_tokens_that_split_a_character_or_lose_a_space_stay_with_their_leaf():
    tokens = [
        ('["', 1),
        ("\ufffd", 0.5),
        ("\ufffd", 0.5),
        ('",', 1),
        ('"', 1),
        ("b", 0.9),
        ('"]', 1),
    ]
    result = await answer((step(*tokens, text='["日", "b"]'),), schema=list, evidence=True)
    assert probabilities(result) == {"/0": 0.25, "/1": 0.9}


@pytest.mark.parametrize("schema", [int, Regex(r"\d+"), None])
async def test_a_bare_value_counts_its_end_and_not_the_thinking(schema):
    thinking = step(("Hm", 0.1), text="", reasoning="Hm"), step(("</think>", 0.1), text="")
    reply = (*thinking, step(("4", 0.5)), step(("<eos>", 0.5), text=""))
    assert probabilities(await answer(reply, schema=schema, evidence=True)) == {"": 0.25}


async def test_without_the_option_there_is_none():
    result = await answer({"company": "Acme", "total": None}, schema=Receipt)
    assert (result.evidence, result.probabilities, result.source) == ({}, {}, None)


async def test_spans_count_in_the_last_user_message_as_it_was_passed():
    parts = [{"type": "text", "text": "  Acme \r\n Ltd"}, {"type": "text", "text": "12.50"}]
    prompt = [{"role": "user", "content": "Acme Ltd"}, {"role": "user", "content": parts}]
    reply = {"company": "Acme Ltd", "total": "12.50"}
    result = await answer(reply, prompt, schema=Receipt, evidence=True, system="Read it.")
    assert result.evidence == {"/company": Evidence(1, (2, 13)), "/total": Evidence(1, (14, 19))}


class Line(BaseModel):
    name: Quote
    count: Quote


class Payment(BaseModel):
    who: Quote
    amount: float


class Table(BaseModel):
    table: Quote
    name: Quote
    count: Quote


def paid(*amounts):
    return [{"who": "Ann", "amount": amount} for amount in amounts]


@pytest.mark.parametrize(
    ("schema", "reply", "marked"),
    [
        (list[Line], [{"name": "bread", "count": "2"}], "Table 2 ordered: <bread> <2>."),
        (tuple[Quote, Quote], ["2", "bread"], "Table 2: <bread> <2>."),
        (
            list[tuple[Quote, Quote]],
            [["tea", "2"], ["bun", "2"]],
            "Table 2\n<tea>\n<2>\n<bun>\n<2>",
        ),
        (tuple[Quote, Quote], ["bread", "2"], "Table 2 ordered: <bread> <2>."),
        (Table, {"table": "2", "name": "tea", "count": "2"}, "Table <2> ordered: <tea> <2>."),
        (
            list[Line],
            [{"name": "tea", "count": "2"}, {"name": "bun", "count": "2"}],
            "Table 2: <2> <tea> <2> <bun>",
        ),
        (list[Payment], paid(10, 1250), "Ann rang. <Ann> paid 10. Ann left. <Ann> paid 1.250,00."),
        (list[Payment], paid(10, 20), "<Ann> paid a total of 10 and <Ann> paid 20"),
        (list[Payment], paid(10, 20), "<Ann> paid 10 and 20. Later Ann left."),
        (Quote, "12", "12.50 for <12>"),
        (Quote, "300", "-300 or <300>"),
    ],
)
async def test_a_span_is_the_occurrence_beside_the_rest_of_its_item(schema, reply, marked):
    parts = re.split("[<>]", marked)
    edges = list(accumulate(map(len, parts)))
    result = await answer(json.dumps(reply), "".join(parts), schema=schema, evidence=True)
    spans = [each.span for each in result.evidence.values() if each.span]
    assert set(spans) == set(zip(edges[::2], edges[1::2], strict=False))


async def test_each_of_thousands_of_equal_quotes_gets_its_own_span():
    options = {"schema": list[Quote], "evidence": True, "max_tokens": 10_000}
    result = await answer(["a"] * 4000, "a " * 4000, **options)
    assert [each.span[0] for each in result.evidence.values()] == list(range(0, 8000, 2))


@pytest.mark.parametrize(
    ("text", "quotable", "not_quotable"),
    [
        ("owes -300 or −5", ["-300", "−5"], ["300", "5", "-"]),
        ("-$300", ["-$300"], ["$300", "300"]),
        ("1,250.00", ["1,250.00"], ["250.00", "1,250", "1", "00"]),
        ("1.250,00 or 1'250 or 1\u00a0250", ["1.250,00", "1'250", "1 250"], ["250", "1"]),
        ("12.50. Then .5 and 1e-7", ["12.50", ".5"], ["12", "50", "5", "7"]),
        ("5-10, A-12, 1,2,3 on 13.03.2026", ["10", "12", "2", "2026"], ["0", "202"]),
        ("🇯🇵🇰🇷 👩‍👧 e\u0301", ["🇯🇵", "🇰🇷"], ["🇯", "🇵🇰", "👩", "e"]),
        ("ที่นี่ ๑๒๓", ["ที่", "๑๒๓"], ["ท", "๑๒"]),
        ("부산에서 사과 3개를", ["부산", "3", "3개"], []),
        ("温度-5度 3月-6月", ["-5", "6月"], ["5"]),
        ("ובירושלים ב-300 ב7", ["ירושלים", "300", "7"], ["רושלים", "ירוש"]),
        ("وبالقاهرة لمحمد", ["القاهرة", "محمد"], ["اهرة", "حمد"]),
        ("RM53 Anna हिन्दी", ["RM53"], ["53", "Ann", "हि"]),
    ],
)
def test_an_edge_suits_the_script_and_splits_no_number_or_grapheme(text, quotable, not_quotable):
    assert list(filter(Source(text).holds, quotable + not_quotable)) == quotable


async def test_a_list_takes_the_next_unused_occurrence():
    class Names(BaseModel):
        names: list[Quote]
        first: Quote

    reply = {"names": ["Ann Lee", "Ann", "Ann", "Ann"], "first": "Ann"}
    result = await answer(reply, "Anna, Ann Lee, Ann, Ann", schema=Names, evidence=True)
    spans = [each.span for each in result.evidence.values()]
    assert spans == [(6, 13), (15, 18), (20, 23), (6, 9), (6, 9)]


@given(st.text("ab. \n\t\u00a0日", max_size=20))
def test_a_span_holds_exactly_its_quote(text):
    source = Source(text)
    units = source.units()
    for start in range(len(units)):
        if quote := "".join(units[start : start + 3]).strip():
            spans = list(source.spans(quote))
            assert spans
            assert all(text[a:b].split() == quote.split() for a, b in spans)
            assert all(text[a:b] == text[a:b].strip() for a, b in spans)


class Copied(BaseModel):
    name: Quote
    kind: Literal["copied"]


class Free(BaseModel):
    name: str
    kind: Literal["free"]


@pytest.mark.parametrize(
    ("schema", "reply", "place"),
    [
        (Receipt, {"company": "Acme", "total": "12.5"}, ("total",)),
        (Receipt, {"company": "", "total": None}, ("company",)),
        (list[Copied | Free], [{"name": "Bolt", "kind": "copied"}], (0, "name")),
        (tuple[PositiveInt, str] | tuple[NegativeInt, Quote], [-1, "Bolt"], (1,)),
        ({"format": "quote", "enum": ["Acme", "Bolt"]}, '"Bolt"', ()),
        (dict[Quote, int], {"Bolt": 1}, ()),
        ({"type": "array", "items": {"type": "string", "format": "quote"}}, ["Acm"], (0,)),
    ],
)
async def test_validation_refuses_a_false_quote(schema, reply, place):
    with pytest.raises(InvalidOutputError, match="not a stretch") as caught:
        await answer(reply, schema=schema)
    assert [error["loc"] for error in caught.value.errors] == [place]


async def test_another_branch_of_a_union_need_not_quote():
    reply = [{"name": "Bolt", "kind": "free"}, {"name": "Acme", "kind": "copied"}]
    result = await answer(reply, schema=list[Copied | Free], evidence=True)
    assert [result.evidence[f"/{at}/name"].span for at in (0, 1)] == [None, (0, 4)]


async def test_a_retry_quotes_the_prompt_and_not_the_feedback():
    engine = ScriptedEngine('"Bolt"', '"Acme"')
    async with Client(engine) as client:
        result = await client.generate("Acme billed", schema=Quote, retries=1)
    assert (result.value, [each.source for each in engine.requests]) == (
        "Acme",
        ["Acme billed"] * 2,
    )


async def test_streamed_items_are_checked_and_partials_grow():
    async with Client(ScriptedEngine(["Acme", "Bolt"], ["Acme billed"], token_size=2)) as client:
        items = client.stream("Acme billed", schema=list[Quote]).items()
        assert await anext(items) == "Acme"
        with pytest.raises(InvalidOutputError, match="1: 'Bolt'"):
            await anext(items)
        partials = client.stream("Acme billed", schema=list[Quote]).partials()
        assert ["Acme"] in [partial.data async for partial in partials]


@pytest.mark.parametrize("role", ["system", "assistant"])
async def test_a_quote_needs_user_text(role):
    async with Client(engine := ScriptedEngine()) as client:
        with pytest.raises(RequestError, match="last user message"):
            await client.generate([{"role": role, "content": "Acme"}], schema=Quote)
    assert engine.requests == []


async def test_a_notebook_highlights_spans_and_marks_doubt_and_escapes_the_text():
    reply = (step(('{"company": "<b>",', 0.9), (' "total": "12"}', 0.2)),)
    html = (await answer(reply, "<b> & 12", schema=Receipt, evidence=True))._repr_html_()
    assert '"/company: 0.90">&lt;b&gt;</mark> &amp; <mark' in html
    assert (html.count("doubtful"), html.count("dotted"), html.count("<b>")) == (1, 1, 0)


def test_a_result_with_evidence_survives_pickling_and_is_hashable():
    result = Result(value=1, text="1", evidence={"": Evidence(0.5)})
    assert {pickle.loads(pickle.dumps(result))} == {result}


@pytest.mark.parametrize(("thought", "split"), [("Hm", 1), ("Hm", 3), ("", 3)])
def test_a_thought_and_its_markers_do_not_count_against_the_answer(thought, split):
    entries = [Logprob(0, token, -1.0) for token in (thought or "<think>", "</think>", "\n\n")]
    entries += [Logprob(0, "4", -0.1), Logprob(0, "2", 0.0), Logprob(0, "<eos>", 0.0)]
    deltas = [
        Delta(reasoning=thought, logprobs=tuple(entries[:split])),
        Delta(text="42", logprobs=tuple(entries[split:])),
    ]
    assert evidence_for(None, "42", deltas, None, ())[""].probability == math.exp(-0.1)
