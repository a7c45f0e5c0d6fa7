"""Where our forward pass is left out. `own_engine/test_layer_loop.py` checks its results."""

from types import SimpleNamespace

import pytest
from transformers import LlamaConfig, LlamaModel

from asyncsdk.plugin.cpu import layer_loop


def engine(eager=True, workers=1, cache_groups=1, transfer=None):
    config = SimpleNamespace(
        model_config=SimpleNamespace(enforce_eager=eager),
        parallel_config=SimpleNamespace(world_size=workers),
        kv_transfer_config=transfer,
    )
    return config, SimpleNamespace(kv_cache_groups=range(cache_groups))


def test_the_class_of_the_same_name_in_transformers_is_left_alone():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 8}
    model = LlamaModel(LlamaConfig(**sizes))
    layer_loop.install(model, *engine())
    assert "forward" not in vars(model)


@pytest.mark.parametrize(
    "change",
    [{"eager": False}, {"workers": 2}, {"cache_groups": 2}, {"transfer": 1}],
)
def test_only_a_plain_engine_gets_it(change):
    assert layer_loop._is_plain_engine(*engine())
    assert not layer_loop._is_plain_engine(*engine(**change))
