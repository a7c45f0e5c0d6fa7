"""Scripted engines and small helpers for the tests of runs."""

import asyncio

from asyncsdk import RequestError
from asyncsdk.testing import ScriptedEngine


def echo(request):
    text = request.prompt.text
    return RequestError("The prompt is bad.") if text.endswith("bad") else text


def joined(row, previous):
    return f"{previous.text}>{row}" if previous else row


def first_letter(row):
    return row[0]


def prompts(engine):
    return [request.prompt.text for request in engine.requests]


async def collect(outcomes):
    return [outcome async for outcome in outcomes]


def texts(outcomes):
    return [outcome.result and outcome.result.text for outcome in outcomes]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


class HeldEngine(ScriptedEngine):
    """Echoes a prompt only once the test has released it."""

    def __init__(self, *released):
        super().__init__(respond=echo)
        self.released = set(released)
        self.waiting = set()

    async def generate(self, request):
        text = request.prompt.text
        self.waiting.add(text)
        try:
            await until(lambda: text in self.released)
        finally:
            self.waiting.discard(text)
        async for event in super().generate(request):
            yield event
