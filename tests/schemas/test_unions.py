"""Unions within unions are validated in bounded steps, or refused by a stated limit."""

import gc
import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Union

import pytest
from jsonschema import ValidationError
from pydantic import BaseModel, BeforeValidator, Field, create_model
from typing_extensions import TypeAliasType, TypedDict

from asyncsdk import InvalidOutputError
from asyncsdk.schemas.constraint import constraint_for
from tests.schemas.answers import items_of, value_of

REFUSED = "limit is 50,000 steps.*discriminator"


class A(BaseModel):
    c: "A | B | None"


class B(BaseModel):
    c: "A | B | None"


class Aliased(BaseModel):
    child: "Aliased | Keyed | Data | None" = Field(None, alias="c")


class Keyed(TypedDict):
    c: "Aliased | Keyed | Data | None"


@dataclass
class Data:
    c: "Aliased | Keyed | Data | None"


class Pair(NamedTuple):
    c: "Pair | dict[str, Pair | Other | None] | None"


class Other(NamedTuple):
    c: "Pair | Other | None"


class Cat(BaseModel):
    kind: Literal["cat"]
    c: "Annotated[Cat | Dog, Field(discriminator='kind')] | None"


class Dog(Cat):
    kind: Literal["dog"]


class First(BaseModel):
    kind: Literal["first"]
    c: "First | Second | None" = Field(union_mode="left_to_right")


class Second(First):
    kind: Literal["second"]


class Sum(BaseModel):
    terms: "list[Sum | Negation | int]"


class Negation(BaseModel):
    of: "Sum | Negation | int"


class Add(BaseModel):
    op: Literal["+"] = "+"
    left: "Add | Multiply | int"
    right: "Add | Multiply | int"


class Multiply(Add):
    op: Literal["*", "x"]


Json = TypeAliasType("Json", Union[dict[str, "Json"], list["Json"], int, None])  # noqa: UP007


def nested(depth, leaf=None, **fields):
    for _ in range(depth):
        leaf = {**fields, "c": leaf}
    return leaf


def layers(depth):
    inner = Any
    for level in range(depth):
        inner = create_model(f"L{level}", c=inner) | create_model(f"R{level}", c=inner)
    return inner


@pytest.mark.parametrize("leaf", [None, 5])
@pytest.mark.parametrize("depth", [18, 22, 150])
@pytest.mark.parametrize("schema", [A, Aliased, Other])
async def test_a_reply_that_doubles_the_work_at_each_level_is_refused(schema, depth, leaf):
    with pytest.raises(InvalidOutputError, match=REFUSED):
        await value_of(schema, nested(depth, leaf))
    with pytest.raises(InvalidOutputError, match=REFUSED):
        await items_of(list[schema], [nested(depth, leaf)])


@pytest.mark.parametrize(
    ("make", "reply"),
    [
        (lambda: layers(18), nested(18)),
        (lambda: list[A], [nested(12)] * 100),
        (lambda: Annotated[A, BeforeValidator(dict)], nested(22)),
        (lambda: First, nested(22, kind="third") | {"kind": "first"}),
    ],
    ids=["not recursive", "many", "after a validator", "unknown tags"],
)
async def test_other_costly_replies_are_refused(make, reply):
    with pytest.raises(InvalidOutputError, match=REFUSED):
        await value_of(make(), reply)


@pytest.mark.parametrize(
    ("schema", "reply"),
    [
        (A, nested(12)),
        (Cat, nested(150, kind="cat")),
        (First, nested(60, kind="first")),
        (Negation, json.loads('{"of": {"terms": [' * 50 + "1" + "]}}" * 50)),
    ],
    ids=["shallow", "discriminated", "first choices", "distinct keys"],
)
async def test_cheap_replies_are_accepted_however_deep(schema, reply):
    assert await value_of(schema, reply) == schema.model_validate(reply)
    assert await items_of(list[schema], [reply]) == [schema.model_validate(reply)]


@pytest.mark.parametrize("depth", [3, 40])
async def test_choices_with_tags_of_their_own_need_no_discriminator(depth):
    reply, expected = 1, 1
    for level in range(depth):
        kind, op = [(Add, "+"), (Multiply, "*"), (Multiply, "x")][level % 3]
        reply = {"op": op, "left": reply, "right": level}
        expected = kind(op=op, left=expected, right=level)
    assert await value_of(Add | Multiply, reply) == expected
    assert await items_of(list[Add | Multiply], [reply]) == [expected]


async def test_a_deep_reply_with_tags_is_still_validated():
    last_choices = await value_of(First, nested(22, kind="second") | {"kind": "first"})
    assert type(last_choices.c.c) is Second
    with pytest.raises(InvalidOutputError, match="Input should be an object"):
        await value_of(First, nested(22, 5, kind="first"))


async def test_plain_data_may_be_deep_and_wide():
    reply = nested(190, [[1]] * 1000)
    assert await value_of(Json, reply) == reply


async def test_errors_are_listed_unless_there_are_thousands():
    with pytest.raises(InvalidOutputError, match=r"c\.A\.c\.A: Input should be an object"):
        await value_of(A, nested(2, 5))
    with pytest.raises(InvalidOutputError, match="8,192 errors") as raised:
        await value_of(A, nested(13, 5))
    assert raised.value.__context__ is None


def test_the_errors_of_a_json_schema_do_not_multiply_with_depth():
    def errors_alive():
        gc.collect()
        return sum(type(alive) is ValidationError for alive in gc.get_objects())

    document = constraint_for(A.model_json_schema()).structure.document
    before = errors_alive()
    errors = list(document.errors(nested(8, 5)))
    assert len(errors) <= errors_alive() - before < 2**8
