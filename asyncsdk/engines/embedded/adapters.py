"""Gives each version of an adapter an id of its own, and loads it before any request uses it.

vLLM reads an adapter from disk again whenever it has dropped it from memory, and dies if that
fails. So it is only ever shown private copies, which have loaded once and never change.
"""

import asyncio
import itertools
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from asyncsdk.errors import RequestError
from asyncsdk.options import LoRA

if TYPE_CHECKING:
    from asyncsdk.engines.embedded.vllm_api import Vllm

CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")
_KEPT_COPIES = 32
_LONGEST_FAULT = 600

_Stamp = tuple[tuple[str, int, int, int], ...]


def locate(lora: LoRA) -> Path:
    """Find an adapter's folder, downloading it if need be. This blocks."""
    path = os.fspath(lora.path)
    folder = _absolute(lora)
    if os.path.isdir(folder):
        return folder
    if os.path.exists(folder):
        raise refusal(lora, "it is a file; pass its folder")
    if not isinstance(lora.path, str) or path.count("/") != 1 or path.startswith(("/", ".", "~")):
        raise refusal(lora, "there is no such folder")
    try:
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(path, allow_patterns=[CONFIG, *_WEIGHTS]))
    except Exception as error:
        why = f"there is no such folder, and it did not download ({type(error).__name__})"
        raise refusal(lora, why) from error


def refusal(lora: LoRA, why: object) -> RequestError:
    return RequestError(f"The adapter {lora.name or os.fspath(lora.path)!r} cannot be used: {why}")


@dataclass(eq=False)
class Adapter:
    """One version of an adapter's files."""

    number: int
    copy: Path
    stamp: _Stamp
    loading: "asyncio.Task[str | None]"
    """Ends with what is wrong with it, if anything."""
    users: int = 0


class Adapters:
    """All methods run on the engine's loop."""

    def __init__(self, vllm: "Vllm") -> None:
        self._vllm = vllm
        self._numbers = itertools.count(1)
        self._downloads: dict[object, Path] = {}
        self._current: OrderedDict[Path, Adapter] = OrderedDict()
        self._retired: list[Adapter] = []
        self._store: tempfile.TemporaryDirectory[str] | None = None
        self._one_load = asyncio.Lock()

    @asynccontextmanager
    async def using(self, lora: LoRA | None) -> AsyncIterator[tuple[int, Path] | None]:
        """Yield the number and folder that vLLM knows the adapter by, and keep them valid."""
        if lora is None:
            yield None
            return
        adapter = await self._latest(lora)
        adapter.users += 1
        try:
            # The load is shared, so one caller's cancellation must not end it.
            if fault := await asyncio.shield(adapter.loading):
                raise refusal(lora, fault)
            yield adapter.number, adapter.copy
        finally:
            adapter.users -= 1

    async def aclose(self) -> None:
        loads = [adapter.loading for adapter in (*self._current.values(), *self._retired)]
        for load in loads:
            load.cancel()
        await asyncio.gather(*loads, return_exceptions=True)
        if self._store is not None:
            await asyncio.to_thread(self._store.cleanup)

    async def _latest(self, lora: LoRA) -> Adapter:
        if not isinstance(lora.path, str | os.PathLike) or not lora.path:
            raise RequestError(f"An adapter's path cannot be {lora.path!r:.80}.")
        try:
            folder, stamp = await asyncio.to_thread(self._look, lora)
        except RequestError:
            # Files that have gone, perhaps to be written anew, leave the last version in service.
            folder = _absolute(lora)
            if folder not in self._current:
                raise
            stamp = self._current[folder].stamp
        known = self._current.pop(folder, None)
        if known and (known.stamp != stamp or _worth_retrying(known)):
            self._retired.append(known)
            known = None
        self._current[folder] = adapter = known or self._begin(folder, stamp)
        while len(self._current) > _KEPT_COPIES:
            self._retired.append(self._current.popitem(last=False)[1])
        return adapter

    def _look(self, lora: LoRA) -> tuple[Path, _Stamp]:
        try:
            folder = self._downloads.get(lora.path) or _absolute(lora)
            # A folder that was in use and has gone is not looked for on the hub.
            if folder not in self._current and (found := locate(lora)) != folder:
                folder = self._downloads[lora.path] = found
            return folder, _stamp(folder)
        except (OSError, ValueError) as error:
            raise refusal(lora, error) from error

    def _begin(self, folder: Path, stamp: _Stamp) -> Adapter:
        if self._store is None:
            self._store = tempfile.TemporaryDirectory(
                prefix="asyncsdk-adapters-", ignore_cleanup_errors=True
            )
        number = next(self._numbers)
        copy = Path(self._store.name, str(number))
        return Adapter(number, copy, stamp, asyncio.create_task(self._load(folder, number, copy)))

    async def _load(self, folder: Path, number: int, copy: Path) -> str | None:
        async with self._one_load:
            await self._sweep()
            try:
                await asyncio.to_thread(_copy, folder, copy)
            except OSError as error:
                raise RequestError(f"The adapter in {folder} cannot be copied: {error}") from error
            fault = await self._vllm.load_adapter(number, copy)
            if fault:
                await self._unload(number, copy)  # A failed load may still hold a slot.
            return fault and fault.replace(str(copy), str(folder))[:_LONGEST_FAULT]

    async def _sweep(self) -> None:
        for adapter in [it for it in self._retired if not it.users and it.loading.done()]:
            self._retired.remove(adapter)
            await self._unload(adapter.number, adapter.copy)

    async def _unload(self, number: int, copy: Path) -> None:
        # The core answers only after it has seen every earlier abort, so the copy is then unused.
        await self._vllm.unload_adapter(number)
        with suppress(OSError):
            await asyncio.to_thread(shutil.rmtree, copy)


def _absolute(lora: LoRA) -> Path:
    return Path(os.path.expanduser(lora.path)).absolute()


def _worth_retrying(adapter: Adapter) -> bool:
    """Whether its load failed for a passing reason, such as a full disk."""
    return adapter.loading.done() and adapter.loading.exception() is not None


def _files(folder: Path) -> list[Path]:
    weights = [folder / name for name in _WEIGHTS if (folder / name).is_file()]
    if not (folder / CONFIG).is_file():
        raise FileNotFoundError(f"its folder has no {CONFIG}")
    if not weights:
        raise FileNotFoundError(f"its folder has no {_WEIGHTS[0]}")
    return [folder / CONFIG, weights[0]]


def _stamp(folder: Path) -> _Stamp:
    found = [(file.name, file.stat()) for file in _files(folder)]
    return tuple((name, it.st_ino, it.st_size, it.st_ctime_ns) for name, it in found)


def _copy(folder: Path, copy: Path) -> None:
    copy.mkdir()
    for file in _files(folder):
        shutil.copyfile(file, copy / file.name)
