"""`Image`: a picture in a prompt."""

import os
import sys
from base64 import b64decode
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

if TYPE_CHECKING:
    import PIL.Image

MAX_IMAGE_BYTES = 100 * 2**20
MAX_PIXELS = 64_000_000


class Image:
    """A picture for a model that can see. Put it in a prompt's list, or in a message's content.

    It is read and decoded in a thread, when a call needs it. It may be a PNG, JPEG or WebP of up to
    100 MiB and 64 million pixels. A photo is turned as its EXIF tag says. Transparency is white.

    Args:
        source: A path, a file's bytes, a PIL image or a data URL. Nothing is fetched. A call raises
            `RequestError` if it is none of these, is damaged or is too large. A PIL image is taken
            as it is now, on its current page.

    Example:
        result = await client.generate([Image("receipt.png"), "Read it."], schema=Bill)
    """

    def __init__(self, source: "str | os.PathLike[str] | bytes | PIL.Image.Image") -> None:
        self.source = _as_it_is_now(source)

    def __repr__(self) -> str:
        source = self.source
        if isinstance(source, os.PathLike) or (
            isinstance(source, str) and not _is_data_url(source)
        ):
            return f"Image({os.fspath(source)!r:.200})"
        if isinstance(source, Exception) or is_pil_image(source):
            return "Image(<PIL image>)"
        return f"Image(<{'data URL' if isinstance(source, str) else type(source).__name__}>)"


def content_of(image: Image) -> "bytes | PIL.Image.Image":
    """Return the file's bytes or the PIL image. It blocks, and raises `OSError` or `ValueError`."""
    source = image.source
    if isinstance(source, Exception):
        raise ValueError(str(source))
    if isinstance(source, str) and _is_data_url(source):
        source = b64decode(source.partition(";base64,")[2])
    elif isinstance(source, str) and "://" in source[:16]:
        raise ValueError("nothing is fetched, so download it first")
    elif isinstance(source, str | os.PathLike):
        with Path(source).expanduser().open("rb") as file:
            source = file.read(MAX_IMAGE_BYTES + 1)
    if isinstance(source, bytes):
        if len(source) > MAX_IMAGE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_IMAGE_BYTES // 2**20} MiB")
        return source
    if not is_pil_image(source):
        raise ValueError("its source must be a path, bytes, a PIL image or a data URL")
    return source


def check_pixels(picture: "PIL.Image.Image") -> None:
    width, height = picture.size
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width:,} x {height:,} pixels; the limit is {MAX_PIXELS:,}")


def _as_it_is_now(source: Any) -> Any:
    """Copy what its owner may change before a call reads it. A failure is kept for that call."""
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if not is_pil_image(source):
        return source
    try:
        is_undecoded = bool(getattr(source, "tile", None))
        if is_undecoded and not getattr(source, "is_animated", False):
            return _reopened(source)  # Its only page can wait for a thread.
        check_pixels(source)
        return source.copy()
    except (OSError, ValueError, SyntaxError) as error:
        return error


def _reopened(picture: Any) -> "PIL.Image.Image":
    import PIL.Image

    if picture.fp is None:
        raise ValueError("its file was closed before it was read")
    check_pixels(picture)
    picture.fp.seek(0)
    return PIL.Image.open(BytesIO(picture.fp.read()))


def is_pil_image(value: object) -> "TypeGuard[PIL.Image.Image]":
    pil = sys.modules.get("PIL.Image")  # Whoever has such an image has imported it.
    return pil is not None and isinstance(value, pil.Image)


def _is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"
