"""Replaces `batch`'s output in one step, and only if that destroys nobody's work."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import anyio

from asyncsdk import ConfigError
from asyncsdk.batch.checkpoint import Checkpoint


@dataclass(frozen=True)
class OutputFile:
    """A job is an input and an output. Its checkpoint has a digest of each output that it wrote."""

    path: Path
    source: Path
    checkpoint: Path | None
    overwrite: bool

    @contextmanager
    def replacing(self) -> Iterator[IO[str]]:
        """Yield a file whose content replaces the output, when the block succeeds.

        It has no name, so even a killed run leaves no half-written file behind.
        """
        target = self._target
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise ConfigError(f"{self.path} cannot be written: it is read-only, or not a file.")
        staged = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            if self._may_replace() is False:  # Before the model loads, which is slow.
                raise self._refusal()
            with tempfile.TemporaryFile(
                "w+", encoding="utf-8", errors="backslashreplace", newline="", dir=target.parent
            ) as unnamed:
                yield unnamed
                unnamed.seek(0)
                with staged.open("x", encoding="utf-8", newline="") as file:
                    with suppress(FileNotFoundError):
                        shutil.copymode(target, staged)
                    shutil.copyfileobj(unnamed, file)
                    file.flush()
                    os.fsync(file.fileno())
            self._put_in_place(staged)
        except OSError as error:
            if error.errno is None:  # Not a file error: a request's `TimeoutError` is an `OSError`.
                raise
            raise ConfigError(f"{self.path} cannot be written: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                staged.unlink()

    @property
    def _target(self) -> Path:
        return Path(os.path.realpath(self.path))

    def _put_in_place(self, staged: Path) -> None:
        if self.checkpoint:  # First, so that no crash leaves an output that is not on record.
            anyio.run(_add_output, self.checkpoint, self._digest(staged))
        if not self._may_replace():  # Someone may have saved it during the run.
            aside = self._target.with_stem(f"{self._target.stem}.{uuid.uuid4().hex[:8]}")
            raise self._refusal(f" This run's rows are in {staged.replace(aside)}.")
        staged.replace(self._target)

    def _may_replace(self) -> bool | None:
        """Return `None` if only the new output can tell, by being the same."""
        if self.overwrite or not self._target.exists() or not self._target.stat().st_size:
            return True
        if not (self.checkpoint and self.checkpoint.exists()):
            return False
        return anyio.run(_has_output, self.checkpoint, self._digest(self._target))

    def _digest(self, file: Path) -> bytes:
        source = self._from_output(self.source) if self.source.is_file() else Path("-")
        with file.open("rb") as content:
            return hashlib.file_digest(content, lambda: hashlib.sha256(bytes(source))).digest()

    def _from_output(self, source: Path) -> Path:
        """A relative path still holds when the job's folder is moved."""
        return Path(os.path.relpath(os.path.realpath(source), self._target.parent))

    def _refusal(self, more: str = "") -> ConfigError:
        why = "this job did not write it, or it has been changed since"
        if self.checkpoint is None:
            why = "with no checkpoint, nothing shows that this job wrote it"
        return ConfigError(
            f"{self.path} is left as it is: {why}. Name another output, or pass --overwrite.{more}"
        )


async def _add_output(path: Path, digest: bytes) -> None:
    async with (checkpoint := Checkpoint(path)).opened():
        await checkpoint.add_output(digest)


async def _has_output(path: Path, digest: bytes) -> bool | None:
    async with (checkpoint := Checkpoint(path)).opened():
        return await checkpoint.has_output(digest)
