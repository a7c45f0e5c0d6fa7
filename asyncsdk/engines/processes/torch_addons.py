"""Hides torchvision, torchaudio and torchcodec where they were built for another PyTorch.

pip pairs a CPU build of torch with the default index's CUDA builds of these. They then fail to
import, and vLLM with them, though a text model needs none of them.
"""

import importlib
import logging
import os
import sys

_ADDONS = ("torchvision", "torchaudio", "torchcodec")
_VARIABLE = "ASYNCSDK_HIDDEN_MODULES"

logger = logging.getLogger("asyncsdk.engine")


def hide_broken() -> None:
    """Make each broken add-on look uninstalled. Call this before vLLM is imported."""
    if hidden := [name for name in _ADDONS if _is_broken(name)]:
        os.environ[_VARIABLE] = ",".join(hidden)
        hide_inherited()


def hide_inherited() -> None:
    """Hide the add-ons that `hide_broken` listed in the environment, here or in a parent."""
    for name in hidden_names():
        sys.modules[name] = None  # type: ignore[assignment]


def hidden_names() -> list[str]:
    return [name for name in os.environ.get(_VARIABLE, "").split(",") if name]


def advice_on_torchvision() -> str:
    """Say how to get the torchvision that a model for images needs, if ours is hidden."""
    if "torchvision" not in hidden_names():
        return ""
    from importlib import metadata

    version = metadata.version("torchvision").partition("+")[0]
    return (
        "\nThe installed torchvision was built for another PyTorch. Replace it with: pip install "
        f"--force-reinstall --no-deps torchvision=={version} "
        f"--index-url https://download.pytorch.org/whl/{_build_tag('torch') or 'cpu'}"
    )


def _is_broken(name: str) -> bool:
    if name in sys.modules:
        return sys.modules[name] is None
    if _build_tag(name) in (None, _build_tag("torch")):
        return False
    try:
        importlib.import_module(name)
    except Exception as error:
        logger.info("%s does not load beside this PyTorch, so it is hidden: %s", name, error)
        return True
    return False


def _build_tag(distribution: str) -> str | None:
    """Return the `cpu` of a version such as `2.13.0+cpu`, or `None` if it is not installed."""
    from importlib import metadata  # It would add a tenth to the time of `import asyncsdk`.

    try:
        return metadata.version(distribution).partition("+")[2]
    except metadata.PackageNotFoundError:
        return None
