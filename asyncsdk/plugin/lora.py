"""Loads a LoRA adapter inside a vLLM worker, and checks that it fits the model.

vLLM imports this module for `worker_extension_cls` before it builds the model, so the import also
installs our LoRA arithmetic on a CPU.
"""

from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.model_executor.layers.linear import LinearBase
from vllm.platforms import current_platform

from asyncsdk.support import vllm_versions


class AdapterLoader:
    """vLLM mixes this class into its worker."""

    model_runner: Any

    def asyncsdk_load_adapter(self, name: str, number: int, folder: str) -> tuple[int, str]:
        """Load an adapter. Return how many of this worker's layers it changes, and any fault.

        vLLM does not check this: it pads weights that are too small, and skips those that match
        no layer.
        """
        try:
            self.model_runner.add_lora(LoRARequest(name, number, folder))
        except Exception as error:
            return 0, f"{type(error).__name__}: {error}"
        manager = self.model_runner.lora_manager._adapter_manager
        adapter = manager.get_adapter(number)
        skipped = vllm_versions.skipped_lora_modules(manager)
        for target in adapter.loras:
            if target.rpartition(".")[2] in skipped:
                return 0, f"its weights for {target} need enable_lora_embedding_modules=True"
        changed = 0
        for layer_name, layer in manager.modules.items():
            if weights := manager._get_lora_layer_weights(adapter, layer_name):
                changed += 1
                if fault := _fault_of(weights, getattr(layer, "base_layer", None)):
                    return changed, f"its weights for {layer_name} {fault}"
        return changed, ""


def _fault_of(weights: Any, base: Any) -> str | None:
    """Describe what is wrong with an adapter's weights for the layer `base`, if anything is."""
    downs, ups = _tensors(weights.lora_a), _tensors(weights.lora_b)
    if not all(tensor.isfinite().all() for tensor in (*downs, *ups)):
        return "are not all finite numbers"
    if isinstance(base, LinearBase):
        for down in downs:
            if down.shape[-1] != (width := base.input_size):
                return f"take {down.shape[-1]} inputs, not {width}: it was made for another model"
    return None


def _tensors(weights: Any) -> list[torch.Tensor]:
    """List a layer's tensors. A fused layer has one for each projection, or `None` if unchanged."""
    tensors = weights if isinstance(weights, list) else [weights]
    return [tensor for tensor in tensors if tensor is not None]


if current_platform.get_punica_wrapper().endswith(".PunicaWrapperCPU"):
    from asyncsdk.plugin.cpu import lora as cpu_lora

    cpu_lora.install()
