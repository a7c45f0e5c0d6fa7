"""A tool's result reaches the model whole, or the run fails and names the tool."""

import asyncio
import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from asyncsdk import Client, ClosedError, ConfigError, Image, ToolCall
from asyncsdk.testing import ScriptedEngine
from tests.calls.test_images import flag


async def run(*tools):
    calls = [ToolCall("", tool.__name__, {}) for tool in tools]
    async with Client(ScriptedEngine(calls, "Done.")) as client:
        return await client.run("Go.", tools=tools)


async def shown(value):
    def look_up():
        return value

    return json.loads((await run(look_up)).messages[2]["content"])


SALES = pd.DataFrame({"shop": ["a", "b", "a"], "total": [1, 2, 3]})


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (pd.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
        (SALES[SALES.shop == "b"], [{"index": 1, "shop": "b", "total": 2}]),
        (pd.Series([2020, 2020]).value_counts(), [{"index": 2020, "count": 2}]),
        (SALES.groupby("shop").total.sum(), [{"shop": "a", "total": 4}, {"shop": "b", "total": 2}]),
        (SALES.total, [1, 2, 3]),
        (
            pd.DataFrame({"on": pd.to_datetime(["2026-03-13", None]), "x": [0.123456789123, None]}),
            [{"on": "2026-03-13T00:00:00", "x": 0.123456789123}, {"on": None, "x": None}],
        ),
        (
            pd.DataFrame([[1, 2]], columns=["a", "a"]),
            [["a", "a"], [1, 2]],
        ),
        (np.int64(3), 3),
        ({"rows": np.arange(2000), "ok": np.True_}, {"rows": list(range(2000)), "ok": True}),
        (np.datetime64("2026-03-13T00:00:00.000000001"), "2026-03-13T00:00:00.000000001"),
        ([date(2026, 3, 13), Decimal("1.50"), None, b"text"], ["2026-03-13", "1.50", None, "text"]),
    ],
)
async def test_the_whole_value_is_shown_as_json(value, data):
    assert await shown(value) == data


@pytest.mark.parametrize("value", [b"\xff", [object()], {"a": {"b": print}}])
async def test_a_value_that_json_cannot_hold_names_its_tool(value):
    with pytest.raises(ConfigError, match="result of the tool 'look_up' cannot be shown"):
        await shown(value)


@pytest.mark.parametrize(
    ("wrap", "texts"),
    [
        (lambda picture: picture, []),
        (Image, []),
        (lambda picture: {"flag": Image(picture), "n": 1}, ['{"flag":"picture 1","n":1}']),
    ],
)
async def test_a_picture_reaches_the_engine_as_a_picture(wrap, texts):
    def draw():
        return wrap(flag())

    async with Client(engine := ScriptedEngine(ToolCall("", "draw", {}), "Done.")) as client:
        *given, picture = (await client.run("Go.", tools=[draw])).messages[2]["content"]
    assert (given, type(picture)) == (texts, Image)
    assert engine.requests[1].prompt.messages[2]["content"][-1]["type"] == "image_url"


async def test_a_tool_that_awaits_a_cancelled_task_ends_the_run():
    async def waits():
        await asyncio.Event().wait()

    async def vanishes():
        task = asyncio.create_task(waits())
        task.cancel()
        await task

    with pytest.raises(ClosedError, match="'vanishes' awaited something that was cancelled"):
        await run(waits, vanishes)


async def test_too_many_tools_are_refused_before_any_is_read():
    async with Client(ScriptedEngine()) as client:
        with pytest.raises(ConfigError, match="5,000 tools; the limit is 256"):
            await client.step("Go.", tools=["not a tool"] * 5000)
