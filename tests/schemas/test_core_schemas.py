"""Validation looks through references and validators, in whichever order they wrap a type."""

from enum import Enum
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from tests.schemas.answers import items_of, value_of
from tests.schemas.test_unions import Add, Multiply

Checked = AfterValidator(lambda value: value)


class Rate(Enum):
    FULL = 1
    HALF = 0.5


class Prices(BaseModel):
    usual: Rate  # A second use puts the enum behind a reference.
    by_rate: dict[Annotated[Rate, Checked], int]


async def test_a_key_may_be_a_member_with_a_validator():
    prices = await value_of(Prices, {"usual": 1, "by_rate": {"0.5": 7}})
    assert prices.by_rate == {Rate.HALF: 7}


async def test_tagged_choices_may_have_validators():
    reply = 1
    for _ in range(40):
        reply = {"op": "+", "left": reply, "right": 2}
    assert (await value_of(Annotated[Add, Checked] | Annotated[Multiply, Checked], reply)).op == "+"


async def test_lists_of_different_kinds_may_share_their_type_of_element():
    assert await items_of(list[int] | tuple[int, ...], [1, 2]) == [1, 2]
