"""Makes this CPU act as one with fewer instruction sets, in every process of an engine."""

import os
from contextlib import contextmanager

import pytest

from tests.plugins import vllm_plugin

VARIABLE = "TEST_CPU_CAP"


def variables_for(cap):
    """`cap` is "avx2" or "avx2-vnni"."""
    return {
        VARIABLE: cap,
        "ONEDNN_MAX_CPU_ISA": cap.upper().replace("-", "_"),
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    }


@contextmanager
def capped(folder, cap):
    """This does not reach a library that the calling process has already imported."""
    with (
        pytest.MonkeyPatch.context() as patch,
        vllm_plugin(folder, "platform", f"{__name__}:hide_capabilities"),
    ):
        for name, value in variables_for(cap).items():
            patch.setenv(name, value)
        yield


def hide_capabilities():
    """vLLM calls this before it chooses among its builds of the kernels."""
    import torch

    hidden = ("avx512", "avx10", "amx") + (() if "vnni" in os.environ[VARIABLE] else ("avx_",))
    found = torch.cpu.get_capabilities()
    shown = {name: value for name, value in found.items() if not name.startswith(hidden)}
    torch.cpu.get_capabilities = lambda: shown
