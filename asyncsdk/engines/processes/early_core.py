"""Spawns the core before vLLM asks for it, so that it imports vLLM while the host does.

vLLM can spawn its core only once it has itself been imported. A small model's start takes about
20 s of CPU time, and this lets 5 to 6 s of it run in parallel.
"""

import importlib
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any

from asyncsdk.engines.processes import isolation, torch_addons
from asyncsdk.engines.processes.parent import ROLE_VARIABLE

_CORE_NAME = "EngineCore"
_MODULES_TO_IMPORT = ("vllm.v1.engine.core", "asyncsdk.decoding.router")


class EarlyCore(SpawnContext):
    """A `multiprocessing` context for vLLM, which runs the core in a process that is waiting.

    Args:
        variables: Those that the core needs from its first moment. It gets the rest with its work.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        inbox, self._outbox = Pipe(duplex=False)
        self._waiting = SpawnProcess(target=_wait_for_work, args=(inbox,), name=_CORE_NAME)
        self._libraries = _preloaded_libraries()
        with inbox, isolation.restoring_environment():
            os.environ.update(variables)
            self._waiting.start()

    def Process(self, **arguments: Any) -> Any:  # type: ignore[override]
        if arguments.get("name") == _CORE_NAME:
            return _Core(self, **arguments)
        return SpawnProcess(**arguments)

    def hand_over(self, work: Callable[[], object]) -> SpawnProcess | None:
        """Return the process that has taken the work. If it cannot, end it and return `None`."""
        if not self._outbox.closed and _preloaded_libraries() == self._libraries:
            # A queue can be pickled only for a new process, and the waiting one may have ended.
            with suppress(RuntimeError, BrokenPipeError):
                self._outbox.send((dict(os.environ), sys.path, bytes(ForkingPickler.dumps(work))))
                self._outbox.close()
                return self._waiting
        self.close()
        return None

    def close(self) -> None:
        """End the process, unless it has been given work."""
        if not self._outbox.closed:
            self._outbox.close()
            self._waiting.kill()
            self._waiting.join()


class _Core:
    """Stands for the process that runs the core: the waiting one if it can, or else a new one."""

    def __init__(
        self,
        early: EarlyCore,
        target: Callable[..., object],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] = {},
        **others: Any,
    ) -> None:
        self._early = early
        self._work = partial(target, *args, **kwargs)
        self._process = SpawnProcess(target=self._work, **others)

    def start(self) -> None:
        if waiting := self._early.hand_over(self._work):
            self._process = waiting
        else:
            self._process.start()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._process, name)


def _preloaded_libraries() -> list[str]:
    """A running process cannot preload a library. vLLM adds libgomp, for bound workers only."""
    paths = os.environ.get("LD_PRELOAD", "").split(":")
    return [path for path in paths if path and "libgomp" not in path]


def _wait_for_work(inbox: Connection) -> None:
    """This runs in the child."""
    # An import that fails here fails again in the work, if the work needs it.
    with isolation.without_full_collections(), suppress(Exception):
        torch_addons.hide_broken()
        for module in _MODULES_TO_IMPORT:
            importlib.import_module(module)
    with inbox:
        variables, sys.path[:], work = inbox.recv()
    variables.pop(ROLE_VARIABLE, None)
    # Rewriting the unchanged ones too would keep vLLM from setting the process's title.
    os.environ.update(variables.items() - os.environ.items())
    pickle.loads(work)()
