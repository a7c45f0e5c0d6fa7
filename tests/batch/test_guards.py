"""`check`, and a `prompt` that skips its row."""

import asyncio
from dataclasses import dataclass

import numpy as np
import pytest

from asyncsdk import BlockingClient, Client, ConfigError, InvalidOutputError
from asyncsdk.integrations.notebook import to_dataframe
from asyncsdk.testing import ScriptedEngine
from tests.batch.scripts import prompts


def same_length(row, result):
    if len(result.text) != len(row):
        raise ValueError(f"Write {len(row)} letters.")


def after_previous(row, previous):
    return f"{previous and previous.text}>{row}" if row else None


async def collected(run):
    return [outcome async for outcome in run]


def test_neither_a_failed_row_nor_a_skipped_one_reaches_the_next():
    with BlockingClient(engine := ScriptedEngine("A", "wrong", "CCC")) as client:
        good, bad, skipped, last = client.chain(
            ["a", "bb", "", "ccc"], after_previous, check=same_length
        )
    assert prompts(engine) == ["None>a", "A>bb", "A>ccc"]
    assert (good.result.text, last.result.text) == ("A", "CCC")
    assert (skipped.index, skipped.result, skipped.error) == (2, None, None)
    assert isinstance(bad.error, InvalidOutputError)
    assert (bad.error.text, bad.error.errors[0]["msg"]) == ("wrong", "Write 2 letters.")
    assert to_dataframe([good, skipped])["error"].isna().all()


@pytest.mark.filterwarnings("error")
async def test_a_retry_is_told_why_and_needs_no_schema():
    async with Client(engine := ScriptedEngine("wrong", "AB")) as client:
        (outcome,) = await collected(client.map(["ab"], str, check=same_length, retries=1))
    assert (outcome.result.text, outcome.result.attempts) == ("AB", 2)
    assert outcome.result.usage.completion_tokens == 2 + 1
    assert "Write 2 letters." in engine.requests[1].prompt.messages[-1]["content"]


async def test_a_check_may_be_async_or_a_condition_and_sees_the_typed_value():
    async def prompt(row):
        return row and str(row)

    async def is_double(row, result):
        return np.int64(result.value) == 2 * row

    async with Client(ScriptedEngine(respond=lambda _: 4)) as client:
        outcomes = await collected(client.map([2, 3, None], prompt, schema=int, check=is_double))
    assert [(bool(each.result), bool(each.error)) for each in outcomes] == [
        (True, False),
        (False, True),
        (False, False),
    ]


async def test_another_exception_fails_the_row_as_it_is_with_no_retry():
    @dataclass(frozen=True)
    class Broken(Exception):
        code: int

    def check(row, result):
        raise Broken(7)

    async with Client(engine := ScriptedEngine("a")) as client:
        with pytest.raises(Broken, match="row with index 0"):
            await collected(client.map(["a"], str, check=check, retries=3, on_error="raise"))
    assert len(engine.requests) == 1


async def test_the_timeout_covers_the_check():
    async def never(row, result):
        await asyncio.Event().wait()

    async with Client(ScriptedEngine("a")) as client:
        (outcome,) = await collected(client.map(["a"], str, check=never, timeout=0.2))
    assert isinstance(outcome.error, TimeoutError)


async def test_a_new_check_redoes_only_the_saved_rows_that_fail_it(tmp_path):
    rows, saved = ["a", "", "bb"], {"checkpoint": tmp_path / "saved", "concurrency": 1}
    async with Client(ScriptedEngine("A", "wrong", "also wrong", "BB")) as client:
        await collected(client.chain(rows, after_previous, **saved))
        runs = [
            await collected(client.chain(rows, after_previous, check=same_length, **saved))
            for _ in range(3)
        ]
    assert [[each.restored for each in run] for run in runs] == [
        [True, False, False],
        [True, False, False],
        [True, False, True],
    ]
    assert runs[2][2].result.text == "BB"


@pytest.mark.parametrize("check", [lambda result: None, "strict"])
def test_a_check_takes_the_row_and_the_result(check):
    with pytest.raises(ConfigError, match=r"`check` must be a function f\(row, result\)"):
        Client(ScriptedEngine()).map(["a"], str, check=check)
