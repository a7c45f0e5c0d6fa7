"""Tells files and texts apart by their content. Checkpoints and adapters store those of files."""

import hashlib
import os
from pathlib import Path

_MODEL_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".gguf", ".json", ".jinja", ".model"}
_SAMPLES = 1024
_SAMPLE_BYTES = 4096


def file_digests(path: str, pattern: str) -> dict[str, str]:
    """Identify local weights by content: moving them keeps the digest, retraining changes it."""
    location = Path(os.path.expanduser(path))
    files = location.glob(pattern) if os.path.isdir(location) else [location]
    return {
        file.name: _file_digest(file)
        for file in files
        if file.suffix in _MODEL_SUFFIXES and os.path.isfile(file)
    }


def _file_digest(path: Path) -> str:
    """Hash a small file whole, and a large one at evenly spaced offsets."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def short_digest(text: str) -> bytes:
    """Return a key for a cache that must not keep the text itself."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
