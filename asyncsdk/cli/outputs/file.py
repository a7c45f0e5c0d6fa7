"""Replaces `batch`'s output in one step, and only if that destroys nobody's work."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO

from asyncsdk import ConfigError
from asyncsdk.batch.checkpoint import open_checkpoint
from asyncsdk.cli.reporting import print_notice
from asyncsdk.cli.tables.table import JSON_LINES_SUFFIXES

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


@dataclass
class OutputFile:
    """A job is an input and an output. Its checkpoint has a digest of each output that it wrote."""

    path: Path
    input_path: Path
    checkpoint: Path | None
    overwrite: bool
    carried: bytes | None = None
    """The digest of the file whose corrections the new output will hold."""

    @property
    def input_name(self) -> Path:
        """What names the job. A relative path still holds when the job's folder is moved."""
        if not self.input_path.is_file():
            return Path("-")
        return Path(os.path.relpath(os.path.realpath(self.input_path), self._target.parent))

    @property
    def delimiter(self) -> str | None:
        return _DELIMITERS.get(self.path.suffix.lower())

    @property
    def is_workbook(self) -> bool:
        return self.path.suffix.lower() == ".xlsx"

    @property
    def is_json(self) -> bool:
        return self.path.suffix.lower() in JSON_LINES_SUFFIXES

    @property
    def has_content(self) -> bool:
        return self._target.is_file() and self._target.stat().st_size > 0

    def digest(self) -> bytes:
        return self._digest(self._target)

    def is_as_written(self) -> bool | None:
        """Return `None` if the checkpoint is from before outputs were recorded."""
        if not (self.checkpoint and self.checkpoint.exists()):
            return False
        with open_checkpoint(self.checkpoint) as checkpoint:
            return checkpoint.has_output(self.digest())

    def load_stamps(self) -> list[str]:
        """Return the stamps of the last output's rows, for a file that has no column of them."""
        if not (self.checkpoint and self.checkpoint.exists()):
            return []
        with open_checkpoint(self.checkpoint) as checkpoint:
            return checkpoint.load_stamps(self._record_name)

    def save_stamps(self, stamps: list[str]) -> None:
        if self.checkpoint:
            with open_checkpoint(self.checkpoint) as checkpoint:
                checkpoint.save_stamps(self._record_name, stamps)

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        """Yield a file whose content replaces the output, when the block succeeds.

        It has no name, so even a killed run leaves no half-written file behind.
        """
        target = self._target
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise ConfigError(f"{self.path} cannot be written: it is read-only, or not a file.")
        staged = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            if self._may_replace() is False:  # Before the model loads, which is slow.
                raise self._not_ours()
            with tempfile.TemporaryFile(dir=target.parent) as unnamed:
                yield unnamed
                unnamed.seek(0)
                with staged.open("xb") as file:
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

    def new_neighbour(self) -> Path:
        """Return a free name beside the output, for rows that cannot go into it."""
        return self._target.with_stem(f"{self._target.stem}.{uuid.uuid4().hex[:8]}")

    def refusal(self, why: str, more: str = "") -> ConfigError:
        return ConfigError(
            f"{self.path} is left as it is: {why}. Name another output, or pass --overwrite.{more}"
        )

    @property
    def _target(self) -> Path:
        return Path(os.path.realpath(self.path))

    @property
    def _record_name(self) -> bytes:
        return os.fsencode(self._target.name)

    def _not_ours(self, more: str = "") -> ConfigError:
        if self.checkpoint is None:
            return self.refusal("with no checkpoint, nothing shows that this job wrote it", more)
        return self.refusal("this job did not write it, or it has been changed since", more)

    def _put_in_place(self, staged: Path) -> None:
        if self.checkpoint:  # First, so that no crash leaves an output that is not on record.
            with open_checkpoint(self.checkpoint) as checkpoint:
                checkpoint.add_output(self._digest(staged))
        if not self._may_replace():  # Someone may have saved it during the run.
            aside = staged.replace(self.new_neighbour())
            raise self._not_ours(f" This run's rows are in {aside}.")
        if self.carried and self.has_content and not self.is_as_written():
            self._back_up()
        staged.replace(self._target)

    def _back_up(self) -> None:
        """Only cells are carried over, and a person may have added colours, formulas or sheets."""
        folder = Path(f"{self.path}.backups")
        folder.mkdir(exist_ok=True)
        names = (folder / f"{number}{self.path.suffix}" for number in count(1))
        copy = shutil.copy2(self._target, next(name for name in names if not name.exists()))
        print_notice(f"{self.path} as it was saved, with any formats and other sheets: {copy}")

    def _may_replace(self) -> bool | None:
        """Return `None` if only the new output can tell, by being the same."""
        if self.overwrite or not self.has_content or self.digest() == self.carried:
            return True
        return self.is_as_written()

    def _digest(self, file: Path) -> bytes:
        job = bytes(self.input_name)
        with file.open("rb") as content:
            return hashlib.file_digest(content, lambda: hashlib.sha256(job)).digest()
