"""`items()`, on the scripted engine."""

import dataclasses
import json
import threading
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, Generic, TypeVar

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, RootModel, field_validator
from typing_extensions import TypedDict

from asyncsdk import Client, ConfigError, InvalidOutputError, TruncatedOutputError
from asyncsdk.testing import ScriptedEngine
from tests.calls.test_partials import VALUES

T = TypeVar("T")


class Line(BaseModel):
    count: int = Field(gt=0)


class Order(BaseModel):
    model_config = ConfigDict(str_to_upper=True)
    tags: list[str] = []
    order_lines: list[Line] | None = Field(None, alias="orderLines")
    codes: set[int] = Field(set(), validation_alias=AliasChoices("ids", "keys"))
    note: str = ""

    @field_validator("order_lines")
    @classmethod
    def _keep(cls, lines):
        return lines


class Tree(BaseModel):
    children: list["Tree"]


class Page(BaseModel, Generic[T]):
    rows: list[T]


@dataclasses.dataclass
class Basket:
    lines: list[Line]


class Sheet(TypedDict):
    lines: Annotated[Sequence[Line], Field(max_length=5)]


class Pins(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    pins: list[Annotated[str, Field(pattern=r"^(?!0)\d+$")]]


LINES, TYPED = '[{"count": 1}, {"count": 2}]', [Line(count=1), Line(count=2)]
ORDER = f'{{"tags": ["a"], "orderLines": {LINES}, "ids": [7]}}'
ROWS = {
    "type": "object",
    "properties": {"rows": {"anyOf": [{"$ref": "#/$defs/rows"}, {"type": "null"}]}},
    "required": ["rows", "name"],
    "$defs": {"rows": {"type": "array", "minItems": 2, "items": {"type": "integer", "minimum": 0}}},
}


async def collect(reply, schema, field=None, *, into=None, token_size=3, **options):
    seen = [] if into is None else into
    async with Client(ScriptedEngine(reply, token_size=token_size)) as client:
        async for item in client.stream("Go", schema=schema, **options).items(field):
            seen.append(item)
    return seen


@pytest.mark.parametrize("token_size", [1, 1000])
@pytest.mark.parametrize(
    ("schema", "field", "reply", "expected"),
    [
        (list[Line], None, LINES, TYPED),
        (list[Line], None, "[]", []),
        (RootModel[list[Line]], None, LINES, TYPED),
        (tuple[Line, ...], None, LINES, TYPED),
        (tuple[int, Decimal], None, '[1, "2.50"]', [1, Decimal("2.50")]),
        (list[list[int]], None, "[[1, 2], []]", [[1, 2], []]),
        (list, None, '[1, "a"]', [1, "a"]),
        (Order, "order_lines", ORDER, TYPED),
        (Order, "orderLines", ORDER, TYPED),
        (Order, "order_lines", '{"orderLines": null}', []),
        (Order, "tags", ORDER, ["A"]),
        (Order, "codes", ORDER, [7]),
        (Page[Line], "rows", f'{{"rows": {LINES}}}', TYPED),
        (Basket, "lines", f'{{"lines": {LINES}}}', TYPED),
        (Sheet, "lines", f'{{"lines": {LINES}}}', TYPED),
        (Pins, "pins", '{"pins": ["12"]}', ["12"]),
        (
            Tree,
            "children",
            '{"children": [{"children": [{"children": []}]}]}',
            [Tree(children=[Tree(children=[])])],
        ),
        (ROWS, "rows", '{"rows": [1, 23], "name": "x"}', [1, 23]),
        ({"prefixItems": [{"const": 1}], "items": {"const": 2}}, None, "[1, 2, 2]", [1, 2, 2]),
    ],
)
async def test_elements_come_typed(schema, field, reply, expected, token_size):
    assert await collect(reply, schema, field, token_size=token_size) == expected


@given(st.lists(VALUES, max_size=4), st.integers(1, 9), st.sampled_from([None, "\r\n"]))
async def test_any_list_in_any_pieces_gives_its_elements(values, token_size, indent):
    text = json.dumps(values, indent=indent)
    found = await collect(text, {"type": "array"}, token_size=token_size, max_tokens=10**6)
    assert found == json.loads(text)


@pytest.mark.parametrize(
    ("schema", "field", "start", "good", "location"),
    [
        (list[Line], None, '[{"count": 1}, {"count": 0}', TYPED[:1], (1, "count")),
        (ROWS, "rows", '{"rows": [5, -1,', [5], ("rows", 1)),
        (Pins, "pins", '{"pins": ["1", "01"', ["1"], ("pins", 1)),
    ],
)
async def test_an_invalid_element_raises_at_once_and_aborts(schema, field, start, good, location):
    engine = ScriptedEngine((start, threading.Event()))
    async with Client(engine) as client, client.stream("Go", schema=schema) as stream:
        assert [await anext(stream.items(field))] == good
        with pytest.raises(InvalidOutputError, match="item 1") as caught:
            await anext(stream.items(field))
        assert (await client.stats()).in_flight == 0
        with pytest.raises(InvalidOutputError):
            await stream.result()
    assert (caught.value.errors[0]["loc"], caught.value.text) == (location, start)


async def test_a_cut_off_list_raises_after_its_whole_elements():
    seen = []
    with pytest.raises(TruncatedOutputError):
        await collect("[12, 3456]", list[int], into=seen, token_size=1, max_tokens=7)
    assert seen == [12]


async def test_rules_on_the_whole_list_raise_at_the_end():
    with pytest.raises(InvalidOutputError, match="at least 3"):
        await collect(LINES, Annotated[list[Line], Field(min_length=3)])


@pytest.mark.parametrize(
    ("schema", "field", "message"),
    [
        (Order, None, "none at its root. These fields hold one: 'tags', 'orderLines', 'ids'"),
        (Order, "note", "none in a field 'note'"),
        (Order, "missing", "none in a field 'missing'"),
        (list[Line], "count", "none in a field 'count'"),
        (list[int] | list[str], None, "known in advance"),
        (Any, None, "none at its root"),
        (Order, Line, "name of a field"),
    ],
)
async def test_no_such_list_is_named(schema, field, message):
    with pytest.raises(ConfigError, match=message):
        await collect("never asked for", schema, field)
