import pytest
import torch
from torch.nn.functional import linear

from asyncsdk.engines.settings import cpu_flags
from asyncsdk.plugin.cpu import products


def needing(kind, *flags):
    lacks = not set(flags) & set(cpu_flags())
    return pytest.param(kind, marks=pytest.mark.skipif(lacks, reason=f"needs one of {flags}"))


EXACT = [needing(products.PackedLinear, "avx512_bf16"), needing(products.WideningLinear, "avx2")]
INT8 = [
    needing(products.PackedInt8, "avx512_bf16"),
    needing(products.VnniInt8, "avx_vnni", "avx512_vnni"),
    needing(products.Avx2Int8, "avx2"),
]


def relative_error(kind, x, weight, bias=None):
    product = kind(weight)(x, None, bias)
    exact = linear(x.float(), weight.float(), bias if bias is None else bias.float())
    assert (product.shape, product.dtype) == (exact.shape, x.dtype)
    return ((product - exact).norm() / exact.norm()).item()


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).bfloat16()


@pytest.mark.parametrize("kind", EXACT + INT8)
@pytest.mark.parametrize("rows", [(1,), (5,), (2, 3), (300,)])
@pytest.mark.parametrize("biased", [False, True])
def test_a_product_is_close_to_the_exact_one(kind, rows, biased):
    bias = 10 * normal(96) if biased else None
    error = relative_error(kind, normal(*rows, 256), normal(96, 256), bias)
    assert error < (0.02 if kind.__name__.endswith("Int8") else 2**-8)


@pytest.mark.parametrize("kind", EXACT[1:])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_widening_takes_small_weights_of_any_size(kind, dtype):
    x, weight = normal(3, 50).to(dtype), (1e-4 * normal(21, 50)).to(dtype)
    assert kind.suits(weight)
    assert relative_error(kind, x, weight) < 2**-8


@pytest.mark.parametrize("kind", INT8)
def test_one_huge_channel_does_not_drown_the_others(kind):
    x, weight = normal(4, 256), normal(96, 256)
    x[:, 7], weight[:, 7] = 100, 0
    # Unrotated, the other channels would be rounded to steps of 0.8, an error of 23%.
    assert relative_error(kind, x, weight) < 0.1


@pytest.mark.parametrize("kind", INT8)
def test_the_largest_integers_do_not_overflow(kind):
    x, weight = torch.zeros(2, 256).bfloat16(), torch.zeros(32, 256).bfloat16()
    x[:, ::32], weight[:, ::32] = 1, 1  # Rotated, every entry is the largest.
    assert relative_error(kind, x, weight) < 0.01


@pytest.mark.parametrize("kind", INT8)
@pytest.mark.parametrize("neighbour", [0, 1e4, float("nan")])
def test_a_row_is_not_changed_by_its_neighbours(kind, neighbour):
    x, multiply = normal(4, 256), kind(normal(96, 256))
    before = multiply(x, None, None)
    x[1:] *= neighbour
    assert multiply(x, None, None)[0].equal(before[0])


@pytest.mark.parametrize(
    ("flags", "exact", "quantized"),
    [
        ("avx2", products.WideningLinear, products.Avx2Int8),
        ("avx2 avx_vnni", products.WideningLinear, products.VnniInt8),
        ("avx2 avx512_f avx512_vnni", products.WideningLinear, products.VnniInt8),
        ("avx2 avx512_vnni avx512_bf16", products.PackedLinear, products.PackedInt8),
        ("avx2 avx512_vnni avx512_bf16 amx_tile", None, products.PackedInt8),
    ],
)
def test_each_cpu_gets_a_kernel_that_it_has(monkeypatch, flags, exact, quantized):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags.split(), True))
    assert (products.fastest_16_bit(), products.fastest_int8()) == (exact, quantized)
