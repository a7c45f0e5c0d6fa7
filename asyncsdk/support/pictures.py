"""Reads an `Image` with Pillow, as the upright RGB picture that a model is given. It blocks."""

import hashlib
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from asyncsdk.errors import ConfigError, RequestError
from asyncsdk.types.images import Image, content_of

try:
    import PIL.Image
    from PIL import ExifTags, ImageOps
except ImportError:
    raise ConfigError("An Image needs Pillow: install asyncsdk[images].") from None

MAX_PIXELS = 64_000_000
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
    width, height = picture.size
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width:,} x {height:,} pixels; the limit is {MAX_PIXELS:,}")
    picture.load()
    return picture


def _needs_no_change(picture: PIL.Image.Image) -> bool:
    is_upright = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
    is_plain = picture.mode == "RGB" and not picture.has_transparency_data
    return is_upright and is_plain and picture.format in _FORMATS


def _upright_rgb(picture: PIL.Image.Image) -> PIL.Image.Image:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # Converting would clip it to white, and not scale it.
        picture = picture.convert("I").point(lambda value: value / 256)
    if picture.has_transparency_data:
        white = PIL.Image.new("RGBA", picture.size, "white")
        picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert("RGB")
    picture.info.clear()  # Such as the colour profile of a CMYK original.
    return picture


@contextmanager
def _naming(image: Image) -> Iterator[None]:
    try:
        yield
    except PIL.UnidentifiedImageError:
        raise RequestError(f"{image!r} cannot be used: it is no PNG, JPEG or WebP file.") from None
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise RequestError(f"{image!r} cannot be used: {reason}.") from error
