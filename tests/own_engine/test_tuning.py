"""Real training, on a model that is small enough to learn a task in seconds."""

import asyncio
import json
import shutil

import psutil
import pytest
from pydantic import BaseModel

from asyncsdk import BlockingClient, ConfigError, EngineArgs, LoRA, RequestError
from asyncsdk.tuning import api, tune
from tests.cli.conftest import cli  # noqa: F401
from tests.cli.test_review import column, in_excel, save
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


def test_the_loop_from_workbooks_to_an_adapter(model, cli, tmp_path):  # noqa: F811
    """A scripted model, which thinks everyone happy, answers until there is an adapter."""
    save("checked.xlsx", ("text", "happy"), *((text, x["happy"]) for text, x in PAIRS[:56]))
    save("inbox.xlsx", ("text",), *((text,) for text, _ in PAIRS[56:]))
    task = ("--schema", f"{__name__}:Mood", "--prompt", "{{ text }}")
    batch = ("batch", "inbox.xlsx", "-o", "answers.xlsx", "--examples", "checked.xlsx", *task)
    assert cli(*batch, "--precision", "0.9", respond=lambda _: {"happy": True}).code == 0
    with in_excel() as rows:
        rows[0]["review"], rows[1]["happy"] = "ok", False
    assert cli(*batch, "--precision", "0.9", respond=lambda _: {"happy": True}).code == 0
    assert column("reviewed") == ["ok", "corrected", None, None]

    settings = ("--system", "Read the mood.", "-O", "epochs=12", "-O", "learning_rate=0.003")
    out = tmp_path / "adapters" / "mood"
    seen = cli(
        "tune", "checked.xlsx", "answers.xlsx", "-o", str(out), "-m", model, *task, *settings
    )
    assert "On 6 held-out rows, F1 is 1.00 with the adapter" in seen.err
    assert list(out.parent.iterdir()) == [out]
    record = json.loads((out / "adapter_task.json").read_text())
    assert record["training"]["rows"] == 56 + 2 - 6

    shutil.copytree(out, other := tmp_path / "other")
    record["model"] = {"name": "another/model", "weights": "0"}
    (other / "adapter_task.json").write_text(json.dumps(record))
    with BlockingClient(str(shutil.move(model, tmp_path / "moved")), enable_lora=True) as client:
        for text, happy in (("77 ++++++", True), ("78 ------", False)):
            assert client.generate(text, schema=Mood, lora=LoRA(out)).value.happy is happy
        with pytest.raises(RequestError, match="it was tuned on 'another/model'"):
            client.generate("77", schema=Mood, lora=LoRA(other))


async def test_cancelling_ends_the_process_and_keeps_the_old_adapter(model, tmp_path, monkeypatch):
    (out := tmp_path / "adapters" / "mood").mkdir(parents=True)
    (out / "adapter_task.json").write_text("The old one")
    before, train = set(psutil.Process().children()), api.train_in_process

    def cancelling(recipe, on_step):
        """Once an epoch has been saved."""
        return train(recipe, lambda done, total: done == 20 and tuning.cancel())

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
