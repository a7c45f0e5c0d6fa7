"""vLLM's own verification of drafts, with our changes, on probabilities that are known exactly."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

ROWS = 40_000
LOGITS = [2.0, 1.0, 0.5, 0.0, -1.0, float("-inf")]


def check():
    import torch
    from vllm.platforms import current_platform
    from vllm.v1.sample import rejection_sampler as sampler

    from asyncsdk.plugin.cpu import sampling as cpu_sampling

    current_platform.import_kernels()
    current_platform.register_triton_kernel_overrides()
    cpu_sampling.install()
    torch.manual_seed(0)
    ends = torch.arange(1, ROWS + 1, dtype=torch.int32)
    for temperature, top_k in ((1.0, 6), (0.6, 3), (1.8, 4)):
        wanted = (torch.tensor(LOGITS[:top_k]) / temperature).softmax(0).tolist()
        settings = SimpleNamespace(
            all_greedy=False,
            all_random=True,
            generators={},
            temperature=torch.full((ROWS,), temperature),
            top_k=torch.full((ROWS,), top_k, dtype=torch.int32),
            top_p=None,
        )
        for draft in (0, 2, 5):  # The likeliest token, an unlikely one, and a masked one.
            logits = sampler.apply_sampling_constraints(
                torch.tensor([LOGITS] * ROWS), ends, settings
            )
            drafts = torch.full((ROWS,), draft, dtype=torch.int32)
            bonus = torch.zeros((ROWS, 1), dtype=torch.int32)
            tokens = sampler.rejection_sample(
                drafts, [1] * ROWS, 1, ends, None, logits, bonus, settings
            )
            seen = Counter(tokens[:, 0].tolist())
            assert seen.keys() == {token for token, share in enumerate(wanted) if share}, seen
            assert all(
                abs(seen[token] / ROWS - share) < 0.01 for token, share in enumerate(wanted)
            ), seen


@pytest.mark.slow
def test_whatever_is_drafted_the_distribution_stays_the_models():
    """It runs in a process of its own, because it changes vLLM."""
    code = f"import {__name__} as module; module.check()"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
