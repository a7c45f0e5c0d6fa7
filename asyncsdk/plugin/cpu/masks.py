"""Applies token masks to logits, faster than the kernel that vLLM takes from xgrammar.

That kernel visits the forbidden tokens one by one, and most masks forbid nearly all of them.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
from vllm.v1.structured_output import utils

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_CEILINGS = np.where(_BITS, np.float32("nan"), np.float32("-inf"))
"""For each byte of a mask, the highest logits of its eight tokens. `fmin` ignores a NaN."""


def install() -> None:
    utils.xgr = SimpleNamespace(apply_token_bitmask_inplace=apply_masks)


def apply_masks(logits: Any, masks: Any, indices: list[int] | None = None) -> None:
    """Set the logits of forbidden tokens to minus infinity, in all rows or those of `indices`."""
    mask_bytes = masks.numpy().astype("<i4", copy=False).view(np.uint8)
    width = min(logits.shape[1], 8 * mask_bytes.shape[1])
    rows = logits.numpy()[:, :width]
    for index in range(len(rows)) if indices is None else indices:
        ceilings = _CEILINGS.take(mask_bytes[index], axis=0).ravel()
        np.fmin(rows[index], ceilings[:width], out=rows[index])
