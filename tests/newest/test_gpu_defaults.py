"""The defaults for a device that is no CPU, as the newest vLLM's config and planner take them."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from asyncsdk import Client, EngineArgs, Regex, RequestError, Stats
from asyncsdk.engines import settings
from asyncsdk.protocol import hook
from tests.models import SMALL
from tests.newest.clients import EXECUTOR

pytestmark = pytest.mark.newest

BLOCKS = 129  # Of 16 tokens, and one is reserved. The model's own context is 8,192 tokens.


@pytest.fixture(scope="module")
def client():
    own = Client(
        SMALL,
        distributed_executor_backend=EXECUTOR,
        enforce_eager=True,
        enable_lora=True,
        data_parallel_size=2,
        extra={"num_gpu_blocks_override": BLOCKS},
    )
    asyncio.run(own.start())
    yield own
    asyncio.run(own.aclose())


@pytest.fixture(scope="module")
def config(client):
    return client._engine._vllm._llm.vllm_config


async def test_the_context_shrinks_to_fit_a_small_cache(client):
    with pytest.raises(RequestError, match="context length is 2048 tokens"):
        await client.generate("word " * 3000)


def test_steps_are_as_large_as_those_of_vllms_own_class(config):
    from vllm import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    tokens, requests = (
        sizes[UsageContext.LLM_CLASS] for sizes in AsyncEngineArgs.get_batch_defaults(1)
    )
    scheduler = config.scheduler_config
    assert (scheduler.max_num_batched_tokens, scheduler.max_num_seqs) == (tokens, requests)


def test_the_host_keeps_a_share_of_the_memory(config):
    from vllm.config import CacheConfig

    assert CacheConfig(enable_extensible_kv_cache=True).resolved_gpu_memory_utilization == 1
    assert config.cache_config.gpu_memory_utilization == 0.92


def test_a_server_leaves_the_memory_to_vllm():
    from asyncsdk.server.launch import configured

    args, _ = configured([SMALL, "--enable-lora"], None)
    assert (args.gpu_memory_utilization, args.max_model_len) == (None, -1)
    assert args.enable_lora_embedding_modules
    flags = ["--enable-lora", "--gpu-memory-utilization=0.5", "--no-enable-lora-embedding-modules"]
    args, _ = configured([SMALL, *flags], None)
    assert (args.gpu_memory_utilization, args.enable_lora_embedding_modules) == (0.5, False)


def test_adapters_may_change_the_embeddings(config):
    assert config.lora_config.enable_embedding_modules


def test_a_model_that_states_no_context_gets_vllms_default(tmp_path):
    from vllm import AsyncEngineArgs

    from asyncsdk.engines.vllm_api import unsuited_defaults

    config = {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    arguments = settings.vllm_arguments(EngineArgs(tmp_path), on_cpu=False)
    arguments |= unsuited_defaults(arguments, drafts_optional=False)
    assert AsyncEngineArgs(**arguments).create_model_config().max_model_len == 2048


async def test_stats_add_up_the_replicas(client):
    before = await client.stats()
    await client.prepare(Regex("[ab]{3}"))  # Each replica compiles it.
    after = await client.stats()
    assert after.cache_misses - before.cache_misses == 2
    await client.sample("Go.", 8, schema=Regex("[ab]{3}"))
    assert (await client.stats()).cache_hits - after.cache_hits == 8


async def test_the_servers_route_adds_up_the_replicas():
    from vllm.v1.engine.core_client import DPLBAsyncMPClient

    from asyncsdk.server import extension

    async def answer(*_, engine):
        return hook.encode_stats(Stats(in_flight=engine, cache_hits=10))

    cores = object.__new__(DPLBAsyncMPClient)  # vLLM's client of two replicas, without the sockets.
    cores.core_engines, cores._call_utility_async = [1, 2], answer
    state = SimpleNamespace(
        engine_client=SimpleNamespace(engine_core=cores, check_health=AsyncMock())
    )
    text = await extension.stats(SimpleNamespace(app=SimpleNamespace(state=state)))
    assert hook.decode_stats(text) == Stats(in_flight=3, cache_hits=20)
