"""Real adapters on a real engine, checked against the same weights merged into Transformers."""

import asyncio
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel

from asyncsdk import Client, LoRA, RequestError
from tests.adapters import PROMPT, ask, distance, random_weights, save_adapter
from tests.models import SMALL

# The engine computes in float32: in bfloat16, rounding alone gives 0.3 on some CPUs.
TOLERANCE = 0.01


def copies():
    return set(Path(tempfile.gettempdir()).glob("asyncsdk-adapters-*"))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    shared = Client(SMALL, dtype="float32", enable_lora=True, max_loras=2, max_model_len=512)
    asyncio.run(shared.start())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("copies")))
        yield shared
        asyncio.run(shared.aclose())
        assert not copies()


async def test_each_request_of_a_mixed_batch_gets_its_own_weights(client, tmp_path):
    """There are more adapters than slots, so every slot is filled, and filled again."""
    weights = [random_weights(seed, ends=seed % 2) for seed in range(4)]
    folders = [save_adapter(tmp_path / str(n), it) for n, it in enumerate(weights)]
    for folder in folders:
        await client.generate(PROMPT, lora=LoRA(folder), max_tokens=1)
    for pair in ((0, 1), (3, 2)):
        first, base, second = await asyncio.gather(
            ask(client, folders[pair[0]]), ask(client), ask(client, folders[pair[1]])
        )
        assert distance(base, {}) < TOLERANCE < distance(first, {})
        assert distance(first, weights[pair[0]]) < TOLERANCE < distance(first, weights[pair[1]])
        assert distance(second, weights[pair[1]]) < TOLERANCE


async def test_a_base_request_is_untouched_by_adapters_that_run_all_the_while(client, tmp_path):
    folders = [save_adapter(tmp_path / str(n), random_weights(n, ends=True)) for n in range(2)]
    long = {"max_tokens": 400, "extra": {"ignore_eos": True}}
    async with (
        client.stream(PROMPT, lora=LoRA(folders[0]), **long) as one,
        client.stream(PROMPT, lora=LoRA(folders[1]), **long) as other,
    ):
        await anext(aiter(one))
        await anext(aiter(other))
        base, tuned = await asyncio.gather(ask(client), ask(client, folders[1]))
    assert distance(base, {}) < TOLERANCE
    assert distance(tuned, random_weights(1, ends=True)) < TOLERANCE


async def test_files_that_change_are_reloaded_and_files_that_vanish_harm_nobody(client, tmp_path):
    old, new = random_weights(10), random_weights(11)
    folder = save_adapter(tmp_path / "adapter", old)
    await ask(client, folder)
    kept = len(list(copies().pop().iterdir()))
    save_adapter(folder, new)
    assert distance(await ask(client, folder), new) < TOLERANCE
    assert len(list(copies().pop().iterdir())) == kept

    shutil.rmtree(folder)
    for seed in (12, 13):  # These push it out of the engine's memory.
        await ask(client, save_adapter(tmp_path / str(seed), random_weights(seed)))
    assert distance(await ask(client, folder), new) < TOLERANCE


async def test_bad_adapters_fail_alone(client, tmp_path):
    def saved(name, weights=None, **config):
        return save_adapter(tmp_path / name, weights or random_weights(0), **config)

    (tmp_path / "empty").mkdir()
    (saved("cut") / "adapter_model.safetensors").write_bytes(b"cut short")
    (saved("config") / "adapter_config.json").write_text("{")
    not_numbers = {name: it * np.nan for name, it in random_weights(0).items()}
    halves = {name: it for name, it in random_weights(0).items() if "_A" in name}
    causes = {
        tmp_path / "missing": "no such folder",
        tmp_path / "empty": "no adapter_config.json",
        tmp_path / "cut": "Safetensor",
        tmp_path / "config": "JSON",
        saved("rank", random_weights(0, rank=64), rank=64): "max_lora_rank",
        saved("wide", random_weights(0, hidden=960)): "960",
        saved("narrow", random_weights(0, hidden=288)): "another model",
        saved("foreign", random_weights(0, prefix="decoder.blocks")): "none of this model's",
        saved("nan", not_numbers): "finite",
        saved("halves", halves): "halves",
    }
    good = saved("good")
    long = {"max_tokens": 40, "extra": {"ignore_eos": True}}
    async with client.stream(PROMPT, lora=LoRA(good), **long) as bystander:
        for folder, cause in causes.items():
            with pytest.raises(RequestError, match=cause):
                await ask(client, folder)
        assert (await bystander.result()).usage.completion_tokens == 40
    mended = saved("cut")
    assert distance(await ask(client, mended), random_weights(0)) < TOLERANCE


async def test_a_hub_id_is_downloaded_once(client, tmp_path, monkeypatch):
    folder, asked = save_adapter(tmp_path / "snapshot", random_weights(20)), []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or str(folder)
    )
    for _ in range(2):
        assert distance(await ask(client, "owner/adapter"), random_weights(20)) < TOLERANCE
    assert asked == ["owner/adapter"]


async def test_a_schema_with_an_adapter_beside_one_without(client, tmp_path):
    class City(BaseModel):
        capital_of_the_country: bool
        on_the_coast: bool

    lora = LoRA(save_adapter(tmp_path / "adapter", random_weights(0, ends=True)), name="cities")
    await client.generate(PROMPT, lora=lora, max_tokens=1)
    results = await asyncio.gather(
        *(client.generate("Describe Lisbon.", schema=City, lora=it) for it in (lora, None) * 8)
    )
    assert [type(result.value) for result in results] == [City] * 16
