"""Replaces vLLM's LoRA arithmetic on a CPU, so that each adapter changes only its own rows.

vLLM gives a request with no adapter the slot -1. Its CPU code uses that as an index, and so applies
the last adapter to the request. That code also copies the weights once for each token.
"""

from collections.abc import Sequence
from typing import Any

import torch
from vllm.lora.punica_wrapper import punica_cpu

_Groups = list[tuple[int, slice | torch.Tensor]]
"""Each adapter's slot, with the rows of the batch that use it."""


def install() -> None:
    punica_cpu.PunicaWrapperCPU = GroupedPunicaWrapper


class GroupedPunicaWrapper(punica_cpu.PunicaWrapperCPU):  # type: ignore[misc]
    """Groups a step's rows by adapter, and does one matrix product for each group."""

    _token_groups: Any = ()
    _sampler_groups: Any = ()

    def update_metadata(self, *arguments: Any, **keywords: Any) -> None:
        super().update_metadata(*arguments, **keywords)
        self._token_groups = _group_by_slot(self.token_lora_indices)
        self._sampler_groups = _group_by_slot(self.sampler_indices)

    def add_lora_linear(
        self,
        y: torch.Tensor,
        x: torch.Tensor,
        lora_a_stacked: Sequence[torch.Tensor],
        lora_b_stacked: Sequence[torch.Tensor],
        scale: float,
        output_slices: Sequence[int],
        **_: Any,
    ) -> None:
        x, y, start = _as_rows(x), _as_rows(y), 0
        for down, up, size in zip(lora_a_stacked, lora_b_stacked, output_slices, strict=True):
            _add_products(y[:, start : start + size], x, self._token_groups, down, up, scale=scale)
            start += size

    def add_lora_embedding(
        self, y: torch.Tensor, x: torch.Tensor, lora_b_stacked: torch.Tensor, **_: Any
    ) -> None:
        _add_products(y, x, self._token_groups, lora_b_stacked)

    def add_lora_logits(
        self,
        y: torch.Tensor,
        x: torch.Tensor,
        lora_a_stacked: torch.Tensor,
        lora_b_stacked: torch.Tensor,
        scale: float,
        **_: Any,
    ) -> None:
        stacks = (lora_a_stacked, lora_b_stacked)
        _add_products(_as_rows(y), _as_rows(x), self._sampler_groups, *stacks, scale=scale)


def _group_by_slot(slots: torch.Tensor) -> _Groups:
    used = slots.unique().tolist()
    return [
        (slot, slice(None) if len(used) == 1 else (slots == slot).nonzero().flatten())
        for slot in used
        if slot >= 0
    ]


def _add_products(
    y: torch.Tensor, x: torch.Tensor, groups: _Groups, *stacks: torch.Tensor, scale: float = 1.0
) -> None:
    """Multiply each group's rows of `x` by its slot in each stack, and add the result to `y`."""
    for slot, rows in groups:
        product = x[rows].to(stacks[0].dtype)
        for stack in stacks:
            product = product @ stack[slot, 0].T
        width = min(y.shape[1], product.shape[1])  # Either may be padded.
        y[rows, :width] += product[:, :width] if scale == 1 else scale * product[:, :width]


def _as_rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1, tensor.shape[-1])
