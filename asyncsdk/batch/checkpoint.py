"""The checkpoint file. `docs/reference/batches.md` gives its format, which later releases keep."""

import errno
import json
import os
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import asdict
from typing import Any

import anyio
from pydantic import TypeAdapter

from asyncsdk.batch.locking import OWNER_ONLY, locked_connection
from asyncsdk.errors import ConfigError, private
from asyncsdk.schemas.forms import label_text
from asyncsdk.support.threads import wait_for
from asyncsdk.types import Result

APPLICATION_ID = int.from_bytes(b"asdk")
FORMAT_VERSION = 1

# Long enough for a run that was just aborted or killed to release the file.
_LOCK_WAIT_SECONDS = 3.0
_CREATE_RESULTS = """
CREATE TABLE results (
    position INTEGER NOT NULL,
    digest BLOB NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (position, digest)
)
"""
_CREATE_OUTPUTS = "CREATE TABLE IF NOT EXISTS outputs (digest BLOB PRIMARY KEY)"
_CREATE_STAMPS = "CREATE TABLE IF NOT EXISTS stamps (output BLOB NOT NULL, stamp TEXT NOT NULL)"
_STORED_RESULT = TypeAdapter(Result[str])
_NOT_STORED = ("value", "source", "messages")  # They follow from the text and the prompt.
_CAUSES = {
    sqlite3.SQLITE_BUSY: "another run is using it",
    sqlite3.SQLITE_NOTADB: "it is not an asyncsdk checkpoint",
    sqlite3.SQLITE_CORRUPT: "it is damaged",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened: check that its folder exists and is writable",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only",
    sqlite3.SQLITE_FULL: "the disk is full. The rows saved so far are safe: make room, and rerun",
    sqlite3.SQLITE_IOERR: (
        "the disk failed, or is full or over a quota. The rows saved so far are safe: "
        "make room, and rerun"
    ),
}
# The file is opened to be locked before SQLite sees it, so these failures come as an `OSError`.
_SQLITE_CODES = {
    errno.EAGAIN: sqlite3.SQLITE_BUSY,
    errno.ENOENT: sqlite3.SQLITE_CANTOPEN,
    errno.ENOTDIR: sqlite3.SQLITE_CANTOPEN,
    errno.EISDIR: sqlite3.SQLITE_CANTOPEN,
    errno.EACCES: sqlite3.SQLITE_READONLY,
    errno.EROFS: sqlite3.SQLITE_READONLY,
    errno.ENOSPC: sqlite3.SQLITE_FULL,
}


class Checkpoint:
    """An open file of results, by position and digest. Its methods block."""

    def __init__(self, path: str, database: sqlite3.Connection) -> None:
        """Check the file's format, or write it if the file is empty."""
        self._path, self._database = path, database
        self._execute("PRAGMA locking_mode = EXCLUSIVE")
        self._execute("BEGIN EXCLUSIVE")
        # SQLite has now rolled back any interrupted first write, so such a file is empty again.
        if os.path.getsize(path) == 0:
            self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._execute(_CREATE_RESULTS)
        if self._value("PRAGMA application_id") != APPLICATION_ID:
            raise _unusable(path, _CAUSES[sqlite3.SQLITE_NOTADB])
        if (version := self._value("PRAGMA user_version")) != FORMAT_VERSION:
            raise _unusable(path, f"its format version, {version}, needs a newer asyncsdk")
        self._execute("COMMIT")
        for file in (path, f"{path}-wal"):  # They hold the answers.
            with suppress(OSError):  # It is missing, or someone else owns it.
                os.chmod(file, os.stat(file).st_mode & OWNER_ONLY)
        # Commits then do not wait for the disk. A power cut may lose the last rows, not the file.
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")

    def load(self, position: int, digest: bytes) -> Result[str] | None:
        """Return the stored result, whose `value` is its text; `None` if missing or damaged."""
        query = "SELECT result FROM results WHERE position = ? AND digest = ?"
        stored = self._value(query, position, digest)
        return None if stored is None else _decode(stored)

    def save(self, position: int, digest: bytes, result: Result[Any]) -> None:
        """Store a result. Once this returns, it is kept even if the process is killed."""
        statement = "INSERT OR REPLACE INTO results VALUES (?, ?, ?)"
        self._execute(statement, position, digest, _encode(result))

    def add_output(self, digest: bytes) -> None:
        """Record a file that the `batch` command is about to write."""
        self._execute(_CREATE_OUTPUTS)
        self._execute("INSERT OR IGNORE INTO outputs VALUES (?)", digest)

    def has_output(self, digest: bytes) -> bool | None:
        """Say whether a file is on record, or `None` if there are results but no record at all."""
        if self._has_table("outputs"):
            return bool(self._execute("SELECT 1 FROM outputs WHERE digest = ?", digest))
        if self._execute("SELECT 1 FROM results LIMIT 1"):
            return None
        return False

    def save_stamps(self, output: bytes, stamps: Iterable[str]) -> None:
        """Record the rows that the `batch` command has written to a file, in place of the last."""
        self._execute("BEGIN")
        self._execute(_CREATE_STAMPS)
        self._execute("DELETE FROM stamps WHERE output = ?", output)
        with _explaining_failures(self._path):
            rows = ((output, stamp) for stamp in stamps)
            self._database.executemany("INSERT INTO stamps VALUES (?, ?)", rows)
        self._execute("COMMIT")

    def load_stamps(self, output: bytes) -> list[str]:
        if not self._has_table("stamps"):
            return []
        query = "SELECT stamp FROM stamps WHERE output = ? ORDER BY rowid"
        return [stamp for (stamp,) in self._execute(query, output)]

    def _has_table(self, name: str) -> bool:
        return bool(self._execute("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def _value(self, query: str, *values: object) -> Any:
        rows = self._execute(query, *values)
        return rows[0][0] if rows else None

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with _explaining_failures(self._path):
            return self._database.execute(statement, values).fetchall()


class AsyncCheckpoint:
    """A checkpoint whose SQLite calls all run in one thread of its own."""

    def __init__(self, checkpoint: Checkpoint, thread: ThreadPoolExecutor) -> None:
        self._checkpoint, self._thread = checkpoint, thread

    async def load(self, position: int, digest: bytes) -> Result[str] | None:
        return await wait_for(self._thread.submit(self._checkpoint.load, position, digest))

    async def save(self, position: int, digest: bytes, result: Result[Any]) -> None:
        await wait_for(self._thread.submit(self._checkpoint.save, position, digest, result))


@contextmanager
def open_checkpoint(path: str | os.PathLike[str]) -> Iterator[Checkpoint]:
    """Open or create the file, and lock out other runs, in this process or any other."""
    # An absolute path also keeps SQLite from reading ":memory:" or "file:" into it.
    path = os.path.abspath(os.path.expanduser(path))
    with ExitStack() as resources:
        with _explaining_failures(path):
            database = resources.enter_context(locked_connection(path, _LOCK_WAIT_SECONDS))
            checkpoint = Checkpoint(path, database)
        yield checkpoint


def check_checkpoint(path: str | os.PathLike[str]) -> None:
    """Raise unless a run could use this file now. A missing file is created."""
    with open_checkpoint(path):
        pass


@asynccontextmanager
async def open_in_thread(path: str | os.PathLike[str]) -> AsyncIterator[AsyncCheckpoint]:
    """As `open_checkpoint`, without blocking the event loop."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="asyncsdk-checkpoint")
    resources = ExitStack()
    try:
        opened = thread.submit(lambda: resources.enter_context(open_checkpoint(path)))
        yield AsyncCheckpoint(await wait_for(opened), thread)
    finally:
        closed = thread.submit(resources.close)
        thread.shutdown(wait=False)
        with anyio.CancelScope(shield=True):
            await wait_for(closed)


@contextmanager
def _explaining_failures(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        raise _unusable(path, _CAUSES.get(code, str(error))) from error
    except OSError as error:
        code = _SQLITE_CODES.get(error.errno or 0, 0)
        raise _unusable(path, _CAUSES.get(code, str(error))) from error
    except UnicodeDecodeError as error:  # SQLite's own message quotes the damaged bytes.
        raise _unusable(path, _CAUSES[sqlite3.SQLITE_CORRUPT]) from error


def _unusable(path: str, cause: str) -> ConfigError:
    return private(ConfigError(f"The checkpoint {path} cannot be used: {cause}."))


# Both use the `json` module, since Pydantic's own parser and writer refuse lone surrogates.
def _encode(result: Result[Any]) -> str:
    fields = {name: value for name, value in vars(result).items() if name not in _NOT_STORED}
    shares = result.probabilities.items()
    fields["probabilities"] = {label_text(label): share for label, share in shares}
    return json.dumps(fields, default=asdict)


def _decode(stored: str) -> Result[str] | None:
    """Rebuild a result. A field that an older release did not store takes its default."""
    try:
        fields = json.loads(stored)
        return _STORED_RESULT.validate_python({**fields, "value": fields["text"]})
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
