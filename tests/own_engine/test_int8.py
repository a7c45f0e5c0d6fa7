import pytest

from asyncsdk import Client, Regex
from asyncsdk.engines.embedded.installation import cpu_flags
from tests.models import SMALL
from tests.plugin.compared_forward import expecting_equal_steps
from tests.sampling_fields import COPY, PROMPT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("avx512_bf16" not in cpu_flags(), reason="needs AVX-512 BF16"),
]


async def test_a_quantized_model_still_copies_and_knows(tmp_path):
    settings = {"max_model_len": 512, "defaults": {"temperature": 0, "raw": True}}
    city = Regex(" [A-Z][a-z]{4}")
    with expecting_equal_steps(tmp_path) as extra:
        async with Client(SMALL, quantization="int8", extra=extra, **settings) as client:
            copied = await client.generate(PROMPT, max_tokens=24)
            known = await client.generate("The capital of France is", schema=city)
    assert copied.text.startswith(COPY)
    assert known.value == " Paris"
