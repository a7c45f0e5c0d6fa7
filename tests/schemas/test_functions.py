"""A function is no schema: Pydantic would call it with what the model wrote."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import pytest
from pydantic import AfterValidator, create_model

from asyncsdk import SchemaError
from tests.schemas.answers import value_of


def double(x: int, times: int = 2):
    raise AssertionError


async def fetch(x: int):
    raise AssertionError


async def produce(x: int):
    yield x


class Doubler:
    def double(self, x: int):
        raise AssertionError

    def __call__(self, x: int):
        raise AssertionError


REFUSED = {
    "function": double,
    "partial": partial(double, times=3),
    "method": Doubler().double,
    "in a list": list[double],
    "lambda": lambda x: x,
    "async": fetch,
    "async generator": produce,
    "async partial": partial(fetch),
    "async field": create_model("M", x=(fetch, ...)),
    "lambda in a list": list[lambda x: x],
    "callable object": Doubler(),
    "Callable": Callable[[int], int],
}


@pytest.mark.parametrize("name", REFUSED)
async def test_a_callable_is_refused_and_never_called(name):
    with pytest.raises(SchemaError, match=r"is not a schema|has no JSON Schema"):
        await value_of(REFUSED[name], {"x": 2})


@pytest.mark.filterwarnings("error")
async def test_named_tuples_and_validators_are_not_functions():
    class Point(NamedTuple):
        x: Annotated[int, AfterValidator(lambda x: x + 1)]

    assert await value_of(Point, [1]) == Point(2)
