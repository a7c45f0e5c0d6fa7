"""Multiplies with vLLM's kernel for packed weights on every CPU that has AVX-512 BF16.

vLLM keeps that kernel for CPUs with AMX, and otherwise uses oneDNN. With the few tokens of a
decoding step, oneDNN takes up to twice as long. With many tokens they are about equal.
"""

from typing import Any

import torch
from vllm.model_executor.layers import utils


def install() -> None:
    if torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported():
        utils.check_cpu_sgl_kernel = suits_kernel


def suits_kernel(outputs: int, inputs: int, dtype: Any) -> bool:
    return dtype == torch.bfloat16 and inputs % 32 == 0 and outputs % 32 == 0
