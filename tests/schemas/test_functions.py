"""A function in a schema is called, so its use is warned of, or refused."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import pytest
from pydantic import AfterValidator, create_model

from asyncsdk import BlockingClient, Client, SchemaError
from asyncsdk.testing import ScriptedEngine
from tests.schemas.answers import value_of


def double(x: int, times: int = 2):
    return x * times


async def fetch(x: int):
    raise AssertionError


async def produce(x: int):
    yield x


class Doubler:
    def double(self, x: int):
        return x * 2

    def __call__(self, x: int):
        raise AssertionError


CALLED = {
    "function": (double, {"x": 2}, 4),
    "partial": (partial(double, times=3), {"x": 2}, 6),
    "method": (Doubler().double, {"x": 2}, 4),
    "in a list": (list[double], [{"x": 2}], [4]),
}
REFUSED = {
    "lambda": lambda x: x,
    "async": fetch,
    "async generator": produce,
    "async partial": partial(fetch),
    "async field": create_model("M", x=(fetch, ...)),
    "lambda in a list": list[lambda x: x],
    "callable object": Doubler(),
    "Callable": Callable[[int], int],
}


@pytest.mark.parametrize("name", CALLED)
async def test_each_use_warns_at_the_callers_line(name):
    schema, reply, value = CALLED[name]
    async with Client(ScriptedEngine(reply, reply)) as client:
        for _ in range(2):
            with pytest.warns(UserWarning, match="calls the function `.*double`") as caught:
                result, frame = await client.generate("Go.", schema=schema), inspect.stack(0)[0]
            assert result.value == value
            assert [(w.filename, w.lineno) for w in caught] == [(__file__, frame.lineno)]


async def test_with_no_caller_on_the_stack_the_warning_points_at_the_function():
    async with Client(ScriptedEngine(respond=lambda _: {"x": 2})) as client:
        with pytest.warns(UserWarning, match="calls the function") as caught:  # noqa: PT031
            await asyncio.gather(client.generate("Go.", schema=double))
            assert [row.result.value async for row in client.map([1], str, schema=double)] == [4]
            await asyncio.to_thread(BlockingClient(client).generate, "Go.", schema=double)
    assert {(w.filename, w.lineno) for w in caught} == {(__file__, double.__code__.co_firstlineno)}


@pytest.mark.parametrize("name", CALLED)
async def test_a_checkpoint_refuses_it(name, tmp_path):
    async with Client(engine := ScriptedEngine()) as client:
        with pytest.raises(SchemaError, match="cannot go with a checkpoint"):
            await anext(client.map([1], str, schema=CALLED[name][0], checkpoint=tmp_path / "run"))
    assert (engine.requests, list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize("name", REFUSED)
async def test_other_callables_are_refused(name):
    with pytest.raises(SchemaError, match=r"is not a schema|has no JSON Schema"):
        await value_of(REFUSED[name], {"x": 2})


@pytest.mark.filterwarnings("error")
async def test_named_tuples_and_validators_are_not_functions():
    class Point(NamedTuple):
        x: Annotated[int, AfterValidator(lambda x: x + 1)]

    assert await value_of(Point, [1]) == Point(2)
