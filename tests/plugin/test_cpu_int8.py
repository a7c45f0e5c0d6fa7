import pytest
import torch
from torch.nn.functional import linear

from asyncsdk.engines.embedded.installation import cpu_flags

pytestmark = pytest.mark.skipif("avx512_bf16" not in cpu_flags(), reason="needs AVX-512 BF16")


def relative_error(x, weight, bias=None):
    from asyncsdk.plugin.cpu.int8 import Int8Linear

    product = Int8Linear(weight)(x, None, bias)
    exact = linear(x.float(), weight.float(), bias if bias is None else bias.float())
    assert (product.shape, product.dtype) == (exact.shape, x.dtype)
    return ((product - exact).norm() / exact.norm()).item()


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).bfloat16()


@pytest.mark.parametrize("rows", [(1,), (5,), (2, 3), (300,)])
@pytest.mark.parametrize("biased", [False, True])
def test_a_product_is_close_to_the_exact_one(rows, biased):
    bias = 10 * normal(96) if biased else None
    assert relative_error(normal(*rows, 256), normal(96, 256), bias) < 0.02


def test_one_huge_channel_does_not_drown_the_others():
    x, weight = normal(4, 256), normal(96, 256)
    x[:, 7], weight[:, 7] = 100, 0
    # Unrotated, the other channels would be rounded to steps of 0.8, an error of 23%.
    assert relative_error(x, weight) < 0.1
