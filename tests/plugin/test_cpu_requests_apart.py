"""Our changes to vLLM's sampler keep one request's parameters out of the rows of the others."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

VOCABULARY, START, END, LIKELIEST = 16, 1, 2, 15


def sample(drafts, steepest=1, **settings):
    """Run one step, by default greedy. Logits rise with the id, by `steepest` in the last row."""
    import torch
    from vllm.v1.sample.logits_processor import LogitsProcessors
    from vllm.v1.sample.metadata import SamplingMetadata
    from vllm.v1.sample.rejection_sampler import RejectionSampler
    from vllm.v1.sample.sampler import Sampler
    from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

    counts = torch.tensor([len(draft) for draft in drafts])
    bonus_rows = (counts + 1).cumsum(0) - 1
    rows = range(int(bonus_rows[-1]) + 1)
    layout = SpecDecodeMetadata(
        draft_token_ids=torch.tensor([token for draft in drafts for token in draft]).int(),
        num_draft_tokens=counts.tolist(),
        cu_num_draft_tokens=counts.cumsum(0).int(),
        cu_num_sampled_tokens=(bonus_rows + 1).int(),
        target_logits_indices=torch.tensor([row for row in rows if row not in bonus_rows]).int(),
        bonus_logits_indices=bonus_rows.int(),
        logits_indices=torch.tensor(rows).int(),
    )
    plain = dict.fromkeys(SamplingMetadata.__dataclass_fields__) | {
        "all_greedy": True,
        "no_penalties": True,
        "output_token_ids": [[] for _ in drafts],
        "spec_token_ids": drafts,
        "logitsprocs": LogitsProcessors(),
    }
    logits = torch.arange(float(VOCABULARY)) * torch.linspace(1, steepest, len(rows))[:, None]
    output = RejectionSampler(Sampler())(layout, None, logits, SamplingMetadata(**plain | settings))
    return RejectionSampler.parse_output(
        output.sampled_token_ids, VOCABULARY, logprobs_tensors=output.logprobs_tensors
    )


def check_thinking_budget(drafts):
    import torch
    from vllm.v1.sample.logits_processor import BatchUpdate, MoveDirectionality
    from vllm.v1.sample.thinking_budget_state import ThinkingBudgetStateHolder

    markers = SimpleNamespace(reasoning_start_token_ids=[START], reasoning_end_token_ids=[END])
    budgets = ThinkingBudgetStateHolder(markers, 8, 4, torch.device("cpu"), False)
    spent = SimpleNamespace(thinking_token_budget=0)
    budgets.sync_batch(BatchUpdate(3, removed=[], added=[(1, spent, [START], [])], moved=[]))
    tokens, _ = sample(drafts, thinking_budget_state_holder=budgets)
    expected = [[*draft, LIKELIEST] for draft in drafts]
    assert tokens == [expected[0], [END], expected[2]], tokens

    # A request finishes with its budget spent, and one with no budget moves into its row.
    budgets.sync_batch(BatchUpdate(4, removed=[], added=[(1, spent, [START], [])], moved=[]))
    move = (3, 1, MoveDirectionality.UNIDIRECTIONAL)
    budgets.sync_batch(BatchUpdate(3, removed=[], added=[], moved=[move]))
    assert sample(drafts, thinking_budget_state_holder=budgets)[0] == expected


def check_named_tokens(drafts):
    tokens, logprobs = sample(drafts, max_num_logprobs=1, logprob_token_ids={1: [5, 6]})
    listed = [[LIKELIEST, 15, 14], [LIKELIEST, 5, 6], [LIKELIEST, 15, 14]]
    expected = [row for row, written in zip(listed, tokens, strict=True) for _ in written]
    assert logprobs.logprob_token_ids.tolist() == expected, logprobs
    gaps = logprobs.logprobs - logprobs.logprobs[:, :1]
    assert (gaps.round() + LIKELIEST).tolist() == expected, logprobs


def logprobs_beside_rejected_drafts():
    drafts = [[LIKELIEST, 3, LIKELIEST], [], [3, LIKELIEST], [LIKELIEST, LIKELIEST]]
    tokens, listed = sample(drafts, steepest=3, max_num_logprobs=2)
    assert list(map(len, tokens)) == [2, 1, 1, 3]
    return [rows.tolist() for rows in listed[:3]], listed.cu_num_generated_tokens


def answers_with_mixed_settings(seed, **settings):
    import torch

    return sample(
        [[LIKELIEST, 14, 13], [], [14, LIKELIEST], [LIKELIEST]],
        steepest=0.1,
        all_greedy=False,
        temperature=torch.tensor([2.0, 0.5, 1.0, 0.0]),
        top_k=torch.tensor([3, 16, 8, 16]).int(),
        generators={row: torch.Generator().manual_seed(4 * seed + row) for row in range(3)},
        bad_words_token_ids={2: [[14, LIKELIEST]]},
        **settings,
    )[0]


def check_sampled_tokens_equal_those_of_the_stock_verifier():
    seeds = range(30)
    # Naming a token sends a step to vLLM's own verifier.
    stock = [answers_with_mixed_settings(seed, logprob_token_ids={0: [1]}) for seed in seeds]
    assert len(set(map(str, stock))) > 20
    assert [answers_with_mixed_settings(seed) for seed in seeds] == stock
    assert [answers_with_mixed_settings(seed, max_num_logprobs=1) for seed in seeds] == stock


def check():
    from vllm.platforms import current_platform

    from asyncsdk.plugin.cpu import sampling

    current_platform.import_kernels()
    current_platform.register_triton_kernel_overrides()
    stock_logprobs = logprobs_beside_rejected_drafts()
    sampling.install()
    assert logprobs_beside_rejected_drafts() == stock_logprobs
    check_sampled_tokens_equal_those_of_the_stock_verifier()
    for lengths in [(0, 0, 0), (2, 0, 1), (0, 0, 3), (1, 2, 0)]:
        drafts = [[LIKELIEST] * length for length in lengths]
        check_thinking_budget(drafts)
        check_named_tokens(drafts)


@pytest.mark.slow
def test_thinking_budget_and_logprobs_act_on_their_own_request():
    """It runs in a process of its own, because it changes vLLM."""
    code = f"import {__name__} as module; module.check()"
    eager = os.environ | {"TORCH_COMPILE_DISABLE": "1"}
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=eager)
    assert run.returncode == 0, run.stderr
