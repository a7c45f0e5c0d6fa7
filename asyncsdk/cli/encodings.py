"""Reads a file as text: UTF-8, UTF-16 or UTF-32, and otherwise Windows-1252."""

import io
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from pathlib import Path
from typing import IO

from asyncsdk import ConfigError
from asyncsdk.cli.reporting import print_notice

# With `surrogateescape`, a byte that does not decode becomes one of U+DC80 to U+DCFF.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_DECODED_NON_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")


def open_binary(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path) -> str:
    with open_binary(path) as file:
        return decode(file.read(), str(path))


def decode(data: bytes, name: str) -> str:
    return as_text(io.BytesIO(data), name).read()


def as_text(file: IO[bytes], name: str, encoding: str | None = None) -> io.TextIOWrapper:
    """Wrap a seekable file, after checking that all of it decodes. Line breaks read as `\\n`."""
    head = file.read(4096)
    if head.startswith((b"PK\x03\x04", b"%PDF-")):  # Other binary files fail on their NUL bytes.
        raise ConfigError(f"{name} is a workbook, a ZIP archive or a PDF. Save it as plain text.")
    encoding = encoding or _unicode_encoding(head)
    try:
        text = io.TextIOWrapper(file, encoding or "utf-8", errors="surrogateescape")
    except LookupError:
        raise ConfigError(f"There is no text encoding called {encoding!r}.") from None
    bad_line = _first_line_with(_NOT_TEXT, text)
    # A file that is UTF-8 in part has mixed encodings, and would be misread as Windows-1252.
    if bad_line and not encoding and not _first_line_with(_DECODED_NON_ASCII, text):
        text = io.TextIOWrapper(text.detach(), "cp1252", errors="surrogateescape")
        if not (bad_line := _first_line_with(_NOT_TEXT, text)):
            print_notice(f"{name} is not UTF-8, so it is read as Windows-1252.")
    if bad_line:
        raise ConfigError(
            f"{name}, line {bad_line}: this is not {encoding or 'UTF-8'} text, or it holds a NUL "
            "byte. Save the whole file as UTF-8, or for a table, name its encoding with --encoding."
        )
    text.seek(0)
    return text


def _unicode_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark shows, or that UTF-16's alternating zero bytes do."""
    if head.startswith((BOM_UTF32_LE, BOM_UTF32_BE)):  # The first begins with UTF-16's mark.
        return "utf-32"
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return "utf-16"
    if head.startswith(BOM_UTF8):
        return "utf-8-sig"
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 16 + 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _first_line_with(pattern: re.Pattern[str], text: IO[str]) -> int | None:
    """The number of the first line that matches, or at which the decoder gives up."""
    text.seek(0)
    number = 0
    try:
        for number, line in enumerate(text, 1):
            if pattern.search(line):
                return number
    except UnicodeError:
        return number + 1
    return None
