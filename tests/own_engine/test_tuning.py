"""Real training, on a model that is small enough to learn a task in seconds."""

import asyncio
import json
import shutil

import psutil
import pytest
from pydantic import BaseModel

from asyncsdk import Client, ConfigError, EngineArgs, RequestError
from asyncsdk.tuning import api, tune
from tests.formats import checkpoints
from tests.formats.families import FAMILIES

pytestmark = pytest.mark.slow


class Mood(BaseModel):
    happy: bool


PAIRS = [(f"{n} {'+-'[n % 2] * 6}", {"happy": n % 2 == 0}) for n in range(60)]


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "model").mkdir()
    FAMILIES["Qwen3"].save(folder)
    checkpoints.save_weights(folder)
    return str(folder)


async def test_an_adapter_learns_its_task_and_knows_its_model(model, tmp_path, capsys):
    out = tmp_path / "adapters" / "mood"
    options = {"system": "Read the mood.", "epochs": 12, "learning_rate": 0.003}
    adapter = await tune(model, PAIRS, schema=Mood, out=out, **options)
    assert "On 6 held-out rows, F1 is 1.00 with the adapter" in capsys.readouterr().err
    assert list(out.parent.iterdir()) == [out]
    record = json.loads((out / "adapter_task.json").read_text())
    assert record["training"]["rows"] == 54

    shutil.copytree(out, other := tmp_path / "other")
    record["model"] = {"name": "another/model", "weights": "0"}
    (other / "adapter_task.json").write_text(json.dumps(record))
    moved = shutil.move(model, tmp_path / "moved")
    async with Client(str(moved), enable_lora=True) as client:
        for text, happy in (("77 ++++++", True), ("78 ------", False)):
            assert (await client.generate(text, schema=Mood, lora=adapter)).value.happy is happy
        with pytest.raises(RequestError, match="it was tuned on 'another/model'"):
            await client.generate("77", schema=Mood, lora=type(adapter)(other))


async def test_cancelling_ends_the_process_and_keeps_the_old_adapter(model, tmp_path, monkeypatch):
    (out := tmp_path / "adapters" / "mood").mkdir(parents=True)
    (out / "adapter_task.json").write_text("The old one")
    before, train = set(psutil.Process().children()), api.train_in_process

    def cancelling(job, on_step):
        """Once an epoch has been saved."""
        return train(job, lambda done, total: done == 20 and tuning.cancel())

    monkeypatch.setattr(api, "train_in_process", cancelling)
    tuning = asyncio.create_task(tune(model, PAIRS, schema=Mood, out=out, epochs=1000))
    with pytest.raises(asyncio.CancelledError):
        await tuning
    assert set(psutil.Process().children()) == before
    assert [file.read_text() for file in out.parent.glob("*/*")] == ["The old one"]


async def test_rows_that_do_not_fit_are_named_with_no_weights_to_load(model, tmp_path):
    (tmp_path / "model" / "model.safetensors").unlink()
    pairs = [*PAIRS, *((f"{'long ' * 50}{n}", {"happy": True}) for n in range(2))]
    with pytest.raises(ConfigError, match=r"Pair 60: The prompt is too long.*\nPair 61: "):
        await tune(EngineArgs(model, max_model_len=128), pairs, schema=Mood, out=tmp_path / "new")
