from contextlib import nullcontext

import pytest

from asyncsdk import Client, Regex
from asyncsdk.engines.settings import cpu_flags
from tests.adapters import ask, distance, random_weights, save_adapter
from tests.cpus import capped
from tests.models import SMALL
from tests.plugin.compared_forward import expecting_equal_steps
from tests.sampling_fields import COPY, PROMPT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("avx2" not in cpu_flags(), reason="needs AVX2"),
]


@pytest.mark.parametrize(
    ("cap", "quantization"), [(None, "int8"), ("avx2", "int8"), ("avx2", None)]
)
async def test_a_converted_model_still_copies_and_knows(tmp_path, cap, quantization):
    settings = {"max_model_len": 512, "defaults": {"temperature": 0, "raw": True}}
    city = Regex(" [A-Z][a-z]{4}")
    with capped(tmp_path, cap) if cap else nullcontext(), expecting_equal_steps(tmp_path) as extra:
        async with Client(SMALL, quantization=quantization, extra=extra, **settings) as client:
            copied = await client.generate(PROMPT, max_tokens=24)
            known = await client.generate("The capital of France is", schema=city)
    assert copied.text.startswith(COPY)
    assert known.value == " Paris"


async def test_an_adapter_runs_on_the_quantized_weights(tmp_path):
    weights = random_weights(1)
    async with Client(SMALL, quantization="int8", enable_lora=True, max_model_len=512) as client:
        adapted, plain = await ask(client, save_adapter(tmp_path, weights)), await ask(client)
    assert distance(adapted, weights) < distance(adapted, {})
    assert distance(plain, {}) < distance(plain, weights)
