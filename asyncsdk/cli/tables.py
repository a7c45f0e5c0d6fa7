"""Reads CSV, TSV and JSON Lines, as people save them."""

import csv
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

from asyncsdk.cli import layout
from asyncsdk.cli.encodings import as_text, open_binary
from asyncsdk.cli.reporting import note
from asyncsdk.errors import ConfigError

Row = dict[str, Any]

JSON_SUFFIXES = (".jsonl", ".ndjson")


class Table:
    """A file that has been checked from end to end. Its rows are read again, lazily."""

    columns: list[str]
    size: int

    def __init__(self, text: IO[str], name: str) -> None:
        self._text = text
        self.name = name

    def __iter__(self) -> Iterator[Row]:
        raise NotImplementedError

    def _lines(self) -> Iterator[str]:
        self._text.seek(0)
        for line in self._text:  # Files that were joined keep their byte-order marks.
            yield line.removeprefix("\ufeff")

    def _problem(self, line: int, what: str) -> ConfigError:
        return ConfigError(f"{self.name}, line {line}: {what}")


class JsonLines(Table):
    def __init__(self, text: IO[str], name: str) -> None:
        super().__init__(text, name)
        seen: dict[str, None] = {}
        self.size = 0
        for row in self:
            seen.update(dict.fromkeys(row))
            self.size += 1
        self.columns = list(seen)

    def __iter__(self) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            if line.strip():
                try:
                    row = json.loads(line.strip())
                except (ValueError, RecursionError) as error:
                    why = getattr(error, "msg", error)
                    problem = f"this is not a whole JSON object ({why}). Write one on each line."
                    raise self._problem(number, problem) from None
                if not isinstance(row, dict):
                    raise self._problem(number, "this is JSON, but not an object.")
                yield row


class Delimited(Table):
    def __init__(self, text: IO[str], name: str, found: layout.Layout) -> None:
        super().__init__(text, name)
        self._layout = found
        try:
            self._survey()
        except layout.BadQuotes as error:
            # Many programs write tab-separated text with no quoting at all.
            self._layout = replace(found, quoted=False)
            if found.delimiter != "\t" or len({len(it.cells) for it in self._records()}) > 1:
                problem = 'a quoted cell does not end properly. Inside one, write " as "".'
                raise self._problem(error.line, problem) from None
            self._survey()

    def __iter__(self) -> Iterator[Row]:
        for record in self._body():
            cells = record.cells + [""] * len(self.columns)
            yield dict(zip(self.columns, cells, strict=False))

    def _records(self) -> Iterator[layout.Record]:
        return self._layout.records(self._lines())

    def _body(self) -> Iterator[layout.Record]:
        """Files that were joined repeat their header."""
        records = self._records()
        header = next(records)
        return (it for it in records if header.width < 2 or it.cells != header.cells)

    def _survey(self) -> None:
        header = next(self._records(), None)
        if header is None:
            raise ConfigError(f"{self.name} has no header line.")
        width, self.size = header.width, 0
        for record in self._body():
            if record.width > len(header.cells):
                raise self._problem(
                    record.line,
                    f"it has {record.width} cells, but the header on line {header.line} has "
                    f"{header.width}. Put quotes around a cell that holds "
                    f"{self._layout.delimiter!r}, or see --delimiter and --header-line.",
                )
            width, self.size = max(width, record.width), self.size + 1
        names = enumerate(header.cells[:width], 1)
        self.columns = [name.strip() or f"column_{place}" for place, name in names]
        name, times = Counter(self.columns).most_common(1)[0]
        if times > 1:
            raise self._problem(header.line, f"the header names {name!r} {times} times.")


@contextmanager
def open_table(
    path: Path,
    wanted: Collection[str] = (),
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
) -> Iterator[Table]:
    """`wanted` names the columns that the caller needs, which helps to find the header."""
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"--delimiter takes one character, or `tab` (got {delimiter!r}).")
    csv.field_size_limit(2**31 - 1)
    piped = str(path) == "-"
    name = "Standard input" if piped else str(path)
    with ExitStack() as stack:
        file = sys.stdin.buffer if piped else stack.enter_context(open_binary(path))
        if piped or not file.seekable():
            source, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, file)
            file.seek(0)
        text = as_text(file, name, encoding)
        lines = list(islice(Table(text, name)._lines(), layout.SAMPLE_LINES))
        start = next((line.lstrip() for line in lines if line.strip()), None)
        if start is None:
            raise ConfigError(f"{name} is empty.")
        suffix = path.suffix.lower()
        if suffix in (*JSON_SUFFIXES, ".json") or start.startswith('{"'):
            if start.startswith("["):
                raise ConfigError(f"{name} is a JSON array. Write one object on each line instead.")
            if delimiter or header_line:
                raise ConfigError(f"{name} is JSON Lines, which has no delimiter or header line.")
            yield JsonLines(text, name)
            return
        usual = "\t" if suffix in (".tsv", ".tab") else ","
        found = layout.detect(
            lines, wanted, usual=usual, delimiter=delimiter, header_line=header_line
        )
        if header_line is None and any(map(str.strip, lines[: found.header_line - 1])):
            note(f"{name}: the header is taken from line {found.header_line}.")
        yield Delimited(text, name, found)
