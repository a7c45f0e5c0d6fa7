import pytest
import torch
from torch.nn.functional import linear

from asyncsdk.plugin.cpu import linear as cpu_linear


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [(1,), (5,), (2, 3)])
@pytest.mark.parametrize("outputs", [8, 21])
@pytest.mark.parametrize("biased", [False, True])
def test_a_product_in_float32_equals_the_stock_one(monkeypatch, dtype, rows, outputs, biased):
    monkeypatch.setattr(cpu_linear, "_BLOCK_ELEMENTS", 8 * 64)
    torch.manual_seed(0)
    x, weight = torch.randn(*rows, 64, dtype=dtype), torch.randn(outputs, 64, dtype=dtype)
    bias = torch.randn(outputs, dtype=dtype) if biased else None
    torch.testing.assert_close(
        cpu_linear.linear_in_float32(linear, x, weight, bias), linear(x, weight, bias)
    )
