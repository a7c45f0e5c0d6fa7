"""Partial objects: the parser at every cut, and the view on the scripted engine."""

import copy
import datetime
import json
import threading
from decimal import Decimal
from enum import Enum
from itertools import pairwise
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, field_validator

from asyncsdk import (
    Client,
    ClosedError,
    ConfigError,
    InvalidOutputError,
    Regex,
    TruncatedOutputError,
)
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.testing import ScriptedEngine
from tests.hard_types import CASES

TEXTS = st.text(st.sampled_from('ab "\\/\n\x00é雨🌩\ud83d{[,:1u'), max_size=8)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=10,
)
DOCUMENTS = st.builds(
    json.dumps,
    VALUES,
    ensure_ascii=st.booleans(),
    indent=st.sampled_from([None, 1, "\t\r"]),
    separators=st.sampled_from([(",", ":"), (", ", ": "), (" , ", " : ")]),
)


def snapshots(schema, pieces):
    parser = constraint_for(schema).structure.new_parser()
    seen = []
    for piece in [*pieces, None]:
        parser.finish() if piece is None else parser.feed(piece)
        if parser.changed:
            data = parser.snapshot().data
            seen.append((data, copy.deepcopy(data)))
    assert all(data == as_yielded for data, as_yielded in seen)
    return [data for data, _ in seen]


def leads_to(part, whole):
    """Only the last member may be unfinished, and only if it is a string or a container."""
    if type(part) is not type(whole):
        return False
    if isinstance(part, str):
        return whole.startswith(part)
    if isinstance(part, dict):
        values = [list(it.values()) for it in (part, whole)]
        return list(part) == list(whole)[: len(part)] and leads_to(*values)
    if isinstance(part, list) and part:
        last = len(part) - 1
        return last < len(whole) and part[:last] == whole[:last] and leads_to(part[-1], whole[last])
    return part == [] or part == whole


@settings(max_examples=300)
@given(DOCUMENTS)
def test_no_cut_contradicts_the_final_value(text):
    final = json.loads(text)
    for pieces in [list(text), *([text[:cut], text[cut:]] for cut in range(len(text)))]:
        seen = snapshots({}, pieces)
        assert seen[-1] == final
        for earlier, later in pairwise(seen):
            assert earlier != later
            assert leads_to(earlier, later)
            assert leads_to(earlier, final)


@given(st.text(st.sampled_from('{}[],:"\\u01e-. tn'), max_size=30))
def test_text_that_is_not_json_never_crashes_the_parser(text):
    assert snapshots({}, text)[-1:] == snapshots({}, [text])[-1:]


@pytest.mark.parametrize("name", CASES)
def test_hard_types_end_in_their_document(name):
    final = json.loads(CASES[name].valid)
    seen = snapshots(CASES[name].schema, CASES[name].valid)
    assert seen[-1] == final
    assert all(leads_to(data, final) for data in seen)


class Size(Enum):
    LARGE = "large"
    LARGER = "larger"


class Box(BaseModel):
    size: Size = Field(alias="boxSize")
    inner: "list[Box] | None" = None


def leaves(data):
    if isinstance(data, dict | list):
        members = data.values() if isinstance(data, dict) else data
        return {leaf for member in members for leaf in leaves(member)}
    return {data}


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (int, "1234"),
        (list[float], "[-12.5e3, 1234]"),
        (list[bool | None], "[true, false, null]"),
        (Size, '"larger"'),
        (Box, '{"boxSize": "larger", "inner": [{"boxSize": "large", "inner": null}]}'),
        (dict[str, Size], '{"any": "larger"}'),
        (tuple[int, Literal["yes"]], '[10, "yes"]'),
        (list[Decimal], '["1234.50"]'),
        (list[datetime.date], '["2025-03-14"]'),
        ({"patternProperties": {"^x": {"const": "abc"}}}, '{"x1": "abc"}'),
        ({"items": [{"allOf": [{"enum": ["abc"]}]}]}, '["abc"]'),
        ({"prefixItems": [{}], "unevaluatedItems": {"enum": ["abc"]}}, '[1, "abc"]'),
        ({"items": {"enum": [{"key": "abc"}]}}, '[{"key": "abc"}]'),
    ],
)
def test_these_appear_only_when_whole(schema, text):
    assert leaves(snapshots(schema, text)) == leaves(json.loads(text))


def test_a_string_grows_once_it_can_be_no_enum_member():
    assert snapshots(Literal["abc"] | str, '"abde"') == ["abd", "abde"]


async def collect(reply, schema, into=None, **options):
    seen = [] if into is None else into
    async with Client(ScriptedEngine(reply, token_size=1)) as client:
        async for partial in client.stream("Go", schema=schema, **options).partials():
            seen.append(partial.data)
    return seen


async def test_null_differs_from_absent_and_validators_see_only_the_whole():
    checked = []

    class Pet(BaseModel):
        name: str
        age: int | None

        @field_validator("name")
        @classmethod
        def _record(cls, name):
            checked.append(name)
            return name

    assert await collect('{"name": "Bo", "age": null}', Pet) == [
        {},
        {"name": ""},
        {"name": "B"},
        {"name": "Bo"},
        {"name": "Bo", "age": None},
    ]
    assert checked == ["Bo"]


async def test_a_number_at_the_root_shows_at_the_end_unless_it_was_cut_off():
    assert await collect("1234", int) == [1234]
    seen = []
    with pytest.raises(TruncatedOutputError):
        await collect("1234", int, seen, max_tokens=2)
    assert seen == []


async def test_invalid_output_raises():
    with pytest.raises(InvalidOutputError):
        await collect("[1, oops]", list[int])


@pytest.mark.parametrize("schema", [None, Regex("a+")])
async def test_text_has_no_partials_and_no_request_is_sent(schema):
    engine = ScriptedEngine()
    async with Client(engine) as client:
        with pytest.raises(ConfigError, match="iterate the stream"):
            await anext(client.stream("Go", schema=schema).partials())
    assert engine.requests == []


@pytest.mark.parametrize("view", ["partials", "items"])
async def test_break_aborts_at_once(view):
    async with Client(ScriptedEngine(("[1, ", threading.Event()))) as client:
        stream = client.stream("Go", schema=list[int])
        async for _ in getattr(stream, view)():
            break
        assert (await client.stats()).in_flight == 0
        with pytest.raises(ClosedError):
            await stream.result()


async def test_views_share_one_cursor():
    engine = ScriptedEngine("[10,20,30,40,50]", token_size=4)
    async with Client(engine) as client, client.stream("Go", schema=list[int]) as stream:
        assert (await anext(aiter(stream))).text == "[10,"
        assert (await anext(stream.partials())).data == [10]
        assert (await anext(stream.partials())).data == [10, 20]
        assert (await anext(aiter(stream))).text == "0,40"
        assert [item async for item in stream.items()] == [10, 20, 30, 40, 50]


async def test_skip_stale_gives_a_late_reader_only_the_newest():
    engine = ScriptedEngine(list(range(50)))
    async with Client(engine) as client, client.stream("Go", schema=list[int]) as stream:
        while (await client.stats()).in_flight:
            pass
        assert [it.data async for it in stream.partials(skip_stale=True)] == [list(range(50))]
