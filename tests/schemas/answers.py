"""Runs one scripted reply through a client."""

from asyncsdk import Client
from asyncsdk.testing import ScriptedEngine


async def value_of(schema, reply):
    async with Client(ScriptedEngine(reply, token_size=10**6)) as client:
        return (await client.generate("Go.", schema=schema, max_tokens=10)).value


async def items_of(schema, reply):
    async with Client(ScriptedEngine(reply, token_size=10**6)) as client:
        return [item async for item in client.stream("Go.", schema=schema).items()]
