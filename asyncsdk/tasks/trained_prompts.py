"""Which prompts an adapter was trained on. It knows their answers, so they cannot measure it."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from asyncsdk.tasks.examples import prompt_key
from asyncsdk.types import LoRA, PromptInput

_FILE_NAME = "trained_prompts.txt"


def record_trained(folder: Path, prompts: Iterable[PromptInput]) -> None:
    (folder / _FILE_NAME).write_text("\n".join(sorted(set(map(_digest, prompts)))), "ascii")


def find_trained(lora: LoRA | None, prompts: Iterable[PromptInput]) -> set[int]:
    """Return the indices of those that `tune` has recorded in the adapter's folder. This blocks."""
    if lora is None or not os.path.isfile(file := Path(os.path.expanduser(lora.path), _FILE_NAME)):
        return set()
    trained = set(file.read_text("ascii", "replace").split())
    return {index for index, prompt in enumerate(prompts) if _digest(prompt) in trained}


def _digest(prompt: PromptInput) -> str:
    return hashlib.sha256(os.fsencode(prompt_key(prompt))).hexdigest()[:16]
