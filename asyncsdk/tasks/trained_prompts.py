"""Which prompts an adapter was trained on. It knows their answers, so they cannot measure it."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from asyncsdk.engines.tuned_task import PROMPTS_FILE_NAME
from asyncsdk.tasks.examples import prompt_key
from asyncsdk.types import LoRA, PromptInput


def record_trained(folder: Path, prompts: Iterable[PromptInput]) -> None:
    (folder / PROMPTS_FILE_NAME).write_text("\n".join(sorted(set(map(_digest, prompts)))), "ascii")


def find_trained(lora: LoRA | None, prompts: Iterable[PromptInput]) -> set[int]:
    """Return the indices of those that `tune` has recorded in the adapter's folder. This blocks."""
    if lora is None or (file := _file_of(lora)) is None:
        return set()
    trained = set(file.read_text("ascii", "replace").split())
    return {index for index, prompt in enumerate(prompts) if _digest(prompt) in trained}


def _file_of(lora: LoRA) -> Path | None:
    """An adapter from the hub has it in the hub's cache, once an engine has used the adapter."""
    if os.path.isfile(file := Path(os.path.expanduser(lora.path), PROMPTS_FILE_NAME)):
        return file
    with suppress(ImportError, ValueError):  # There is no engine, or it is no hub id.
        from huggingface_hub import try_to_load_from_cache

        name = os.fspath(lora.path)
        cached = try_to_load_from_cache(name, PROMPTS_FILE_NAME, revision=lora.revision)
        return Path(cached) if isinstance(cached, str) else None
    return None


def _digest(prompt: PromptInput) -> str:
    return hashlib.sha256(os.fsencode(prompt_key(prompt))).hexdigest()[:16]
