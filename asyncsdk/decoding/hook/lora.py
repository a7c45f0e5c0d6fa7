"""Every use of vLLM's LoRA internals, inside its workers.

vLLM imports this module, for `worker_extension_cls`, before it builds the model. None of what is
used here is public API, so `tests/process/test_lora.py` exercises each piece.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.model_executor.layers.linear import LinearBase
from vllm.platforms import current_platform

_Groups = list[tuple[int, slice | torch.Tensor]]
"""Each adapter's slot, with the rows of the batch that use it."""


class AdapterLoader:
    """Mixed into vLLM's worker."""

    model_runner: Any

    def asyncsdk_load_adapter(self, name: str, number: int, folder: str) -> tuple[int, str]:
        """Return how many of this worker's layers the adapter changes, and its first fault.

        vLLM pads weights that are too small, and skips those that it has no layer for.
        """
        try:
            self.model_runner.add_lora(LoRARequest(name, number, folder))
        except Exception as error:
            return 0, f"{type(error).__name__}: {error}"
        manager = self.model_runner.lora_manager._adapter_manager
        adapter = manager.get_adapter(number)
        changed = 0
        for place, layer in manager.modules.items():
            if weights := manager._get_lora_layer_weights(adapter, place):
                changed += 1
                for fault in _faults(weights, getattr(layer, "base_layer", None)):
                    return changed, f"its weights for {place} {fault}"
        return changed, ""


def _faults(weights: Any, base: Any) -> Iterator[str]:
    downs, ups = _tensors(weights.lora_a), _tensors(weights.lora_b)
    if not all(tensor.isfinite().all() for tensor in (*downs, *ups)):
        yield "are not all finite numbers"
    for down in downs if isinstance(base, LinearBase) else ():
        if down.shape[-1] != (width := base.input_size):
            yield f"take {down.shape[-1]} inputs, not {width}: it was made for another model"


def _tensors(weights: Any) -> list[torch.Tensor]:
    """A layer that fuses several projections has a list, with gaps for those left unchanged."""
    return [it for it in (weights if isinstance(weights, list) else [weights]) if it is not None]


def _groups(slots: torch.Tensor) -> _Groups:
    used = slots.unique().tolist()
    return [
        (slot, slice(None) if len(used) == 1 else (slots == slot).nonzero().flatten())
        for slot in used
        if slot >= 0
    ]


def _add_products(
    y: torch.Tensor, x: torch.Tensor, groups: _Groups, *stacks: torch.Tensor, scale: float = 1.0
) -> None:
    for slot, rows in groups:
        product = x[rows].to(stacks[0].dtype)
        for stack in stacks:
            product = product @ stack[slot, 0].T
        width = min(y.shape[1], product.shape[1])  # Either may be padded.
        y[rows, :width] += product[:, :width] if scale == 1 else scale * product[:, :width]


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1, tensor.shape[-1])


def _replace_cpu_arithmetic() -> None:
    """Apply each adapter to its own rows, and nothing to the others.

    vLLM marks a base request with slot -1, which its CPU code uses as an index, and so gives it
    the last adapter. That code also copies the weights once for each token.
    """
    from vllm.lora.punica_wrapper import punica_cpu

    class Grouped(punica_cpu.PunicaWrapperCPU):  # type: ignore[misc]
        _tokens: Any = ()
        _sampled: Any = ()

        def update_metadata(self, *arguments: Any, **keywords: Any) -> None:
            super().update_metadata(*arguments, **keywords)
            self._tokens = _groups(self.token_lora_indices)
            self._sampled = _groups(self.sampler_indices)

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
            x, y, start = _flat(x), _flat(y), 0
            for down, up, size in zip(lora_a_stacked, lora_b_stacked, output_slices, strict=True):
                _add_products(y[:, start : start + size], x, self._tokens, down, up, scale=scale)
                start += size

        def add_lora_embedding(
            self, y: torch.Tensor, x: torch.Tensor, lora_b_stacked: torch.Tensor, **_: Any
        ) -> None:
            _add_products(y, x, self._tokens, lora_b_stacked)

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
            _add_products(_flat(y), _flat(x), self._sampled, *stacks, scale=scale)

    punica_cpu.PunicaWrapperCPU = Grouped


if current_platform.get_punica_wrapper().endswith(".PunicaWrapperCPU"):
    _replace_cpu_arithmetic()
