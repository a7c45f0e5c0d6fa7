"""Any file is read whole or refused, and what the csv module writes is read back."""

import csv
import io
import sys
from contextlib import redirect_stderr, suppress
from pathlib import Path
from unittest import mock

from asyncsdk import ConfigError
from asyncsdk.cli.tables import open_table
from tests.fuzz.inputs import Dice

SEEDS = [
    b'\0\0\0\0id,text\n1,"a, ""b"""\r\n2,\xc3\xa9\n',
    b'\1\1\0\1Title\n\nid\ttext\n1\t"a" b\n',
    b"\0\0\0\0sep=;\nid; text\n1; \xe9\n",
    b'\0\0\0\0{"text": "a", "n": [1.5, "\\u00e9"]}\n\n{"b": null}',
    b"\0\0\2\0" + "id|text\n1|a\n".encode("utf-16"),
]
WORDS = ["sep=", '""', "\r\n", "\ufeff", '{"', r"\ud800", "text", "NaN"]

_ENCODINGS = ("utf-16", "utf-32", "utf-7", "latin-1", "shift_jis", "idna", "unicode_escape", "hex")


def check(data):
    dice, content = Dice(data), data[4:]
    how = {
        "delimiter": dice.pick([None, "tab", None, ";", " ", None]),
        "encoding": dice.pick([None] * 24 + list(_ENCODINGS)),
        "header_line": dice.pick([None, None, 1, 2]),
    }
    with suppress(ConfigError):
        columns, rows = _read(content, ["text"] * dice.below(2), **how)
        assert all(row.keys() <= set(columns) for row in rows)

    cells = content.decode(errors="ignore").translate({0: None, 13: None, 0xFEFF: None}).split("1")
    header, file = ["Id", "Text"], io.StringIO()
    rows = [list(pair) for pair in zip(cells[::2], cells[1::2], strict=False)]
    rows = [row for row in rows if "".join(row).strip() and row != header]
    delimiter = Dice(data).pick(",;\t|")
    csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    saved = file.getvalue().encode(Dice(data[1:]).pick(["utf-8", "utf-8-sig", "utf-16"]))
    columns, found = _read(saved, header)
    assert (columns, [list(row.values()) for row in found]) == (header, rows), saved


def _read(content, wanted, **how):
    with (
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(content))),
        redirect_stderr(io.StringIO()),
        open_table(Path("-"), wanted, **how) as table,
    ):
        rows = list(table)
        assert len(rows) == table.size
        return table.columns, rows
