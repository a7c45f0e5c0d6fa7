"""Reads an `Image` with Pillow, as the upright RGB picture that a model is given. It blocks."""

import hashlib
import math
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import cast

from asyncsdk.errors import ConfigError, RequestError, private
from asyncsdk.types.images import Image, check_pixels, content_of

try:
    import PIL.Image
    from PIL import ExifTags, ImageOps
except ImportError:
    raise ConfigError("An Image needs Pillow: install asyncsdk[images].") from None

_FORMATS = ("PNG", "JPEG", "WEBP")
_loading = threading.Lock()  # A caller's PIL image loads on first use, and calls may share it.


def as_data_url(image: Image) -> str:
    with _naming(image):
        content = content_of(image)
        picture = _decoded(content)
        if isinstance(content, bytes) and _needs_no_change(picture):
            media_type = f"image/{picture.format}".lower()
        else:
            _upright_rgb(picture).save(file := BytesIO(), "PNG", compress_level=1)
            content, media_type = file.getvalue(), "image/png"
        return f"data:{media_type};base64,{b64encode(content).decode()}"


def content_digest(image: Image) -> str:
    """Identify a picture by what it holds, so that a file may move but not change."""
    with _naming(image):
        if not isinstance(content := content_of(image), bytes):
            picture = _upright_rgb(_decoded(content))
            content = repr(picture.size).encode() + picture.tobytes()
        return hashlib.sha256(content).hexdigest()


def _decoded(content: bytes | PIL.Image.Image) -> PIL.Image.Image:
    if isinstance(content, bytes):
        return _loaded(PIL.Image.open(BytesIO(content), formats=_FORMATS))
    with _loading:
        return _loaded(content)


def _loaded(picture: PIL.Image.Image) -> PIL.Image.Image:
    check_pixels(picture)
    picture.load()
    return picture


def _needs_no_change(picture: PIL.Image.Image) -> bool:
    is_upright = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
    is_plain = picture.mode == "RGB" and not picture.has_transparency_data
    return is_upright and is_plain and picture.format in _FORMATS


def _upright_rgb(picture: PIL.Image.Image) -> PIL.Image.Image:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        picture = _within_8_bits(picture)
    if picture.has_transparency_data:
        white = PIL.Image.new("RGBA", picture.size, "white")
        picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert("RGB")
    picture.info.clear()  # Such as the colour profile of a CMYK original.
    return picture


def _within_8_bits(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Scale deep grey levels, which converting would clip. These modes do not say what is white.

    It is the first usual value that no level exceeds. If that leaves the picture nearly black, or
    none fits, the picture's own levels are stretched from black to white.
    """
    whites = (2**16,) if picture.mode.startswith("I;16") else (1, 255, 2**16)
    picture = picture if picture.mode == "F" else picture.convert("I")
    low, high = cast(tuple[float, float], picture.getextrema())
    if not math.isfinite(low + high):
        raise ValueError("some of its pixels are not finite numbers")
    black, white = 0.0, next((white for white in whites if high <= white), high)
    if low < high and (low < 0 or high <= white / 16):
        black, white = low, high
    scale = (255 if white != 2**16 else 256) / (white - black)
    return picture.point(lambda level: (level - black) * scale)


@contextmanager
def _naming(image: Image) -> Iterator[None]:
    try:
        yield
    except PIL.UnidentifiedImageError:
        raise _refusal(image, "it is no PNG, JPEG or WebP file") from None
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise _refusal(image, reason) from error


def _refusal(image: Image, reason: str) -> RequestError:
    error = RequestError(f"{image!r} cannot be used: {reason}.")
    return error if isinstance(image.source, bytes) else private(error)  # It may name a path.
