import random
import re
from itertools import pairwise
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, create_model

from asyncsdk import (
    Client,
    ConfigError,
    InvalidOutputError,
    Quote,
    Regex,
    RequestError,
    SchemaError,
    TruncatedOutputError,
)
from asyncsdk.tasks.extraction.pieces import cut
from asyncsdk.testing import ScriptedEngine

DOCUMENT = "We met Ann. Then came Bob Lee.\nIt rained. Later Ann left with Cy. All went home."


class Person(BaseModel):
    name: Quote


def names_in(request):
    return re.findall(r"Ann|Bob Lee|Cy", request.prompt.user_text())[::-1]


async def extract(respond, schema=Quote, document=DOCUMENT, **options):
    async with Client(ScriptedEngine(respond=respond)) as client:
        return await client.extract(document, schema=schema, **{"piece_size": 40, **options})


def pieces_of(document, size):
    return [document[start:end] for start, end in cut(document, size)]


def test_pieces_end_at_sentences_and_lines_and_overlap():
    assert pieces_of(DOCUMENT, 40) == [
        "We met Ann. Then came Bob Lee.",
        "Then came Bob Lee.\nIt rained.",
        "It rained. Later Ann left with Cy.",
        "Later Ann left with Cy. All went home.",
    ]
    assert pieces_of('Mr. J. Li paid 1.50." So did we', 22) == [
        'Mr. J. Li paid 1.50."',
        "So did we",
    ]
    assert pieces_of("今日は晴れ。明日は雨。", 7) == ["今日は晴れ。", "明日は雨。"]


def test_a_long_sentence_is_cut_between_words():
    words = [f"word{number}" for number in range(100)]
    pieces = [piece.split() for piece in pieces_of(" ".join(words), 60)]
    assert {word for piece in pieces for word in piece} == set(words)
    assert all(second[0] in first for first, second in pairwise(pieces))


@given(st.text('ab. \n\r!。"', max_size=80), st.integers(1, 30))
def test_pieces_cover_all_text_within_their_size(document, size):
    pieces = cut(document, size)
    covered = {offset for piece in pieces for offset in range(*piece)}
    assert all(at in covered or character.isspace() for at, character in enumerate(document))
    assert all(0 < end - start <= size and document[start:end].strip() for start, end in pieces)
    assert all(first[1] < second[1] for first, second in pairwise(pieces))


async def test_items_come_once_in_reading_order_with_spans_in_the_document():
    result = await extract(lambda request: [{"name": name} for name in names_in(request)], Person)
    assert [person.name for person in result.value] == ["Ann", "Bob Lee", "Ann", "Cy"]
    assert {name: each.span for name, each in result.evidence.items()} == {
        "/0/name": (7, 10),
        "/1/name": (22, 29),
        "/2/name": (48, 51),
        "/3/name": (62, 64),
    }
    assert result.source == DOCUMENT
    assert result.text.startswith('[{"name": "Ann"}, ')


async def test_of_two_sightings_the_fuller_stays_and_a_repeat_goes():
    def respond(request):
        text = request.prompt.user_text()
        return ["Bob", "Bob"] if text.startswith("We") else re.findall("Bob Lee", text)

    assert (await extract(respond)).value == ["Bob Lee"]


async def test_items_that_share_a_quote_stay_apart():
    class Act(BaseModel):
        who: Quote
        did: str

    def respond(request):
        text = request.prompt.user_text()
        deeds = ["left", "came"] if text.startswith("Then") else ["came"]
        return [{"who": "Bob", "did": did} for did in deeds if "Bob" in text]

    assert [act.did for act in (await extract(respond, Act)).value] == ["came", "left"]


async def test_a_root_reference_works_in_an_older_draft():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$ref": "#/definitions/name",
        "definitions": {"name": {"type": "string", "format": "quote"}},
    }
    assert (await extract(names_in, schema)).value == ["Ann", "Bob Lee", "Ann", "Cy"]


async def test_plain_strings_are_placed_as_quotes_are_but_get_no_span():
    result = await extract(names_in, str)
    assert result.value == ["Ann", "Bob Lee", "Ann", "Cy"]
    assert [each.span for each in result.evidence.values()] == [None] * 4


class Line(BaseModel):
    name: str
    price: float


class Payment(BaseModel):
    who: Quote
    amount: float


class Coded(BaseModel):
    """The text spells none of it."""

    cents: int


def lines_in(request):
    found = re.findall(r"(\w+) (\d\.\d\d)", request.prompt.user_text())
    return [{"name": name, "price": float(price)} for name, price in found]


def payments_in(request):
    found = re.findall(r"(\w+) paid (\d+)\.", request.prompt.user_text())
    return [{"who": who, "amount": int(amount)} for who, amount in found]


def coded_in(request):
    return [{"cents": 100 * each["amount"]} for each in payments_in(request)]


@pytest.mark.parametrize("piece_size", [8, 17, 20, 300])
async def test_equal_items_at_different_places_all_stay(piece_size):
    result = await extract(lines_in, Line, "Tea 2.50\nBun 1.20\nTea 2.50", piece_size=piece_size)
    assert [line.name for line in result.value] == ["Tea", "Bun", "Tea"]


@pytest.mark.parametrize("max_tokens", [1024, 24])
@pytest.mark.parametrize("piece_size", [40, 120, 300])
async def test_a_perfect_model_gives_every_item_once_at_its_own_mention(piece_size, max_tokens):
    rng = random.Random(piece_size)
    forms = ["{} paid 10.", "{} paid 20.", "{} paid 10.", "{} came by later.", "We saw {} there."]
    document = " ".join(rng.choice(forms).format(rng.choice(["Maria", "Omar"])) for _ in range(250))
    wanted = list(re.finditer(r"(\w+) paid (\d+)", document))
    options = {"document": document, "piece_size": piece_size, "max_tokens": max_tokens}

    result = await extract(payments_in, Payment, **options)
    assert [(x.who, x.amount) for x in result.value] == [(x[1], int(x[2])) for x in wanted]
    spans = [each.span for each in result.evidence.values() if each.span]
    assert (spans, result.closed_early) == ([x.span(1) for x in wanted], False)
    payers = await extract(lambda request: [x["who"] for x in payments_in(request)], **options)
    assert sorted(payers.value) == sorted(x[1] for x in wanted)
    coded = await extract(coded_in, Coded, **options)
    assert sorted(x.cents for x in coded.value) == sorted(100 * int(x[2]) for x in wanted)


@pytest.mark.parametrize("piece_size", [40, 300])
async def test_a_value_that_the_text_does_not_spell_loses_no_item(piece_size):
    rng = random.Random(0)
    amounts = [rng.choice([10, 20, 20]) for _ in range(200)]
    result = await extract(
        lambda request: [each | {"paid": True} for each in payments_in(request)],
        create_model("Settled", paid=bool, __base__=Payment),
        "\n".join(f"Ann paid {amount}." for amount in amounts),
        piece_size=piece_size,
    )
    assert [each.amount for each in result.value] == amounts


@pytest.mark.parametrize("piece_size", [30, 100, 300])
async def test_an_implied_value_that_matches_other_text_changes_nothing(piece_size):
    def orders_in(text):
        found = re.findall(r"(Tea|Bun|Jam)(?: x(\d))?", text)
        return [{"count": int(count or 1), "name": name} for name, count in found]

    rng = random.Random(0)
    lines = ["Table 1", "Page 1", "Tea x2", "Bun x3", "Tea", "Bun", "Jam"]
    document = "\n".join(rng.choices(lines, k=300))
    schema = create_model("Order", count=int, name=Quote)
    result = await extract(
        lambda request: orders_in(request.prompt.user_text()),
        schema,
        document,
        piece_size=piece_size,
    )
    assert [each.model_dump() for each in result.value] == orders_in(document)


async def test_nor_does_it_make_equal_items_one():
    schema = create_model("Order", kind=Literal["drink", "food"], count=int)
    orders = [{"kind": kind, "count": 1} for kind in ("drink", "drink", "food")]
    assert len((await extract(lambda _: orders, schema, "Table 1\nTea\nCoffee\nBun")).value) == 3


@pytest.mark.parametrize("lists_parts", [False, True])
async def test_records_of_several_lines_come_whole(lists_parts):
    fields = ("name", "street", "note", "total")

    def records_in(text):
        records = [{}]
        for field, value in re.findall(r"(\w+): (.+)\.", text):
            records += [{}] * (field == "name")
            records[-1][field] = value
        kept = (each for each in records if len(each) == len(fields) or (each and lists_parts))
        return [dict.fromkeys(fields) | each for each in kept]

    rng = random.Random(0)
    document = "".join(
        f"name: Ann {n}.\nstreet: {n} Mill Lane{' East' * rng.randrange(5)}.\n"
        f"note: {'very ' * rng.randrange(8)}late.\ntotal: {rng.randrange(50)}.\n"
        for n in range(100)
    )
    schema = create_model("Record", **dict.fromkeys(fields, Quote | None))
    result = await extract(
        lambda request: records_in(request.prompt.user_text()), schema, document, piece_size=300
    )
    assert [each.model_dump() for each in result.value] == records_in(document)


async def test_items_that_differ_in_any_value_stay_apart():
    def respond(request):
        amounts = re.findall(r"\d+", request.prompt.user_text())
        return [{"who": "Maria", "amount": int(amount)} for amount in amounts]

    document = "First came 10. That was from Maria. Then came 20."
    assert [x.amount for x in (await extract(respond, Payment, document)).value] == [10, 20]


async def test_an_item_that_spans_a_seam_replaces_its_parts():
    def respond(request):
        pattern = r"Acme Inc\.(?: Northern Branch)?|Northern Branch"
        return re.findall(pattern, request.prompt.user_text())

    result = await extract(
        respond, document="The lamps went to Acme Inc. Northern Branch by barge."
    )
    assert (result.value, result.evidence["/0"].span) == (["Acme Inc. Northern Branch"], (18, 43))


async def test_a_piece_that_cannot_be_split_further_raises_unless_the_model_runs_on():
    with pytest.raises(TruncatedOutputError, match=r"from character 0 to 11 .* too short to split"):
        await extract(lambda _: ["We met Ann"], document="We met Ann.", max_tokens=2)
    with pytest.warns(UserWarning, match="ran on until `max_tokens` in 1 short"):
        result = await extract(lambda _: ["Ann"] * 99, document="We met Ann.", max_tokens=20)
    assert (result.value, result.closed_early) == (["Ann"], True)


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
async def test_a_json_schema_keeps_its_references(draft):
    schema = draft | {
        "type": "object",
        "properties": {"name": {"$ref": "#/definitions/name"}},
        "definitions": {"name": {"type": "string", "format": "quote"}},
    }
    result = await extract(lambda request: [{"name": name} for name in names_in(request)], schema)
    assert (len(result.value), result.evidence["/3/name"].span) == (4, (62, 64))


async def test_a_failed_piece_raises_with_its_span_and_the_others_are_kept(tmp_path):
    def failing(request):
        return ["Zed"] if "home" in request.prompt.user_text() else names_in(request)

    with pytest.raises(InvalidOutputError, match=r"from character 42 to 80 failed\. .*'Zed'"):
        await extract(failing, checkpoint=tmp_path / "run", concurrency=1)
    asked = []
    result = await extract(lambda r: asked.append(r) or names_in(r), checkpoint=tmp_path / "run")
    assert asked[0].prompt.user_text() == "Later Ann left with Cy. All went home."
    assert len(result.value) == 4


async def test_nothing_found_is_an_empty_list():
    result = await extract(lambda _: [], examples=[("Di ran.", ["Di"])])
    assert (result.value, result.evidence, result.text) == ([], {}, "[]")


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"document": " \n"}, RequestError, "empty"),
        ({"document": b"text"}, RequestError, "not bytes"),
        ({"piece_size": 0}, ConfigError, "piece_size"),
        ({"on_error": "continue"}, ConfigError, "on_error"),
        ({"schema": Regex("a")}, SchemaError, "one item"),
        ({"examples": [("Di ran.", "Di")]}, ConfigError, "Example 0"),
    ],
)
async def test_bad_input_is_refused(options, kind, cause):
    with pytest.raises(kind, match=cause):
        await extract(None, **options)
