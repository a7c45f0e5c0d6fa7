"""Hashes all that decides a row's answer. A checkpoint restores a row only if its digest matches.

Any change to what is hashed here makes users compute every stored row again.
"""

import hashlib
import json
import os
import pickle
from collections.abc import Mapping
from typing import Any

from asyncsdk.schemas.constraint import Constraint
from asyncsdk.support.fingerprints import file_digests
from asyncsdk.types import ExamplePool, Image, Options, PromptInput

# These decide whether and how soon a row finishes, not what it says.
_UNHASHED_OPTIONS = ("timeout", "priority", "retries", "cache_salt")
# A default that is spelled out changes no answer.
_UNHASHED_DEFAULTS = {"special_tokens": "text", "on_overflow": "raise"}


def run_digest(model: Mapping[str, Any], constraint: Constraint | None, options: Options) -> bytes:
    """Hash all that a run's rows share. This reads files, so it blocks."""
    hashed = {name: value for name, value in options.items() if name not in _UNHASHED_OPTIONS}
    for name, default in _UNHASHED_DEFAULTS.items():
        if hashed.get(name) == default:
            del hashed[name]
    hashed.pop("examples", None)  # Each row hashes those that it was shown.
    if not hashed.get("evidence"):
        hashed.pop("evidence", None)
    spec = (constraint.original_spec or constraint.spec) if constraint else None
    if constraint and constraint.labels:
        if options.get("evidence") or isinstance(options.get("examples"), ExamplePool):
            hashed.setdefault("show_schema", False)  # Version 1 spells this default out.
        if constraint.descriptions:
            hashed["descriptions"] = constraint.descriptions
    if lora := options.get("lora"):
        path = os.fspath(lora.path)
        hashed["lora"] = file_digests(path, "adapter_*") or [path, lora.name]
        if lora.revision is not None:
            hashed["lora_revision"] = lora.revision
    model = {**model, "model": file_digests(model["model"], "*") or model["model"]}
    return _digest({"model": model, "schema": spec, "options": hashed})


def row_digest(run: bytes, prompt: PromptInput, examples: object = None) -> bytes:
    """This reads any images, and then it blocks."""
    return _digest([run.hex(), prompt] if examples is None else [run.hex(), prompt, examples])


def _digest(value: object) -> bytes:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_jsonable)
    return hashlib.sha256(text.encode()).digest()


def _jsonable(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Image):
        from asyncsdk.support.pictures import content_digest  # Pillow is an extra.

        return {"image": content_digest(value)}
    return hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()  # Such as a tensor.
