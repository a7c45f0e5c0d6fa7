"""The checkpoint file. `docs/chains.md` gives its format, which every later release must open."""

import json
import os
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any, TypeVar

import anyio

from asyncsdk._threads import wait_for
from asyncsdk.errors import ConfigError
from asyncsdk.result import Logprob, Result, Usage

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"asdk")
FORMAT_VERSION = 1

# Long enough for a run that has just been left or killed to let go of the file.
_LOCK_WAIT_SECONDS = 3.0
_TABLE = """
CREATE TABLE results (
    position INTEGER NOT NULL,
    digest BLOB NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (position, digest)
)
"""
_PLAIN_FIELDS = (
    "text",
    "reasoning",
    "finish_reason",
    "backend",
    "attempts",
    "closed_early",
    "request_id",
    "first_token_seconds",
    "total_seconds",
)
_CAUSES = {
    sqlite3.SQLITE_BUSY: "another run is using it",
    sqlite3.SQLITE_NOTADB: "it is not an asyncsdk checkpoint",
    sqlite3.SQLITE_CORRUPT: "it is damaged",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened: check that its folder exists and is writable",
    sqlite3.SQLITE_READONLY: "it is read-only",
    sqlite3.SQLITE_FULL: "the disk is full. The rows saved so far are safe: make room, and rerun",
    sqlite3.SQLITE_IOERR: (
        "the disk failed, or is full or over a quota. The rows saved so far are safe: "
        "make room, and rerun"
    ),
}


class Checkpoint:
    """Results by position and digest. All of SQLite's work is done in one thread of its own."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # An absolute path also keeps SQLite from reading ":memory:" or "file:" into it.
        self._path = os.path.abspath(os.path.expanduser(path))
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="asyncsdk-checkpoint")
        self._database: sqlite3.Connection | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Hold the file, against other runs in this process and in others."""
        try:
            await self._do(self._open)
            yield
        finally:
            closed = self._thread.submit(self._close)
            self._thread.shutdown(wait=False)
            with anyio.CancelScope(shield=True):
                await wait_for(closed)

    async def load(self, position: int, digest: bytes) -> Result[str] | None:
        """The stored result, with its text for a value."""
        query = "SELECT result FROM results WHERE position = ? AND digest = ?"
        found = await self._do(lambda: self._execute(query, position, digest))
        try:
            return found and _decode(json.loads(found))
        except (ValueError, KeyError, TypeError, RecursionError):
            return None  # A damaged row is computed again.

    async def save(self, position: int, digest: bytes, result: Result[Any]) -> None:
        """Once this returns, the row outlives the process."""
        statement = "INSERT OR REPLACE INTO results VALUES (?, ?, ?)"
        await self._do(lambda: self._execute(statement, position, digest, _encode(result)))

    async def _do(self, work: Callable[[], T]) -> T:
        try:
            return await wait_for(self._thread.submit(work))
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            raise self._refusal(_CAUSES.get(code, str(error))) from error
        except UnicodeDecodeError as error:  # SQLite's own message quotes the damaged bytes.
            raise self._refusal(_CAUSES[sqlite3.SQLITE_CORRUPT]) from error

    def _open(self) -> None:
        self._database = sqlite3.connect(self._path, _LOCK_WAIT_SECONDS, isolation_level=None)
        # The lock lasts until the file is closed, and the system drops it if we are killed.
        self._execute("PRAGMA locking_mode = EXCLUSIVE")
        self._execute("BEGIN EXCLUSIVE")
        # By now SQLite has undone any first write that was cut short.
        if os.path.getsize(self._path) == 0:
            self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._execute(_TABLE)
        if self._execute("PRAGMA application_id") != APPLICATION_ID:
            raise self._refusal(_CAUSES[sqlite3.SQLITE_NOTADB])
        if (version := self._execute("PRAGMA user_version")) != FORMAT_VERSION:
            raise self._refusal(f"its format version, {version}, needs a newer asyncsdk")
        self._execute("COMMIT")
        # A commit then waits for no disk. A power cut may lose the last rows, but not the file.
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")

    def _close(self) -> None:
        if self._database is not None:
            self._database.close()

    def _execute(self, statement: str, *values: object) -> Any:
        assert self._database is not None
        rows = self._database.execute(statement, values).fetchall()
        return rows[0][0] if rows else None

    def _refusal(self, cause: str) -> ConfigError:
        return ConfigError(f"The checkpoint {self._path} cannot be used: {cause}.")


def _encode(result: Result[Any]) -> str:
    fields = {name: getattr(result, name) for name in _PLAIN_FIELDS}
    logprobs = result.logprobs and [asdict(entry) for entry in result.logprobs]
    return json.dumps({**fields, "usage": asdict(result.usage), "logprobs": logprobs})


def _decode(stored: dict[str, Any]) -> Result[str]:
    usage, logprobs = stored["usage"], stored["logprobs"]
    counts = [usage[name] for name in ("prompt_tokens", "completion_tokens", "cached_tokens")]
    if not isinstance(stored["text"], str) or not all(isinstance(it, int) for it in counts):
        raise TypeError("The row is damaged.")
    return Result(
        value=stored["text"],
        usage=Usage(*counts),
        logprobs=None if logprobs is None else tuple(map(_logprob, logprobs)),
        **{name: stored[name] for name in _PLAIN_FIELDS},
    )


def _logprob(stored: dict[str, Any]) -> Logprob:
    top = tuple(map(_logprob, stored["top"]))
    return Logprob(stored["token_id"], stored["token"], stored["logprob"], top)
