"""What `tune` refuses before it starts a process, and what a call makes of an adapter's record."""

import json

import pytest
from pydantic import BaseModel

from asyncsdk import Client, ConfigError, Image, LoRA, Quote, RequestError
from asyncsdk.engines.tuned_task import FILE_NAME, ModelId
from asyncsdk.schemas.constraint import constraint_for
from asyncsdk.testing import ScriptedEngine
from asyncsdk.tuning import api, tune
from asyncsdk.tuning.recipe import checked_rows, rows_to_hold_out


class Bill(BaseModel):
    vendor: Quote
    total: float


PAIRS = [(f"Acme billed {total}", {"vendor": "Acme", "total": total}) for total in range(20)]
# As the first release with `tune` writes it. Later ones must read it.
RECORD = {
    "version": 1,
    "model": {"name": "some/model", "weights": None},
    "options": {"show_schema": True, "thinking": False, "system": "Read the bill."},
    "schema_prompt": "The words of that day.",
    "training": {},
}


@pytest.fixture(autouse=True)
def no_training(monkeypatch):
    monkeypatch.setattr(api, "train_in_process", lambda *_: pytest.fail("It began to train."))


async def test_every_bad_pair_is_named(tmp_path):
    bad = [
        ("Bolt billed 3", {"vendor": "Acme", "total": 3}),
        ("Acme billed", {"vendor": "Acme", "total": "much"}),
        (" ", PAIRS[0][1]),
        ([Image(b"..."), "Acme"], PAIRS[0][1]),
    ]
    with pytest.raises(ConfigError) as raised:
        await tune("model", [*PAIRS, *bad], schema=Bill, out=tmp_path / "new")
    lines = str(raised.value).splitlines()[1:]
    for index, cause in enumerate(["vendor", "total", "empty", "image"]):
        assert lines[index].startswith(f"Pair {20 + index}: ")
        assert cause in lines[index]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"temperature": 0}, "Unknown option 'temperature'"),
        ({"rank": 12}, "Bad option 'rank'"),
        ({"held_out": 0.9}, "Bad option 'held_out'"),
        ({"schema": None}, "needs a `schema`"),
        ({"pairs": PAIRS[:3] * 10}, "at least 10 different prompts"),
        ({"pairs": "text"}, "must be a list of"),
    ],
)
async def test_a_bad_argument_is_refused(changes, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        await tune("model", **{"pairs": PAIRS, "schema": Bill, "out": tmp_path} | changes)


async def test_other_work_is_not_replaced(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Mine")
    for out, message in ((tmp_path, "`tune` did not make it"), (notes, "cannot be written")):
        with pytest.raises(ConfigError, match=message):
            await tune("model", PAIRS, schema=Bill, out=out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["Mine"]


def test_a_new_adapter_replaces_the_old_one_and_keeps_the_users_files(tmp_path):
    (out := tmp_path / "bills").mkdir()
    for name in (FILE_NAME, "README.md"):
        (out / name).write_text("Old")
    with api._staged(out) as (staged, _):
        for name in (FILE_NAME, "README.md"):
            (staged / name).write_text("New")
    files = {file.name: file.read_text() for file in tmp_path.glob("*/*")}
    assert files == {FILE_NAME: "New", "README.md": "Old"}


def test_no_held_out_prompt_is_also_trained_on():
    rows = checked_rows(PAIRS * 2, constraint_for(Bill), {})
    held_out = rows_to_hold_out(rows, 0.25, seed=1)
    assert len(held_out) == 10
    assert held_out == {(index + 20) % 40 for index in held_out}


async def test_an_adapter_alone_gives_a_call_the_prompt_that_it_was_trained_on(tmp_path):
    (tmp_path / FILE_NAME).write_text(json.dumps(RECORD))
    async with Client(ScriptedEngine()) as client:
        shown = await client.render("Acme billed 3", schema=Bill, lora=LoRA(tmp_path))
        assert shown.text.startswith("[system]\nRead the bill.\n\nThe words of that day.\n\n[user]")
        with pytest.warns(UserWarning, match="`system` is not what the adapter was tuned with"):
            shown = await client.render("Hi", schema=Bill, lora=LoRA(tmp_path), system="Other.")
        assert shown.text.startswith("[system]\nOther.")

        (tmp_path / FILE_NAME).write_text(json.dumps(RECORD | {"version": 2}))
        with pytest.raises(RequestError, match="needs a newer asyncsdk"):
            await client.render("Acme billed 3", schema=Bill, lora=LoRA(tmp_path))


def test_a_model_is_known_by_its_weights_wherever_they_are(tmp_path):
    def model(name, weights):
        (folder := tmp_path / name).mkdir()
        (folder / "model.safetensors").write_bytes(weights)
        return ModelId.of(str(folder), None)

    original = model("original", b"1234")
    assert original.is_same(model("moved", b"1234"))
    assert not original.is_same(model("retrained", b"1235"))
    assert not original.is_same(ModelId.of("not/downloaded", None))
