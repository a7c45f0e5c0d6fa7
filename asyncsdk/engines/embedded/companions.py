"""Hides PyTorch's companion packages where they were built for another PyTorch.

pip pairs a CPU build of torch with the default index's CUDA builds of these. They then fail to
import, and vLLM with them, though a text model needs none of them.
"""

import importlib
import logging
import os
import sys

_COMPANIONS = ("torchvision", "torchaudio", "torchcodec")
_VARIABLE = "ASYNCSDK_HIDDEN_MODULES"

logger = logging.getLogger("asyncsdk.engine")


def hide_broken() -> None:
    """Call this before vLLM is imported. Child processes learn of it from the environment."""
    if hidden := [name for name in _COMPANIONS if _is_broken(name)]:
        os.environ[_VARIABLE] = ",".join(hidden)
        hide_inherited()


def hide_inherited() -> None:
    for name in hidden_names():
        sys.modules[name] = None  # type: ignore[assignment]


def hidden_names() -> list[str]:
    return [name for name in os.environ.get(_VARIABLE, "").split(",") if name]


def _is_broken(name: str) -> bool:
    if name in sys.modules:
        return sys.modules[name] is None
    if _build(name) in (None, _build("torch")):
        return False
    try:
        importlib.import_module(name)
    except Exception as error:
        logger.info("%s does not load beside this PyTorch, so it is hidden: %s", name, error)
        return True
    return False


def _build(distribution: str) -> str | None:
    """Such as `cpu`, of `2.13.0+cpu`."""
    from importlib import metadata  # It would add a tenth to the time of `import asyncsdk`.

    try:
        return metadata.version(distribution).partition("+")[2]
    except metadata.PackageNotFoundError:
        return None
