"""`asyncsdk serve` on the newest vLLM."""

import re

import pytest

from asyncsdk import Grammar, Regex, SchemaError
from tests.hard_types import Story
from tests.models import ARITHMETIC_LARK, BACKENDS, LANGUAGES
from tests.newest.clients import EXECUTOR
from tests.server.processes import Server

pytestmark = pytest.mark.newest


@pytest.fixture(scope="module")
def client():
    flags = (
        f"--distributed-executor-backend={EXECUTOR}",
        "--max-model-len=1024",
        "--enforce-eager",
    )
    with Server(*flags) as server, server.client() as remote:
        yield remote


@pytest.mark.parametrize("backend", BACKENDS)
async def test_backends(client, backend):
    result = await client.generate("Go.", schema=Regex(LANGUAGES), backend=backend)
    assert re.fullmatch(LANGUAGES, result.value)
    assert result.backend == backend


async def test_closing_refusals_and_plans(client):
    result = await client.generate("Go.", schema=Story, on_limit="close", max_tokens=16)
    assert isinstance(result.value, Story)
    with pytest.raises(SchemaError, match="outlines cannot enforce a grammar"):
        await client.generate("Go.", schema=Grammar(ARITHMETIC_LARK), backend="outlines")
    assert (await client.prepare(Story)).backend == "llguidance"
    assert (await client.stats()).in_flight == 0


async def test_a_tool_is_called(client):
    def switch(on: bool) -> None:
        """Switch the lamp."""

    step = await client.step("Go.", tools=[switch], tool_choice="required", max_tokens=400)
    assert {call.name for call in step.tool_calls} == {"switch"}
