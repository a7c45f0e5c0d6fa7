"""Downloads the models that the selected tests use, so that no test's time limit includes that."""

import logging

from huggingface_hub import hf_hub_download, model_info

from tests.models import GRANITE, GRANITE_3, LARGER, SMALL, THINKER, TOOL_USER, VISION

WITHOUT_MODELS = {"api", "batch", "calls"}
SETTINGS = (".json", ".txt", ".jinja")
WITH_WEIGHTS = (*SETTINGS, ".safetensors")


def download_for(items):
    if all(item.path.parent.name in WITHOUT_MODELS for item in items):
        return
    wanted = dict.fromkeys((SMALL, LARGER, VISION, GRANITE), WITH_WEIGHTS)
    wanted |= dict.fromkeys((THINKER, GRANITE_3), SETTINGS)
    if any(item.get_closest_marker("large") for item in items):
        wanted |= dict.fromkeys((TOOL_USER, THINKER, GRANITE_3), WITH_WEIGHTS)
    for model, suffixes in wanted.items():
        try:
            download(model, suffixes)
        except Exception as error:  # Offline, the cache may do. If not, only its own tests fail.
            logging.getLogger(__name__).warning("Could not download %s: %s", model, error)


def download(model, suffixes=WITH_WEIGHTS):
    """Go file by file, since some mirrors of the hub cannot list the tree of a recent commit."""
    info = model_info(model)
    for file in info.siblings:
        if "/" not in file.rfilename and file.rfilename.endswith(suffixes):
            hf_hub_download(model, file.rfilename, revision=info.sha)
