"""A damaged checkpoint is refused, or gives only results of the right types."""

import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from asyncsdk import ConfigError
from asyncsdk.batch.checkpoint import open_checkpoint

_WHOLE = (Path(__file__).parents[1] / "batch" / "version_1.checkpoint").read_bytes()


@cache
def _rows():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "file")).write_bytes(_WHOLE)
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT position, digest, result FROM results").fetchall()


# An input is a row's new text, or else triples of an offset and the byte to put there.
SEEDS = [_rows()[0][2].encode(), b"\x0f\xc0x", b"\x00\x3f\x02", b"\x1f\xf0\x00\x10\x03\xff"]
SEEDS += [
    b"\x0fB\x87",  # Bytes that are no UTF-8, in the table's definition.
    b"[" * 100_000,
    SEEDS[0].replace(b'"text": ', b'"text": null, "was": '),
    SEEDS[0].replace(b'"prompt_tokens": ', b'"prompt_tokens": [], "was": '),
]
WORDS = ["null", "[]", "{}", "1e999", "[" * 60]


def check(data):
    with tempfile.TemporaryDirectory() as folder:
        content = bytearray(_WHOLE)
        is_row = data[:1] in (b"{", b"[")
        for high, low, byte in () if is_row else zip(*[iter(data)] * 3, strict=False):
            content[(high * 256 + low) % len(content)] = byte
        (path := Path(folder, "file")).write_bytes(content)
        if is_row:
            with closing(sqlite3.connect(path)) as database, database:
                database.execute("UPDATE results SET result = CAST(? AS TEXT)", [data])
        with suppress(ConfigError):
            _resume(path)


def _resume(path):
    with open_checkpoint(path) as checkpoint:
        for position, digest, _ in _rows():
            if (result := checkpoint.load(position, digest)) is not None:
                assert isinstance(result.text, str), result
                assert isinstance(result.usage.prompt_tokens, int), result
                checkpoint.save(position + 100, digest, result)
