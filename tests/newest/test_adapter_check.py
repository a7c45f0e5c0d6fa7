"""Our check of an adapter, over the newest vLLM's real adapter manager and an empty model."""

from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.newest


@pytest.mark.parametrize("place", ["model.embed_tokens", "lm_head"])
@pytest.mark.parametrize("enabled", [True, False])
def test_weights_that_vllm_would_skip_are_a_fault(monkeypatch, place, enabled):
    import torch
    from vllm.config import LoRAConfig
    from vllm.lora.lora_model import LoRAModel
    from vllm.lora.lora_weights import LoRALayerWeights
    from vllm.lora.model_manager import LoRAModelManager
    from vllm.platforms import current_platform

    monkeypatch.setattr(current_platform, "get_punica_wrapper", lambda: "")
    monkeypatch.setattr(LoRAModelManager, "_init_punica_wrapper", lambda *_: None)
    monkeypatch.setattr("vllm.lora.model_manager.PIN_MEMORY", False)
    from asyncsdk.plugin.lora import AdapterLoader

    model = torch.nn.Module()
    model.embedding_modules = {"embed_tokens": "input_embeddings", "lm_head": "output_embeddings"}
    model.packed_modules_mapping = {}
    config = LoRAConfig(enable_embedding_modules=enabled)
    manager = LoRAModelManager(model, 1, 8, 8, config, torch.device("cpu"), None)
    weights = LoRALayerWeights(place, 1, 1, torch.ones(1, 8), torch.ones(8, 1))
    loader = AdapterLoader()
    loader.model_runner = SimpleNamespace(
        add_lora=lambda _: manager.add_adapter(LoRAModel(1, 1, {place: weights})),
        lora_manager=SimpleNamespace(_adapter_manager=manager),
    )
    _, fault = loader.asyncsdk_load_adapter("adapter", 1, "folder")
    assert fault == (
        "" if enabled else f"its weights for {place} need enable_lora_embedding_modules=True"
    )
