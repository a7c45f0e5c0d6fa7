import pytest

from asyncsdk import Client, Regex
from asyncsdk.engines.embedded.installation import cpu_flags
from tests.models import SMALL
from tests.sampling_fields import COPY, PROMPT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("avx512_bf16" not in cpu_flags(), reason="needs AVX-512 BF16"),
]


async def test_a_quantized_model_still_copies_and_knows():
    defaults = {"temperature": 0, "raw": True}
    async with Client(SMALL, quantization="int8", max_model_len=512, defaults=defaults) as client:
        copied = await client.generate(PROMPT, max_tokens=24)
        known = await client.generate("The capital of France is", schema=Regex(" [A-Z][a-z]{4}"))
    assert copied.text.startswith(COPY)
    assert known.value == " Paris"
