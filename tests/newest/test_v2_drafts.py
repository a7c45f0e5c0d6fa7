"""Our drafts on the V2 model runner, with its own code and kernels, and real weights."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from pydantic import BaseModel

from asyncsdk import Client
from tests.models import SMALL
from tests.newest.interpreted import ENVIRONMENT
from tests.plugins import vllm_plugin

pytestmark = pytest.mark.newest

TEXTS = ["Maria Silva lives in Lisbon and works at Harbor Books.", "Omar Haddad, of Cairo."]


class Person(BaseModel):
    full_name: str
    home_city: str


async def answer(client, text):
    async with client.stream(text, schema=Person, logprobs=0, max_tokens=40) as stream:
        steps = len([delta async for delta in stream])
        result = await stream.result()
        return result.text, result.logprobs, steps


def answers(drafts):
    async def main():
        sizes = {"max_model_len": 256, "max_num_seqs": 4}
        async with Client(SMALL, drafts=drafts, hook=True, dtype="float32", **sizes) as client:
            return await asyncio.gather(*(answer(client, text) for text in TEXTS))

    return asyncio.run(main())


def test_drafts_give_the_same_answers_in_a_third_of_the_steps(tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    # vLLM chooses its platform once in a process.
    with (
        vllm_plugin(tmp_path, "platform", "tests.newest.interpreted:interpreted"),
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        drafted, plain = pool.map(answers, [True, False])
    for (text, logprobs, steps), (plain_text, plain_logprobs, plain_steps) in zip(
        drafted, plain, strict=True
    ):
        assert text == plain_text
        assert steps <= plain_steps / 3
        assert [it.token_id for it in logprobs] == [it.token_id for it in plain_logprobs]
        *scored, ending = [it.logprob for it in logprobs]
        assert scored == pytest.approx([it.logprob for it in plain_logprobs[:-1]], abs=0.01)
        assert ending == 0
