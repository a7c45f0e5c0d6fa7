"""The checkpoints of Gemma 3 and Qwen3.5 also read images, and their layers have other names."""

import pytest
import transformers
from safetensors import safe_open

from asyncsdk import EngineArgs
from asyncsdk.tuning.recipe import Recipe
from asyncsdk.tuning.tokens import Sample
from asyncsdk.tuning.training import train

SIZES = {"hidden_size": 32, "intermediate_size": 32}
TEXT = SIZES | {"vocab_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT |= {"num_key_value_heads": 1, "layer_types": ["full_attention"]}
VISION = {
    "Gemma3": {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 256},
    "Qwen3_5": {"depth": 1, "num_heads": 2, "out_hidden_size": 32},
}


@pytest.mark.parametrize("family", VISION)
def test_only_the_decoder_is_adapted_under_its_names_in_the_whole_model(family, tmp_path):
    config = getattr(transformers, f"{family}Config")(
        text_config=TEXT, vision_config=SIZES | VISION[family]
    )
    getattr(transformers, f"{family}ForConditionalGeneration")(config).save_pretrained(tmp_path)
    unused = dict.fromkeys(("options", "spec", "rows", "learning_rate"))
    args = EngineArgs(str(tmp_path))
    recipe = Recipe(args=args, held_out={0}, folder=tmp_path, epochs=1, rank=8, seed=0, **unused)
    samples = [Sample([3] * size, [4, 5]) for size in range(2, 8)]

    assert train(recipe, samples, lambda done, total: None)["best_epoch"] == 1
    with safe_open(tmp_path / "adapter_model.safetensors", "pt") as weights:
        names = weights.keys()
    assert len(names) == 2 * 7
    assert all(x.startswith("base_model.model.model.language_model.layers.0.") for x in names)
