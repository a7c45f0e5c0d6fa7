"""Finds and reads a LoRA adapter's files, in a folder or on the hub. These functions block."""

import json
import os
import shutil
from pathlib import Path

from asyncsdk.engines import tuned_task
from asyncsdk.errors import RequestError
from asyncsdk.types import LoRA

_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")

Version = tuple[tuple[str, int, int, int], ...]
"""The name, inode, size and change time of each file. It identifies a version of an adapter."""


def refusal(lora: LoRA, why: object) -> RequestError:
    return RequestError(f"The adapter {lora.name or os.fspath(lora.path)!r} cannot be used: {why}")


def local_path(lora: LoRA) -> Path:
    return Path(os.path.expanduser(lora.path)).absolute()


def locate(lora: LoRA) -> Path:
    """Find an adapter's folder, downloading it if need be."""
    path = os.fspath(lora.path)
    folder = local_path(lora)
    if os.path.isdir(folder):
        if lora.revision is not None:
            raise refusal(lora, "it is a folder, and only a hub id has a `revision`")
        return folder
    if os.path.exists(folder):
        raise refusal(lora, "it is a file; pass its folder")
    if not isinstance(lora.path, str) or path.count("/") != 1 or path.startswith(("/", ".", "~")):
        raise refusal(lora, "there is no such folder")
    try:
        return _download(path, lora.revision)
    except Exception as error:
        wanted = "it" if lora.revision is None else f"revision {lora.revision!r}"
        why = f"there is no such folder, and {wanted} did not download ({type(error).__name__})"
        raise refusal(lora, why) from error


def highest_rank(lora: LoRA) -> int:
    """Return the highest rank among an adapter's layers, or raise `RequestError`."""
    folder = locate(lora)
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
        return max(map(int, [config["r"], *(config.get("rank_pattern") or {}).values()]))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise refusal(lora, f"its {_CONFIG} is missing or wrong ({error})") from None


def version_of(folder: Path) -> Version:
    found = [(file.name, file.stat()) for file in _files(folder)]
    return tuple((name, stat.st_ino, stat.st_size, stat.st_ctime_ns) for name, stat in found)


def copy(folder: Path, destination: Path) -> None:
    destination.mkdir()
    for file in _files(folder):
        shutil.copyfile(file, destination / file.name)


def _download(hub_id: str, revision: str | None) -> Path:
    """Fetch the config and one format of the weights, or find them in the hub's cache."""
    from huggingface_hub import snapshot_download

    for weights in _WEIGHTS:
        try:
            names = [_CONFIG, tuned_task.FILE_NAME, tuned_task.PROMPTS_FILE_NAME, weights]
            folder = snapshot_download(hub_id, revision=revision, allow_patterns=names)
        except OSError as error:
            # Offline, a cached snapshot that lacks this format may hold the next one.
            if not hasattr(error, "snapshot_path"):
                raise
            folder = error.snapshot_path
        if Path(folder, weights).is_file():
            break
    return Path(folder)


def _files(folder: Path) -> list[Path]:
    weights = [folder / name for name in _WEIGHTS if (folder / name).is_file()]
    if not (folder / _CONFIG).is_file():
        raise FileNotFoundError(f"its folder has no {_CONFIG}")
    if not weights:
        raise FileNotFoundError(f"its folder has no {_WEIGHTS[0]}")
    return [folder / _CONFIG, weights[0], *folder.glob(tuned_task.FILE_NAME)]
