"""A status line for the terminal while the engine starts."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


async def show_progress(model: str, phase: Callable[[], str]) -> None:
    """Redraw the line until cancelled. Nothing is written unless stderr is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        return
    from tqdm import tqdm

    with tqdm(desc=phase(), bar_format="{desc} [{elapsed}]", leave=False) as line:
        while True:
            size = _bytes_downloading(model)
            line.set_description_str(
                f"Downloading {model}: {size / 1e6:,.0f} MB" if size else phase()
            )
            await asyncio.sleep(0.2)


def _bytes_downloading(model: str) -> int:
    # The download runs in a child process, so its progress is read from the hub's cache.
    cache = getattr(sys.modules.get("huggingface_hub.constants"), "HF_HUB_CACHE", None)
    if cache is not None:
        with suppress(OSError):
            blobs = list(Path(cache, f"models--{model.replace('/', '--')}", "blobs").iterdir())
            if any(blob.suffix == ".incomplete" for blob in blobs):
                return sum(blob.stat().st_size for blob in blobs)
    return 0
