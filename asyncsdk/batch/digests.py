"""What makes two requests the same, to a checkpoint.

Any change to what is hashed here makes every stored row look new.
"""

import hashlib
import json
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asyncsdk.options import Options
from asyncsdk.prompts import PromptInput
from asyncsdk.schemas.spec import Spec

# These decide whether a row finishes, not what it says. People raise them to mend failed rows.
_IMMATERIAL = ("timeout", "priority", "retries")
_MODEL_FILES = {".safetensors", ".bin", ".pt", ".pth", ".gguf", ".json", ".jinja", ".model"}
_SAMPLES = 1024
_SAMPLE_BYTES = 4096


def run_digest(model: Mapping[str, Any], spec: Spec | None, options: Options) -> bytes:
    """Covers all that a run's rows share. It reads files, so it blocks."""
    kept = {name: value for name, value in options.items() if name not in _IMMATERIAL}
    if lora := options.get("lora"):
        path = os.fspath(lora.path)
        kept["lora"] = _contents(path, "adapter_*") or [path, lora.name]
    model = {**model, "model": _contents(model["model"], "*") or model["model"]}
    return _digest({"model": model, "schema": spec, "options": kept})


def row_digest(run: bytes, prompt: PromptInput) -> bytes:
    return _digest([run.hex(), prompt])


def _digest(value: object) -> bytes:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_plain)
    return hashlib.sha256(text.encode()).digest()


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()  # Such as an image.


def _contents(path: str, pattern: str) -> dict[str, str]:
    """Local weights are known by what they hold, so they may move but not be retrained."""
    place = Path(os.path.expanduser(path))
    files = place.glob(pattern) if os.path.isdir(place) else [place]
    return {
        file.name: _sampled(file)
        for file in files
        if file.suffix in _MODEL_FILES and os.path.isfile(file)
    }


def _sampled(path: Path) -> str:
    """Hash a small file whole, and a large one at evenly spaced places."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
