"""Partial objects and items on the real engine, whose tokens end wherever they like."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from asyncsdk import BlockingClient
from tests.calls.test_partials import leads_to


class Forecast(BaseModel):
    sky: Literal["dégagé 🌤", "雨 🌩"]
    symbols: str = Field(pattern="^(🌩雨é){2}$")
    pressure: int = Field(ge=1000, le=1099)


async def test_partials_never_contradict_the_result(client):
    counts = []
    for _ in range(3):  # A reader that is late may get the whole answer at once.
        async with client.stream("The weather?", schema=Forecast, temperature=0) as stream:
            seen = [partial.data async for partial in stream.partials()]
            final = (await stream.result()).value.model_dump()
        assert seen[-1] == final
        assert all(leads_to(data, final) for data in seen)
        assert {data.get("sky") for data in seen} <= {None, final["sky"]}
        counts.append(len(seen))
    assert max(counts) > 1


def test_items_arrive_while_the_request_runs_and_break_aborts_it(client):
    digits = Annotated[list[Literal[1, 2, 3]], Field(min_length=400)]
    blocking = BlockingClient(client)
    for item in blocking.stream("Count.", schema=digits, max_tokens=1500).items():
        assert item in (1, 2, 3)
        assert blocking.stats().in_flight == 1
        break
