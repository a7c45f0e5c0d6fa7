import asyncio

import pytest

from asyncsdk import Client
from tests.models import SMALL


@pytest.fixture(scope="package")
def client():
    """One real engine. Each test has a loop of its own, and none is the one that started it."""
    shared = Client(SMALL, max_model_len=2048, scheduling_policy="priority")
    asyncio.run(shared.start())
    yield shared
    asyncio.run(shared.aclose())


@pytest.fixture(autouse=True)
async def nothing_left_running(client):
    yield
    assert (await client.stats()).in_flight == 0
