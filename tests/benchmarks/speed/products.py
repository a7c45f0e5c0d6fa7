"""Adds up the time that a CPU worker spends in matrix products, in a file that its host reads."""

import os
import time

import numpy as np

VARIABLE = "BENCHMARK_PRODUCT_SECONDS"
KERNELS = {
    "_C": ("onednn_mm", "onednn_scaled_mm", "weight_packed_linear", "int8_scaled_mm_with_quant"),
    "quantized": ("linear_dynamic_fp16", "linear_with_input_q_dq_qweight_dq_output_fp32"),
}


def seconds():
    """Return the total so far, as an array of one number that the processes share."""
    return np.memmap(os.environ[VARIABLE], dtype=float)


def __getattr__(name):
    """vLLM asks for the worker's extension in the worker, before it loads the model."""
    if name != "Timer":
        raise AttributeError(name)
    import torch

    total = memoryview(seconds())

    def timed(product):
        def run(*arguments):
            began = time.perf_counter()
            result = product(*arguments)
            total[0] += time.perf_counter() - began
            return result

        return run

    for library, kernels in KERNELS.items():
        ops = getattr(torch.ops, library)
        for kernel in kernels:
            if hasattr(ops, kernel):
                setattr(ops, kernel, timed(getattr(ops, kernel)))
    return type("Timer", (), {})
