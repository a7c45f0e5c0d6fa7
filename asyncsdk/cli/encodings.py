"""Finds out how a text file was saved."""

import codecs
import io
import re
from pathlib import Path
from typing import IO

from asyncsdk.cli.reporting import note
from asyncsdk.errors import ConfigError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF-": "a PDF",
    b"PAR1\x15": "a Parquet file",
    b"SQLite format 3\0": "a database",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\0-\x7f\udc80-\udcff]")


def open_binary(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path) -> str:
    with open_binary(path) as file:
        return decode(file.read(), str(path))


def decode(data: bytes, name: str) -> str:
    with as_text(io.BytesIO(data), name) as text:
        return text.read()


def as_text(file: IO[bytes], name: str, encoding: str | None = None) -> io.TextIOWrapper:
    """Check that all of a seekable file decodes. Every kind of line break then reads as `\\n`."""
    head = file.read(4096)
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise ConfigError(f"{name} is {kind}. Save it as plain text, such as CSV.")
    stated = _checked(encoding) if encoding else _evident(head)
    text = io.TextIOWrapper(file, stated or "utf-8", errors="surrogateescape")
    bad_line, has_accents = _scan(text, name)
    # Older Windows programs write this. A file that is UTF-8 in part is damaged instead.
    if bad_line and not stated and not has_accents:
        text = io.TextIOWrapper(text.detach(), "cp1252", errors="surrogateescape")
        bad_line, _ = _scan(text, name)
        if not bad_line:
            note(f"{name} is not UTF-8, so it is read as Windows-1252.")
    if bad_line:
        raise ConfigError(
            f"{name}, line {bad_line}: this is not {stated or 'UTF-8'} text. "
            "Save the whole file as UTF-8, or for a table, name its encoding with --encoding."
        )
    text.seek(0)
    return text


def _checked(encoding: str) -> str:
    try:
        "".encode(encoding)
        name = codecs.lookup(encoding).name
    except LookupError:
        raise ConfigError(f"There is no text encoding called {encoding!r}.") from None
    return "utf-8-sig" if name == "utf-8" else name


def _evident(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 16 + 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _scan(text: io.TextIOWrapper, name: str) -> tuple[int, bool]:
    """The first line that does not decode, or 0; and whether anything but ASCII did decode."""
    text.seek(0)
    bad_line, has_accents, number = 0, False, 0
    try:
        for number, line in enumerate(text, 1):
            if "\0" in line:
                raise ConfigError(f"{name}, line {number}: it holds a NUL byte, so it is not text.")
            if not line.isascii():
                bad_line = bad_line or (number if _UNDECODED.search(line) else 0)
                has_accents = has_accents or bool(_DECODED.search(line))
    except UnicodeError:
        bad_line = bad_line or number + 1
    return bad_line, has_accents
