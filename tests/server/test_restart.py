"""A server that is killed, and comes back with other flags."""

import json
from pathlib import Path

import httpx2
import openai
import pytest

from asyncsdk import Client, EngineDeadError, Regex
from asyncsdk.protocol.hook import Enforcement
from tests.models import SMALL
from tests.server.processes import AUTHORISED, KEY, Server, eventually, free_port, is_running

pytestmark = [pytest.mark.server, pytest.mark.filterwarnings("ignore:deprecated")]

THINKER = [
    f"--reasoning-parser-plugin={Path(__file__).with_name('thinker.py')}",
    "--reasoning-parser=thinker",
]


async def test_killed_server_fails_its_streams_and_a_chain_resumes_when_it_is_back(tmp_path):
    (schema := tmp_path / "default.json").write_text(json.dumps({"enum": ["default"]}))
    flags = ["--max-model-len=2048", "--guided-decoding-backend=xgrammar"]
    port = free_port()
    prompts = {}

    def prompt(row, previous):
        prompts[row] = f"Row {row}, after {previous and previous.value}:"
        return prompts[row]

    def chain(rows):
        options = {"schema": Regex(r"[0-9]{3}"), "raw": True, "checkpoint": tmp_path / "job"}
        return client.chain(rows, prompt, key=lambda row: row % 2, **options)

    with Server(*flags, port=port) as server:
        client = await Client.remote(server.url, api_key=KEY).start()
        before = []

        async def has_four():
            return len(before) == 4

        async def rows_with_a_kill():
            for row in range(8):
                if row == 4:
                    await eventually(has_four)
                    await kill_mid_stream(server, client)
                yield row

        async def read():
            async for outcome in chain(rows_with_a_kill()):
                before.append(outcome.result.value)

        with pytest.raises(EngineDeadError, match="connection"):
            await read()
        assert not await client.healthy()

        async def none_is_left():
            return not any(map(is_running, server.family))

        await eventually(none_is_left)

    with Server(*flags, *THINKER, f"--default-schema={schema}", port=port) as server:
        outcomes = [outcome async for outcome in chain(range(8))]
        assert [outcome.restored for outcome in outcomes] == [True] * 4 + [False] * 4
        assert [outcome.result.value for outcome in outcomes[:4]] == before
        assert prompts[4] == f"Row 4, after {before[2]}:"
        assert {outcome.result.backend for outcome in outcomes} == {"xgrammar"}
        await client.aclose()

        # A start is slow, so the second server's flags are checked here too.
        check_defaults(server)
        await check_thinking(server)
        server.process.terminate()
        await eventually(none_is_left)


async def kill_mid_stream(server, client):
    async with client.stream("Go on.", max_tokens=2000, extra={"ignore_eos": True}) as stream:
        await anext(aiter(stream))
        server.process.kill()
        with pytest.raises(EngineDeadError):
            await stream.result()


def check_defaults(server):
    with openai.OpenAI(base_url=server.url, api_key=KEY) as official:

        def complete(**fields):
            answer = official.completions.create(model=SMALL, prompt="Go", extra_body=fields)
            return answer.choices[0]

        choice = complete(vllm_xargs={"asyncsdk": '{"is_from_sdk": true}'})
        assert (choice.text, Enforcement.decode(choice.stop_reason).backend) == (
            '"default"',
            "xgrammar",
        )
        assert complete(guided_regex="own").text == "own"
        assert complete(response_format={"type": "text"}).text != '"default"'
    url = f"{server.root}/invocations"
    answer = httpx2.post(url, json={"prompt": "Go"}, headers=AUTHORISED, timeout=60)
    assert answer.json()["choices"][0]["text"] == '"default"'


async def check_thinking(server):
    async with Client.remote(server.url, api_key=KEY) as client:
        asked = {"thinking": True, "temperature": 0}
        options = {"on_limit": "close", "max_tokens": 24, **asked}
        result = await client.generate("Tell me a long story.", schema=bool, **options)
        # The prompt spells the closing marker.
        brief = await client.generate("~~~~", thinking_budget=5, max_tokens=12, **asked)
        stopped = await client.generate("Count.", thinking_budget=0, stop=" ", **asked)
    assert " " not in stopped.text
    assert brief.reasoning
    assert brief.text
    assert len(result.reasoning.split()) > 3
    assert result.text in ("true", "false")
