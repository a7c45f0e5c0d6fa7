"""Closing under every limit, with a model that is set on one answer and the real masks."""

import json
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter, create_model

from asyncsdk import Choice, Client, Delta, Grammar, Quote, Regex, TruncatedOutputError
from asyncsdk.decoding.guide import Guide
from asyncsdk.engines import rules
from asyncsdk.protocol.hook import Guidance
from asyncsdk.testing import ScriptedEngine
from asyncsdk.types import Usage
from asyncsdk.types.options import mask_options
from tests.decoding.harness import EOS, allowed, closing, router, vocabulary

SOURCE = "Northern Lights Trading Company billed 123456.78"
STORY = "A red kite rose over the hill and flew far out to sea. " * 4


class Wilful(ScriptedEngine):
    """Writes its answer. Where the mask forbids that, it skips to where it may go on."""

    def __init__(self, answer):
        super().__init__()
        self.wanted = [*vocabulary().encode(answer.encode()), EOS]

    async def generate(self, request):
        max_tokens, wanted = request.options["max_tokens"], self.wanted
        guidance = Guidance(request.spec, mask_options(request.options), source=request.source)
        guide = Guide(router().route(guidance).result(), vocabulary(), [EOS], **closing(max_tokens))
        for _ in range(max_tokens):
            tokens = allowed(guide).tolist()
            at = next((at for at, token in enumerate(wanted) if token in tokens), -1)
            token, wanted = wanted[at] if at >= 0 else tokens[0], wanted[at + 1 :]
            assert guide.consume([token])
            yield Delta(text=vocabulary().decode([token]).decode(), token_ids=(token,))
            if guide.stopped:
                break
        usage = Usage(0, len(guide.answer) + guide.stopped)
        yield rules.summarise("stop" if guide.stopped else "length", guide.enforcement(), usage)


async def results(schema, answer, **options):
    """Return the result under each limit that gives one, up to that which the answer needs."""
    found = {}
    async with Client(engine := Wilful(answer)) as client:
        for max_tokens in range(1, len(engine.wanted) + 1):
            with suppress(TruncatedOutputError):
                task = {"schema": schema, "max_tokens": max_tokens, "on_limit": "close", **options}
                found[max_tokens] = await client.generate(SOURCE, **{"evidence": True, **task})
    return found


EXACT = {
    "float": (float, 123456.78),
    "negative": (int, -1200),
    "nullable": (float | None, 123456.78),
    "number or text": (int | str, 123456),
    "Decimal": (Decimal, "123456.78"),
    "quote": (Quote, "Northern Lights Trading Company"),
    "nullable quote": (Quote | None, "Northern Lights Trading Company"),
    "enum": (Literal["bug", "bug report with attachments", "x"], "bug report with attachments"),
    "date": (date, "2026-03-13"),
    "code": (Annotated[str, Field(pattern="^[A-Z0-9 ]+$")], "GB29 1234 5678"),
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "llguidance") for name in EXACT] + [(x, "xgrammar") for x in EXACT if "quote" not in x],
)
async def test_an_exact_value_is_whole_or_the_call_raises(name, backend):
    kind, value = EXACT[name]
    schema = create_model("Bill", first=kind, last=kind)
    answer = json.dumps({"first": value, "last": value})
    found = await results(schema, answer, backend=backend)
    assert {(result.text, result.closed_early) for result in found.values()} == {(answer, False)}


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        (float, "123456.78"),
        (Regex(r"\d+(\.\d+)?"), "123456.78"),
        (Regex(r"\d{4}(-\d\d){0,2}"), "2026-03-13"),
        (Regex(r"(A|B|AB|O)[+-]?"), "AB-"),
        (Choice(["a", "a b c"]), "a b c"),
    ],
)
async def test_so_is_a_bare_one(schema, answer):
    found = await results(schema, answer, temperature=1, evidence=False)
    assert {result.text for result in found.values()} == {answer}


async def test_a_grammar_or_a_pattern_keeps_only_whole_numbers():
    found = await results(Grammar('root ::= [0-9]+ ("+" [0-9]+)*'), "123+4567+89")
    assert {result.text for result in found.values()} == {"123", "123+4567", "123+4567+89"}
    found = await results(Regex(r"[\d-]+(, [\d-]+)*"), "12-3, 45-67")
    assert {result.text for result in found.values()} == {"12-3", "12-3, 45-67"}


class Line(BaseModel):
    name: Quote
    price: float


@pytest.mark.parametrize(
    ("schema", "items"),
    [
        (list[int], [123, 4567, 89]),
        (list[Quote], ["Northern Lights", "Trading Company", "billed"]),
        (list[Line], [{"name": "Northern Lights", "price": 12.25}] * 3),
        (list[list[int]], [[12, 34], [56, 78], [90]]),
    ],
)
async def test_a_list_keeps_its_finished_items_and_has_probability_0(schema, items):
    *others, whole = (await results(schema, json.dumps(items))).values()
    shortened = [result for result in others if result.text != whole.text]
    assert (whole.text, whole.closed_early) == (json.dumps(items), False)
    assert {len(result.value) for result in shortened} >= {0, 1}
    for result in shortened:
        assert result.value == TypeAdapter(schema).validate_json(result.text)
        kept = json.loads(result.text)
        is_changed = {name for name, each in result.evidence.items() if each.probability == 0}
        assert result.closed_early
        assert "" in is_changed
        if schema != list[list[int]]:
            assert (kept, is_changed) == (items[: len(kept)], {""})


async def test_a_long_text_leaves_room_for_the_number_after_it():
    schema = create_model("Tale", story=str, total=float)
    found = await results(schema, json.dumps({"story": STORY, "total": 123456.78}))
    assert found.keys() >= set(range(48, 72))
    for result in found.values():
        assert result.value.total == 123456.78
        assert result.evidence["/total"].probability == 1
        assert result.value.story == STORY or result.evidence["/story"].probability == 0


async def test_a_long_list_leaves_room_too():
    schema = create_model("Tags", tags=list[str], total=float)
    found = await results(schema, json.dumps({"tags": ["kite"] * 20, "total": 123456.78}))
    assert found.keys() >= set(range(64, 90))
    assert {result.value.total for result in found.values()} == {123456.78}


async def test_an_optional_field_may_be_left_out_but_no_default_number_is_made_up():
    answer = json.dumps({"vendor": "Acme", "total": 123456.78})
    found = await results(create_model("Bill", vendor=str, total=(float | None, None)), answer)
    assert {result.value.total for result in found.values()} == {None, 123456.78}
    for result in found.values():
        assert result.evidence["/total"].probability == (result.value.total is not None)
    found = await results(create_model("Bill", vendor=str, total=(float, 0)), answer)
    assert {result.value.total for result in found.values()} == {123456.78}
    schema = create_model("Bill", vendor=str, totals=(list[int], [7]))
    found = await results(schema, json.dumps({"vendor": "Acme", "totals": [123456]}))
    assert {tuple(result.value.totals) for result in found.values()} <= {(), (123456,)}


async def test_a_view_that_has_shown_the_unfinished_item_raises():
    async with Client(Wilful("[12, 345678]")) as client:

        def stream():
            return client.stream("Go.", schema=list[int], max_tokens=9, on_limit="close")

        assert [item async for item in stream().items()] == [12]
        assert (await stream().result()).value == [12]
        for view in (stream(), stream().partials()):
            with pytest.raises(TruncatedOutputError, match="begun to show"):
                _ = [each async for each in view]
