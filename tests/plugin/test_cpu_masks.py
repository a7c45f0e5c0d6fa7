import pytest
import torch
import xgrammar


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The bitmask covers only")
@pytest.mark.parametrize("tokens", [64, 70, 96, 100])
@pytest.mark.parametrize("indices", [None, [3, 0]])
def test_masks_give_the_same_logits_as_xgrammar(tokens, indices):
    from asyncsdk.plugin.cpu.sampling import apply_masks

    torch.manual_seed(0)
    logits = torch.randn(5, tokens)
    logits[:, :9] = torch.tensor([float("nan"), float("inf"), float("-inf")]).repeat(3)
    masks = torch.randint(-(2**31), 2**31, (5, 3)).int()
    masks[1], masks[2] = 0, -1
    expected = logits.clone()
    xgrammar.apply_token_bitmask_inplace(expected, masks, indices=indices)
    apply_masks(logits, masks, indices)
    torch.testing.assert_close(logits, expected, rtol=0, atol=0, equal_nan=True)
