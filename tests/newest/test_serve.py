"""`asyncsdk serve` on the newest vLLM."""

import re

import openai
import pytest

from asyncsdk import Grammar, Regex, SchemaError
from tests.hard_types import Story
from tests.models import ARITHMETIC_LARK, BACKENDS, LANGUAGES, SMALL
from tests.newest.clients import EXECUTOR
from tests.server.processes import KEY, Server

pytestmark = pytest.mark.newest


@pytest.fixture(scope="module")
def server():
    flags = (
        f"--distributed-executor-backend={EXECUTOR}",
        "--max-model-len=1024",
        "--enforce-eager",
    )
    with Server(*flags) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    with server.client() as remote:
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


def test_any_client_gets_calls_by_chat_and_by_responses(server):
    switch = {"name": "switch", "parameters": {"properties": {"on": {"type": "boolean"}}}}
    switch["parameters"] |= {"required": ["on"], "additionalProperties": False}
    fields = {"model": SMALL, "tool_choice": "required", "parallel_tool_calls": False}
    with openai.OpenAI(base_url=server.url, api_key=KEY) as official:
        messages, tool = [{"role": "user", "content": "Go."}], {"type": "function"}
        chat = official.chat.completions.create(
            messages=messages, tools=[tool | {"function": switch}], **fields
        )
        response = official.responses.create(input="Go.", tools=[tool | switch], **fields)
        with official.responses.stream(input="Go.", tools=[tool | switch], **fields) as stream:
            streamed = stream.get_final_response()
    for call in (
        chat.choices[0].message.tool_calls[0].function,
        *response.output,
        *streamed.output,
    ):
        assert (call.name, call.arguments[:7]) == ("switch", '{"on": ')
    assert (len(response.output), len(streamed.output)) == (1, 1)
