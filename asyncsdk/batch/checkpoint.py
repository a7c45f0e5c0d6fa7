"""The checkpoint file. `docs/chains.md` gives its format, which every later release must open."""

import errno
import json
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any, TypeVar

import anyio
from pydantic import TypeAdapter

from asyncsdk.batch.locking import OWNER_ONLY, locked_connection
from asyncsdk.errors import ConfigError, private
from asyncsdk.schemas.forms import label_text
from asyncsdk.support.threads import wait_for
from asyncsdk.types import Result

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"asdk")
FORMAT_VERSION = 1

# Long enough for a run that was just aborted or killed to release the file.
_LOCK_WAIT_SECONDS = 3.0
_CREATE_TABLE = """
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
    """Stores results by position and digest. All SQLite calls run in one dedicated thread."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # An absolute path also keeps SQLite from reading ":memory:" or "file:" into it.
        self._path = os.path.abspath(os.path.expanduser(path))
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="asyncsdk-checkpoint")
        self._database: sqlite3.Connection | None = None
        self._resources = ExitStack()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Open or create the file, and lock out other runs, in this process or any other."""
        try:
            await self._in_thread(self._open)
            yield
        finally:
            closed = self._thread.submit(self._resources.close)
            self._thread.shutdown(wait=False)
            with anyio.CancelScope(shield=True):
                await wait_for(closed)

    async def load(self, position: int, digest: bytes) -> Result[str] | None:
        """Return the stored result, whose `value` is its text; `None` if missing or damaged."""
        query = "SELECT result FROM results WHERE position = ? AND digest = ?"
        stored = await self._in_thread(lambda: self._execute(query, position, digest))
        return None if stored is None else _decode(stored)

    async def save(self, position: int, digest: bytes, result: Result[Any]) -> None:
        """Store a result. Once this returns, it is kept even if the process is killed."""
        statement = "INSERT OR REPLACE INTO results VALUES (?, ?, ?)"
        await self._in_thread(lambda: self._execute(statement, position, digest, _encode(result)))

    async def add_output(self, digest: bytes) -> None:
        """Record a file that the `batch` command is about to write."""
        await self._in_thread(lambda: self._execute(_CREATE_OUTPUTS))
        statement = "INSERT OR IGNORE INTO outputs VALUES (?)"
        await self._in_thread(lambda: self._execute(statement, digest))

    async def has_output(self, digest: bytes) -> bool | None:
        """Say whether a file is on record, or `None` if there are results but no record at all."""

        def look_up() -> bool | None:
            if self._execute("SELECT 1 FROM sqlite_master WHERE name = 'outputs'"):
                return bool(self._execute("SELECT 1 FROM outputs WHERE digest = ?", digest))
            return None if self._execute("SELECT 1 FROM results LIMIT 1") else False

        return await self._in_thread(look_up)

    async def save_stamps(self, output: bytes, stamps: Iterable[str]) -> None:
        """Record the rows that the `batch` command has written to a file, in place of the last."""

        def save() -> None:
            assert self._database is not None
            self._execute("BEGIN")
            self._execute(_CREATE_STAMPS)
            self._execute("DELETE FROM stamps WHERE output = ?", output)
            rows = ((output, stamp) for stamp in stamps)
            self._database.executemany("INSERT INTO stamps VALUES (?, ?)", rows)
            self._execute("COMMIT")

        await self._in_thread(save)

    async def load_stamps(self, output: bytes) -> list[str]:
        def load() -> list[str]:
            assert self._database is not None
            if not self._execute("SELECT 1 FROM sqlite_master WHERE name = 'stamps'"):
                return []
            query = "SELECT stamp FROM stamps WHERE output = ? ORDER BY rowid"
            return [stamp for (stamp,) in self._database.execute(query, (output,))]

        return await self._in_thread(load)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await wait_for(self._thread.submit(work))
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            raise self._unusable(_CAUSES.get(code, str(error))) from error
        except OSError as error:
            code = _SQLITE_CODES.get(error.errno or 0, 0)
            raise self._unusable(_CAUSES.get(code, str(error))) from error
        except UnicodeDecodeError as error:  # SQLite's own message quotes the damaged bytes.
            raise self._unusable(_CAUSES[sqlite3.SQLITE_CORRUPT]) from error

    def _open(self) -> None:
        # The lock lasts until the file is closed, or the process is killed.
        connection = locked_connection(self._path, _LOCK_WAIT_SECONDS)
        self._database = self._resources.enter_context(connection)
        self._execute("PRAGMA locking_mode = EXCLUSIVE")
        self._execute("BEGIN EXCLUSIVE")
        # SQLite has now rolled back any interrupted first write, so such a file is empty again.
        if os.path.getsize(self._path) == 0:
            self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._execute(_CREATE_TABLE)
        if self._execute("PRAGMA application_id") != APPLICATION_ID:
            raise self._unusable(_CAUSES[sqlite3.SQLITE_NOTADB])
        if (version := self._execute("PRAGMA user_version")) != FORMAT_VERSION:
            raise self._unusable(f"its format version, {version}, needs a newer asyncsdk")
        self._execute("COMMIT")
        for path in (self._path, f"{self._path}-wal"):  # They hold the answers.
            with suppress(OSError):  # It is missing, or someone else owns it.
                os.chmod(path, os.stat(path).st_mode & OWNER_ONLY)
        # Commits then do not wait for the disk. A power cut may lose the last rows, not the file.
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")

    def _execute(self, statement: str, *values: object) -> Any:
        assert self._database is not None
        rows = self._database.execute(statement, values).fetchall()
        return rows[0][0] if rows else None

    def _unusable(self, cause: str) -> ConfigError:
        return private(ConfigError(f"The checkpoint {self._path} cannot be used: {cause}."))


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
