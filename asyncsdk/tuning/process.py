"""Runs a training in a process of its own, which can be ended at once and gives its memory back.

The job goes down as a pickle, and progress comes back as lines of JSON. The process exits when its
input closes, so it cannot outlive its caller.
"""

import asyncio
import json
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from asyncsdk.engines.embedded.weightless import prompts_of
from asyncsdk.engines.tuned_task import ModelId
from asyncsdk.errors import AsyncSDKError, ConfigError, EngineError
from asyncsdk.support.threads import offload_native
from asyncsdk.tuning.job import BadPairs, Job

_LONGEST_LINE = 2**30
_LOG_CHARACTERS = 4000
_MAIN = f"from {__name__} import main; main()"


async def train_in_process(job: Job, on_step: Callable[[int, int], None]) -> dict[str, Any]:
    """Return the facts about the training, with the `model` that it read."""
    # With -P and our own path, it imports what this process does, and no file that lies about.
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
                await process.stdin.send(await offload_native(lambda: pickle.dumps(job)))
                while True:
                    match json.loads(await lines.receive_until(b"\n", _LONGEST_LINE)):
                        case ["step", done, total]:
                            on_step(done, total)
                        case ["bad rows", problems]:
                            raise BadPairs(dict(problems))
                        case ["error", is_config, message]:
                            raise (ConfigError if is_config else EngineError)(message)
                        case ["done", dict(facts)]:
                            return facts
            await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await process.aclose()
        log.seek(0)
        raise _died(process.returncode, log.read().decode(errors="replace"))


def _died(code: int | None, log: str) -> EngineError:
    cause = log.strip().rpartition("\n")[2] or f"its process ended with the code {code}"
    if code == -signal.SIGKILL:
        cause = "its process was killed, most likely for lack of memory"
    error = EngineError(f"The training failed: {cause}")
    error.add_note(log[-_LOG_CHARACTERS:])
    return error


def main() -> None:
    job: Job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the libraries print belongs in the log.

    def reply(*message: object) -> None:
        print(json.dumps(message), file=replies, flush=True)

    try:
        samples = asyncio.run(_samples_of(job))
        from asyncsdk.tuning.training import train

        facts = train(job, samples, lambda done, total: reply("step", done, total))
        reply("done", facts | {"model": ModelId.of(job.args.model, job.args.revision).model_dump()})
    except BadPairs as error:
        reply("bad rows", list(error.problems.items()))
    except AsyncSDKError as error:
        reply("error", not isinstance(error, EngineError), str(error))


async def _samples_of(job: Job) -> list[Any]:
    prompts = await prompts_of(job.args)  # First, as it prepares the import of vLLM.
    from asyncsdk.tuning.tokens import Tokeniser

    return await Tokeniser(prompts, job.spec, job.options).samples(job.rows)


def _exit_when_input_closes() -> None:
    os.read(0, 1)
    os._exit(1)
