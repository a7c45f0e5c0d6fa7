"""Sampling parameters on the newest vLLM, with drafts, embedded and through `asyncsdk serve`."""

import asyncio

import pytest

from asyncsdk import RequestError
from tests.newest.clients import EXECUTOR, weightless_client
from tests.sampling_fields import FIELDS, fields_of_vllm
from tests.server.processes import Server

pytestmark = pytest.mark.newest

SPECULATION_LIMITED = {"min_p": 0.1, "extra": {"logit_bias": {5: 1.0}}}
TOO_WIDE_FOR_THE_RUNNER = {
    "allowed_token_ids": {"allowed_token_ids": list(range(1025))},
    "logit_bias": {"logit_bias": dict.fromkeys(range(1025), 1.0)},
    "min_tokens": {"min_tokens": 1, "stop_token_ids": list(range(100, 228))},
}


async def check_parameters(client):
    result = await client.generate("Go.", max_tokens=20, **SPECULATION_LIMITED)
    assert result.usage.completion_tokens == 20
    for name, extra in TOO_WIDE_FOR_THE_RUNNER.items():
        with pytest.raises(RequestError, match=f"{name}.*the limit is"):
            await client.generate("Go.", extra=extra)


def test_the_table_has_every_field():
    assert FIELDS.keys() == fields_of_vllm()


def test_our_limits_are_the_runners():
    from vllm.v1.worker.gpu.sample import logit_bias as tables

    from asyncsdk.engines import sampler_limits as ours

    assert tables.MAX_NUM_ALLOWED_TOKEN_IDS == ours.V2_MAX_TOKEN_IDS
    assert tables.MAX_NUM_LOGIT_BIAS_TOKENS == ours.V2_MAX_TOKEN_IDS
    assert tables.MAX_NUM_STOP_TOKEN_IDS == ours.V2_MAX_STOP_TOKEN_IDS


async def test_embedded():
    arguments = {"drafts": True, "extra": {"async_scheduling": False}}
    async with weightless_client(defaults=SPECULATION_LIMITED, **arguments) as client:
        await check_parameters(client)


def test_server():
    flags = [f"--distributed-executor-backend={EXECUTOR}", "--max-model-len=1024"]
    flags += ["--enforce-eager", "--drafts", "--no-async-scheduling"]
    with Server(*flags) as server, server.client() as client:
        asyncio.run(check_parameters(client))
