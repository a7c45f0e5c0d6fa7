"""Runs work in a process of its own, which can be ended at once and gives its memory back.

The work goes down as a pickle, and its replies come back as lines of JSON. The process and its
children end when its input closes, so they cannot outlive the caller.
"""

import json
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from asyncsdk.errors import AsyncSDKError, ConfigError, EngineError
from asyncsdk.support.threads import offload_native

Reply = Callable[[object], None]

_LONGEST_LINE = 2**30
_LOG_CHARACTERS = 4000
_MAIN = f"from {__name__} import main; main()"


async def replies_of(work: Callable[[Reply], None], name: str) -> AsyncGenerator[Any, None]:
    """Yield each reply until the work returns. `name` is the subject of an error's message."""
    # With -P and our own path, it imports what this process does, and no stray file.
    command = [sys.executable, "-P", "-c", _MAIN]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with tempfile.TemporaryFile() as log:
        process = await anyio.open_process(
            command, stderr=log, env=environment, start_new_session=True
        )
        assert process.stdin is not None
        assert process.stdout is not None
        lines = BufferedByteReceiveStream(process.stdout)
        try:
            with suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
                await process.stdin.send(await offload_native(lambda: pickle.dumps(work)))
                while True:
                    match json.loads(await lines.receive_until(b"\n", _LONGEST_LINE)):
                        case ["reply", value]:
                            yield value
                        case ["error", is_config, message]:
                            raise (ConfigError if is_config else EngineError)(message)
                        case ["end"]:
                            return
            await process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await process.aclose()
        log.seek(0)
        raise _died(name, process.returncode, log.read().decode(errors="replace"))


def _died(name: str, code: int | None, log: str) -> EngineError:
    cause = log.strip().rpartition("\n")[2] or f"its process ended with the code {code}"
    if code == -signal.SIGKILL:
        cause = "its process was killed, most likely for lack of memory"
    error = EngineError(f"{name} failed: {cause}")
    error.add_note(log[-_LOG_CHARACTERS:])
    return error


def main() -> None:
    lines = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the libraries print belongs in the log.
    work = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_when_input_closes, daemon=True).start()

    def send(*message: object) -> None:
        print(json.dumps(message), file=lines, flush=True)

    try:
        work(lambda value: send("reply", value))
        send("end")
    except AsyncSDKError as error:
        send("error", not isinstance(error, EngineError), str(error))


def _end_when_input_closes() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
