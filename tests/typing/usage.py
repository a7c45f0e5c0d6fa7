"""The API as a user calls it. mypy checks this file, and an ignore it does not need fails."""

import re
from enum import Enum
from typing import Any, Literal, assert_type

from pydantic import BaseModel

from asyncsdk import Choice, Client, Delta, EngineArgs, Grammar, Outcome, Regex, Result


class Invoice(BaseModel):
    total: float


class Mood(Enum):
    GLAD = "glad"


async def values(client: Client) -> None:
    assert_type((await client.generate("", schema=Invoice, temperature=0)).value, Invoice)
    assert_type((await client.generate("", schema=list[Invoice])).value, list[Invoice])
    assert_type((await client.generate("")).value, str)
    assert_type((await client.generate("", schema=Regex("a"))).value, str)
    assert_type((await client.generate("", schema=re.compile("a"))).value, str)
    assert_type((await client.generate("", schema=Grammar("a"))).value, str)
    assert_type((await client.generate("", schema=Choice(["a"]))).value, str)
    assert_type((await client.generate("", schema=Choice(Mood))).value, Mood)
    assert_type((await client.generate("", schema={"type": "null"})).value, Any)
    await client.generate([{"role": "user", "content": ""}], schema=Literal["a"])
    assert_type(await client.sample("", n=2, schema=Invoice), list[Result[Invoice]])
    async with client.stream("", schema=Invoice) as stream:
        async for delta in stream:
            assert_type(delta, Delta)
        assert_type((await stream.result()).value, Invoice)


async def runs(client: Client, pages: list[int]) -> None:
    async for outcome in client.map(pages, lambda page: f"{page + 1}", schema=Invoice):
        assert_type(outcome, Outcome[int, Invoice])
    async for line in client.chain(pages, lambda _, last: last.text if last else "", key=abs):
        assert_type(line.result, Result[str] | None)
    client.map(pages, str, on_error="skip")  # type: ignore[call-overload]


async def mistakes(client: Client) -> None:
    await client.generate("", temprature=0)  # type: ignore[call-overload]
    await client.generate("", on_limit="shut")  # type: ignore[call-overload]
    Client("", max_model_length=1)  # type: ignore[call-arg]
    Client("", defaults={"max_token": 1})  # type: ignore[arg-type]
    EngineArgs(model="", dtyp="auto")  # type: ignore[call-arg]
