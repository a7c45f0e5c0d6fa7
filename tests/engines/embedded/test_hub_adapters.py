"""Adapters by hub id and revision, offline, from a cache that the tests build."""

import json

import pytest

from asyncsdk import Client, ConfigError, EngineArgs, LoRA, RequestError
from asyncsdk.batch.digests import run_digest
from asyncsdk.engines.embedded.adapter_files import highest_rank
from asyncsdk.engines.embedded.adapters import _KEPT_COPIES, Adapters
from tests.engines.remote.fake_server import FakeServer

HUB_ID = "owner/adapter"
CONFIG, SAFETENSORS, BIN = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
OLD, NEW = "a" * 40, "b" * 40


class LoadsAnything:
    async def load_adapter(self, number, folder): ...

    async def unload_adapter(self, number): ...


@pytest.fixture
async def adapters():
    yield (made := Adapters(LoadsAnything(), EngineArgs("model")))
    await made.aclose()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Return a function that caches some files of a commit that has both formats of weights."""
    from huggingface_hub import constants
    from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--owner--adapter"

    def add(commit, ref, *names, rank=8):
        (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
        (snapshot / CONFIG).write_text(json.dumps({"r": rank}))
        for name in names:
            (snapshot / name).write_text(commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / ref).write_text(commit)
        entry = TreeCacheEntry(size=40, blob_id=commit)
        write_tree_cache(str(repository), commit, dict.fromkeys((CONFIG, SAFETENSORS, BIN), entry))

    return add


async def weights_of(adapters, lora):
    async with adapters.using(lora) as (_, folder):
        return {file.name: file.read_text() for file in folder.glob("adapter_model.*")}


@pytest.mark.parametrize("name", [SAFETENSORS, BIN])
async def test_one_cached_format_is_enough(cache, adapters, name):
    cache(NEW, "main", name)
    assert await weights_of(adapters, LoRA(HUB_ID)) == {name: NEW}


async def test_a_snapshot_without_weights_is_refused(cache, adapters):
    cache(NEW, "main")
    with pytest.raises(RequestError, match=f"no {SAFETENSORS}"):
        await weights_of(adapters, LoRA(HUB_ID))


async def test_each_revision_gets_its_own_files(cache, adapters):
    cache(OLD, "v1", SAFETENSORS, rank=4)
    cache(NEW, "main", SAFETENSORS)
    for revision, commit in [(None, NEW), ("v1", OLD), (OLD, OLD), ("main", NEW)] * 2:
        assert await weights_of(adapters, LoRA(HUB_ID, revision=revision)) == {SAFETENSORS: commit}
    assert highest_rank(LoRA(HUB_ID, revision="v1")) == 4
    with pytest.raises(RequestError, match="revision 'v2' did not download"):
        await weights_of(adapters, LoRA(HUB_ID, revision="v2"))


@pytest.mark.parametrize("revision", ["", 1, ["v1"]])
async def test_a_revision_must_be_a_name(cache, adapters, revision):
    with pytest.raises(RequestError, match="revision cannot be"):
        await weights_of(adapters, LoRA(HUB_ID, revision=revision))


async def test_a_folder_refuses_a_revision_even_while_it_is_in_use(adapters, tmp_path):
    for name in (CONFIG, SAFETENSORS):
        (tmp_path / name).write_text("{}")
    for _ in range(2):
        with pytest.raises(RequestError, match="only a hub id has a `revision`"):
            await weights_of(adapters, LoRA(tmp_path, revision="v1"))
        assert await weights_of(adapters, LoRA(tmp_path)) == {SAFETENSORS: "{}"}


async def test_the_least_recently_used_copy_is_removed(adapters, tmp_path):
    async def copy_of(number):
        if not (folder := tmp_path / str(number)).exists():
            folder.mkdir()
            for name in (CONFIG, SAFETENSORS):
                (folder / name).write_text("{}")
        async with adapters.using(LoRA(folder)) as (_, copy):
            return copy

    copies = [await copy_of(number) for number in range(_KEPT_COPIES)]
    assert await copy_of(0) == copies[0]
    await copy_of(_KEPT_COPIES)
    assert [copy for copy in copies if not copy.exists()] == [copies[1]]


async def test_a_remote_client_refuses_a_revision():
    async with FakeServer() as server, Client.remote(server.url) as client:
        with pytest.raises(ConfigError, match="revision"):
            await client.generate("Hi", lora=LoRA(HUB_ID, revision="v1"))
    assert not server.bodies


def test_a_checkpoint_tells_revisions_apart(tmp_path):
    (tmp_path / CONFIG).write_text("{}")
    loras = [LoRA(path, revision=name) for path in (HUB_ID, tmp_path) for name in (None, "a", "b")]
    assert len({run_digest({"model": "m"}, None, {"lora": lora}) for lora in loras}) == len(loras)
