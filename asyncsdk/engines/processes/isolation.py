"""Keeps vLLM's start from changing or stalling the caller's process."""

import atexit
import ctypes
import gc
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from asyncsdk.engines.processes.python_internals import watching_environment

# These print notices about the machine during a start, through handlers of their own.
_NOISY_LOGGERS = ("torch.utils.cpp_extension", "huggingface_hub.utils._http")
_NULL_HANDLER = logging.NullHandler()


@contextmanager
def restoring_environment() -> Iterator[None]:
    """On exit, undo this thread's changes to the environment. Other threads' changes stay."""
    this_thread = threading.current_thread()
    before: dict[str, str | None] = {}

    def remember(name: str) -> None:
        if threading.current_thread() is this_thread:
            before.setdefault(name, os.environ.get(name))
        else:
            before.pop(name, None)

    try:
        with watching_environment(remember):
            yield
    finally:
        for name, value in list(before.items()):
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def without_full_collections() -> Iterator[None]:
    """Suspend full garbage collections while vLLM is first imported, then freeze all objects.

    The import makes a million objects. A full collection over them would stop every thread for
    half a second, both during the import and afterwards.
    """
    if "vllm" in sys.modules:
        yield
        return
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # Otherwise native modules report their objects as leaked.
        gc.set_threshold(*thresholds)


def preload_torch() -> None:
    """Load PyTorch's largest libraries with the GIL released, which `import` does not do."""
    spec = importlib.util.find_spec("torch")
    if "torch" in sys.modules or sys.platform != "linux" or spec is None or spec.origin is None:
        return
    dlopen = ctypes.CDLL(None).dlopen
    for name, scope in (
        ("libtorch_global_deps.so", os.RTLD_GLOBAL),
        ("libtorch.so", os.RTLD_LOCAL),
    ):
        path = os.path.join(os.path.dirname(spec.origin), "lib", name)
        if not dlopen(os.fsencode(path), os.RTLD_NOW | scope):
            return  # `import torch` will load the library itself, or report the problem.


@contextmanager
def without_hub_progress_bars() -> Iterator[None]:
    """Hide the hub's progress bars, which it draws even for cached files and into log files."""
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    if "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ:  # The user's choice holds.
        yield
        return
    with disable_progress_bars():
        yield


@contextmanager
def quiet_logging() -> Iterator[None]:
    """Send vLLM's log only to the caller's handlers, and drop other libraries' start-up notices."""
    this_thread = threading.current_thread()

    def should_show(record: logging.LogRecord) -> bool:
        return record.thread != this_thread.ident or record.levelno >= logging.ERROR

    record_factory = logging.getLogRecordFactory()
    logging.getLogger("vllm").addHandler(_NULL_HANDLER)
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).addFilter(should_show)
    try:
        yield
    finally:
        # Where Ray is installed, vLLM imports it, and that wraps the factory.
        if logging.getLogRecordFactory().__module__.startswith("ray."):
            logging.setLogRecordFactory(record_factory)
        for name in _NOISY_LOGGERS:
            logging.getLogger(name).removeFilter(should_show)
