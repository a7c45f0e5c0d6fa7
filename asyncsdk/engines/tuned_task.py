"""The record that `tune` leaves beside an adapter, from which a call rebuilds its prompt."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from asyncsdk.errors import RequestError
from asyncsdk.support.fingerprints import file_digests
from asyncsdk.types import Spec

FILE_NAME = "adapter_task.json"  # A checkpoint's digest covers the files named `adapter_*`.
PROMPTS_FILE_NAME = "trained_prompts.txt"


class ModelId(BaseModel):
    """The model that an adapter was trained on."""

    name: str
    weights: str | None
    """A digest, by which a copy in another folder is known."""

    @classmethod
    def of(cls, name: str, revision: str | None) -> Self:
        """This reads samples of the weights, if they are on this machine, and so it blocks."""
        from huggingface_hub import try_to_load_from_cache

        folder = os.path.expanduser(name)
        if not os.path.exists(folder):
            config = try_to_load_from_cache(name, "config.json", revision=revision)
            folder = os.path.dirname(config) if isinstance(config, str) else ""
        digests = sorted(file_digests(folder, "model*.safetensors").values())
        weights = hashlib.sha256(repr(digests).encode()).hexdigest() if digests else None
        return cls(name=name, weights=weights)

    def is_same(self, other: "ModelId") -> bool:
        if self.weights and other.weights:
            return self.weights == other.weights
        return self.name == other.name


class TunedTask(BaseModel):
    """What an adapter was trained on.

    Attributes:
        model: `None` if a user has removed it, to run the adapter on a model of their choice.
        options: Those that shaped the prompt. They are the defaults of a call with the adapter.
        schema_prompt: The schema as it was shown, if it was. The SDK's own wording may change.
        training: The schema, the settings and the scores.
    """

    version: Literal[1] = 1
    model: ModelId | None = None
    options: dict[str, Any]
    schema_prompt: str | None
    training: dict[str, Any] = {}

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return `None` for an adapter that `tune` did not make."""
        file = folder / FILE_NAME
        try:
            return cls.model_validate_json(file.read_bytes()) if os.path.isfile(file) else None
        except (OSError, ValidationError) as error:
            problem = "is damaged, or needs a newer asyncsdk"
            raise RequestError(f"The adapter's {FILE_NAME} {problem}: {error}") from None

    def is_for(self, spec: Spec) -> bool:
        return bool(self.training.get("schema", spec.source) == spec.source)

    def write(self, folder: Path) -> None:
        text = json.dumps(self.model_dump(), indent=2, ensure_ascii=False)
        staged = folder / f".{FILE_NAME}"
        staged.write_text(f"{text}\n", encoding="utf-8")
        staged.replace(folder / FILE_NAME)
