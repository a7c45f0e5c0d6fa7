"""Loads LoRA adapters ahead of their requests, with a separate id for each version of the files.

vLLM reads an adapter from disk again whenever it has dropped it from memory, and dies if that
fails. So it gets only private copies, which have loaded once and never change.
"""

import asyncio
import itertools
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.embedded import adapter_files
from asyncsdk.engines.embedded.adapter_files import Version, refusal
from asyncsdk.engines.tuned_task import FILE_NAME, ModelId, TunedTask
from asyncsdk.errors import RequestError, private, privately
from asyncsdk.types import LoRA

if TYPE_CHECKING:
    from asyncsdk.engines.vllm_api import Vllm

_KEPT_COPIES = 32
_LONGEST_MESSAGE = 600


@dataclass(eq=False)
class Adapter:
    """One version of an adapter's files."""

    number: int
    copy: Path
    version: Version
    loading: "asyncio.Task[str | None]" = field(init=False)
    """Its result says what is wrong with the adapter, or is `None` if the adapter loaded."""
    task: TunedTask | None = None
    users: int = 0


class Adapters:
    """The adapters that one engine has loaded. Its coroutines run on the engine's loop."""

    def __init__(self, vllm: "Vllm", args: EngineArgs) -> None:
        self._vllm = vllm
        self._args = args
        self._numbers = itertools.count(1)
        self._downloads: dict[tuple[object, str | None], Path] = {}
        self._current: LRUCache[Path, Adapter] = LRUCache(_KEPT_COPIES)
        self._retired: list[Adapter] = []
        """Each is unloaded before a later load, once nothing uses it."""
        self._copies_folder: tempfile.TemporaryDirectory[str] | None = None
        self._load_lock = asyncio.Lock()

    @asynccontextmanager
    async def using(self, lora: LoRA | None) -> AsyncIterator[tuple[int, Path] | None]:
        """Yield the number and folder that vLLM knows the adapter by, and keep them valid."""
        if lora is None:
            yield None
            return
        async with self._loaded(lora) as adapter:
            yield adapter.number, adapter.copy

    @asynccontextmanager
    async def _loaded(self, lora: LoRA) -> AsyncIterator[Adapter]:
        with privately():
            adapter = await self._latest_version(lora)
        adapter.users += 1
        try:
            # The load is shared, so one caller's cancellation must not end it.
            if fault := await asyncio.shield(adapter.loading):
                raise private(refusal(lora, fault))
            yield adapter
        finally:
            adapter.users -= 1

    async def task_of(self, lora: LoRA) -> TunedTask | None:
        async with self._loaded(lora) as adapter:
            return adapter.task

    async def aclose(self) -> None:
        loads = [adapter.loading for adapter in (*self._current.values(), *self._retired)]
        for load in loads:
            load.cancel()
        await asyncio.gather(*loads, return_exceptions=True)
        if self._copies_folder is not None:
            await asyncio.to_thread(self._copies_folder.cleanup)

    async def _latest_version(self, lora: LoRA) -> Adapter:
        if not isinstance(lora.path, str | os.PathLike) or not lora.path:
            raise RequestError(f"An adapter's path cannot be {lora.path!r:.80}.")
        if not isinstance(lora.revision, str | None) or lora.revision == "":
            raise RequestError(f"An adapter's revision cannot be {lora.revision!r:.80}.")
        try:
            folder, version = await asyncio.to_thread(self._find_files, lora)
        except RequestError:
            # If the files are gone, perhaps while they are rewritten, keep using the last version.
            if (in_use := self._folder_in_use(lora)) is None:
                raise
            folder, version = in_use, self._current[in_use].version
        if known := self._current.get(folder):
            if known.version == version and not _worth_retrying(known):
                return known
            self._retired.append(known)
        elif len(self._current) == _KEPT_COPIES:  # The cache would drop one without unloading it.
            self._retired.append(self._current.popitem()[1])
        self._current[folder] = adapter = self._start_loading(folder, version)
        return adapter

    def _find_files(self, lora: LoRA) -> tuple[Path, Version]:
        try:
            # Do not search the hub for a local folder that was in use and has been removed.
            folder = self._folder_in_use(lora) or adapter_files.locate(lora)
            if folder != adapter_files.local_path(lora):
                self._downloads[lora.path, lora.revision] = folder
            return folder, adapter_files.version_of(folder)
        except (OSError, ValueError) as error:
            raise refusal(lora, error) from error

    def _folder_in_use(self, lora: LoRA) -> Path | None:
        folder = self._downloads.get((lora.path, lora.revision))
        if folder is None and lora.revision is None:
            folder = adapter_files.local_path(lora)
        return folder if folder in self._current else None

    def _start_loading(self, folder: Path, version: Version) -> Adapter:
        if self._copies_folder is None:
            self._copies_folder = tempfile.TemporaryDirectory(
                prefix="asyncsdk-adapters-", ignore_cleanup_errors=True
            )
        number = next(self._numbers)
        adapter = Adapter(number, Path(self._copies_folder.name, str(number)), version)
        adapter.loading = asyncio.create_task(self._load(folder, adapter))
        return adapter

    async def _load(self, folder: Path, adapter: Adapter) -> str | None:
        number, copy = adapter.number, adapter.copy
        async with self._load_lock:
            await self._unload_retired()
            try:
                await asyncio.to_thread(adapter_files.copy, folder, copy)
            except OSError as error:
                raise RequestError(f"The adapter in {folder} cannot be copied: {error}") from error
            fault = await asyncio.to_thread(self._read_task, adapter)
            fault = fault or await self._vllm.load_adapter(number, copy)
            if not fault:
                return None
            await self._unload(number, copy)  # A failed load may still hold a slot.
            return fault.replace(str(copy), str(folder))[:_LONGEST_MESSAGE]

    def _read_task(self, adapter: Adapter) -> str | None:
        """Return any fault. Another model of the same size would load it, and answer nonsense."""
        try:
            adapter.task = task = TunedTask.read(adapter.copy)
        except RequestError as error:
            return str(error)
        model, revision = self._args.model, self._args.revision
        if task is None or task.model is None or task.model.is_same(ModelId.of(model, revision)):
            return None
        return (
            f"it was tuned on {task.model.name!r}, and {model!r} has other weights. Tune it again "
            f'for this model. If this is that model, quantized, delete "model" from {FILE_NAME}'
        )

    async def _unload_retired(self) -> None:
        for adapter in [old for old in self._retired if not old.users and old.loading.done()]:
            self._retired.remove(adapter)
            await self._unload(adapter.number, adapter.copy)

    async def _unload(self, number: int, copy: Path) -> None:
        # The core answers only after it has seen every earlier abort, so the copy is then unused.
        await self._vllm.unload_adapter(number)
        with suppress(OSError):
            await asyncio.to_thread(shutil.rmtree, copy)


def _worth_retrying(adapter: Adapter) -> bool:
    """Whether the load failed for a temporary reason, such as a full disk."""
    return adapter.loading.done() and adapter.loading.exception() is not None
