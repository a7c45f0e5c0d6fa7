"""Opens a file as text, in UTF-8 or else in the encoding that chardet finds."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from asyncsdk import ConfigError
from asyncsdk.cli.reporting import print_notice

# What offices save. With all that it knows, chardet takes short files for rare encodings.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (850, 866, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5", "euc-jp", "koi8-r", "iso8859-2", "mac-roman"),
)
# With `surrogateescape`, a byte that does not decode becomes one of U+DC80 to U+DCFF.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_NOT_ASCII = re.compile(r".{0,15}[^\0-\x7f].{0,25}")
# UTF-16 has next to no such lines. It has shorter ones, where a character holds the byte of `\n`.
_PLAIN_LINE = re.compile(rb"[ -~\t\r]{4,}\n?")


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
    if file.read(5).startswith((b"PK\x03\x04", b"%PDF-")):  # Other binary files hold NUL bytes.
        raise ConfigError(f"{name} is a workbook, a ZIP archive or a PDF. Save it as plain text.")
    used = encoding or _detected(file)
    try:
        text = io.TextIOWrapper(file, used, errors="surrogateescape")
    except LookupError:
        raise ConfigError(f"There is no text encoding called {encoding!r}.") from None
    if bad := _first_match(_NOT_TEXT, text):
        raise ConfigError(
            f"{name}, line {bad[0]}: this is not {used} text, or it holds a NUL byte. "
            "Save the whole file as UTF-8, or for a table, name its encoding with --encoding."
        )
    is_guess = not encoding and not used.startswith("utf")
    if is_guess and (shown := _first_match(_NOT_ASCII, text)):
        print_notice(
            f"{name} is not UTF-8, so it is read as {used}: line {shown[0]} has {shown[1]!r}. "
            "If that is garbled, save it as UTF-8, or for a table, pass --encoding."
        )
    text.seek(0)
    return text


def lines_of(text: IO[str]) -> Iterator[str]:
    """Read from the start. Joined files may have a byte-order mark where each one began."""
    text.seek(0)
    for line in text:
        yield line.removeprefix("\ufeff")


def _detected(file: IO[bytes]) -> str:
    file.seek(0)
    # Plain ASCII would outvote the rest: 100 such lines made chardet misread 7 samples of 12.
    lines = [line for line in file if not line.isascii() or 0 in line]
    telling = b"".join(lines)
    # One stray line made chardet garble 200 of 300 UTF-8 files. Here it is an error, with its line.
    valid = sum(not _NOT_TEXT.search(line.decode(errors="surrogateescape")) for line in lines)
    if valid >= len(lines) / 2:
        return "utf-8-sig" if telling.startswith(codecs.BOM_UTF8) else "utf-8"
    import chardet

    found = chardet.detect(
        telling, max_bytes=len(telling) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    if found["encoding"] in ("utf-16-le", "utf-16-be"):
        file.seek(0)
        if sum(1 for line in file if _PLAIN_LINE.fullmatch(line)) >= len(lines):
            return "utf-8"  # It has a stray NUL, which is then an error too.
    return found["encoding"] or "utf-8"


def _first_match(pattern: re.Pattern[str], text: IO[str]) -> tuple[int, str] | None:
    """The first line that matches, or at which the decoder gives up, and the text matched."""
    text.seek(0)
    number = 0
    try:
        for number, line in enumerate(text, 1):
            if match := pattern.search(line):
                return number, match[0]
    except UnicodeError:
        return number + 1, ""
    return None
