"""A table, how its columns are found by name, and its simplest format: JSON."""

import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import IO, Any

from asyncsdk import ConfigError
from asyncsdk.cli.tables.text import lines_of

TableRow = dict[str, Any]

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_JSON_START = re.compile(r'(\[\s*\{\s*|\{)"')
_PROBLEMS_SHOWN = 20


class BadRows(ConfigError):
    """All that is wrong with some rows, so that a person can mend them in one go."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(dict.fromkeys(problems))
        lines = self.problems[:_PROBLEMS_SHOWN]
        if more := len(self.problems) - len(lines):
            lines.append(f"... and {more:,} more.")
        if len(lines) > 1:
            lines.insert(0, f"There are {len(self.problems):,} problems.")
        super().__init__("\n".join(lines))


class Table(ABC):
    """A file that is checked whole when it is opened. Each iteration reads it again, lazily."""

    name: str
    columns: list[str]
    size: int
    folder = Path()
    """What a relative path in a cell starts from."""
    unit = "line"
    """What the numbers of `with_lines` count."""
    is_json = False
    delimiter: str | None = None
    """What separates the cells of a CSV or TSV file."""

    def __iter__(self) -> Iterator[TableRow]:
        return (row for _, row in self.with_lines())

    @abstractmethod
    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        """Yield each row after the number by which a person finds it in the file."""

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def error_at(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.place(line)}: {problem}")


def normalise(name: str) -> str:
    """Drop case, spaces and punctuation, so that `File Name` and `file_name` are equal."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def find_column(name: str, columns: Sequence[str], file: str) -> str:
    """Return the column with exactly this name, or else the only one with its normalised name."""
    if name in columns:
        return name
    found = [column for column in columns if normalise(column) == normalise(name)]
    if len(found) > 1:
        raise ConfigError(f"{name!r} could be {' or '.join(map(repr, found))} in {file}.")
    if not found:
        nearest = get_close_matches(name, columns, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        listed = ", ".join(f"{column!r:.60}" for column in columns[:40])
        raise ConfigError(
            f"{file} has no column {name!r}.{hint} Its columns are {listed}. "
            "(If those are not its header, see --header-line and --delimiter.)"
        )
    return found[0]


def cell_of(row: Mapping[str, Any], column: str) -> Any:
    """Return a row's cell, or `None`. Each line of JSON may spell a key in its own way."""
    if column in row:
        return row[column]
    return next((cell for key, cell in row.items() if normalise(key) == normalise(column)), None)


def cell_text(cell: object) -> str:
    """A cell as a format with no types holds it."""
    if isinstance(cell, str):
        return cell
    return "" if cell is None else json.dumps(cell, ensure_ascii=False)


class JsonTable(Table):
    """Objects, each of which is a row."""

    is_json = True

    def __init__(
        self, name: str, unit: str, values: Callable[[], Iterable[tuple[int, object]]]
    ) -> None:
        """`values` yields each value after its number, or the error for one that is not JSON."""
        self.name, self.unit, self._values = name, unit, values
        seen: dict[str, None] = {}
        self.size, problems = 0, []
        for number, row in values():
            self.size += 1
            if isinstance(row, dict):
                seen.update(dict.fromkeys(row))
            elif isinstance(row, Exception):
                problems.append(
                    f"{self.place(number)}: this is not a whole JSON object "
                    f"({getattr(row, 'msg', row)}). Write one on each line, or all in one array."
                )
            else:
                problems.append(f"{self.place(number)}: this is JSON, but not an object.")
        if problems:
            raise BadRows(problems)
        self.columns = list(seen)

    def with_lines(self) -> Iterator[tuple[int, TableRow]]:
        return ((number, row) for number, row in self._values() if isinstance(row, dict))


def looks_like_json(name: str, start: str) -> bool:
    """`start` is the start of the file, without blanks in front."""
    suffix = Path(name).suffix.lower()
    return suffix in (*JSON_LINES_SUFFIXES, ".json") or bool(_JSON_START.match(start))


def read_json(text: IO[str], name: str, start: str) -> JsonTable:
    """Read an object on each line, or one array of objects."""
    may_be_array = Path(name).suffix.lower() == ".json" or start.startswith("[")
    if not may_be_array or re.match(r"\{.*\S", start):
        return JsonTable(name, "line", partial(_json_lines, text))
    try:
        items = json.loads("".join(lines_of(text)))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name} is not one whole JSON array: {error}.") from None
    if not isinstance(items, list):
        raise ConfigError(f"{name} is JSON, but not an array with an object for each row.")
    return JsonTable(name, "item", lambda: enumerate(items, 1))


def _json_lines(text: IO[str]) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines_of(text), 1):
        if line.strip():
            try:
                yield number, json.loads(line.strip())
            except (ValueError, RecursionError) as error:
                yield number, error
