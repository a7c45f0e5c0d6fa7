"""Keeps vLLM's start from leaving marks on the host process."""

import atexit
import ctypes
import gc
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

# Notices about the machine that libraries print, with handlers of their own, while we start.
_CHATTY_LOGGERS = ("torch.utils.cpp_extension", "huggingface_hub.utils._http")
_NULL_HANDLER = logging.NullHandler()


@contextmanager
def environment_put_back() -> Iterator[None]:
    """Undo this thread's changes to the environment, and keep those of the host's threads."""
    builder = threading.current_thread()
    before: dict[str, str | None] = {}
    plain = type(os.environ)

    def note(name: str) -> None:
        if threading.current_thread() is builder:
            before.setdefault(name, os.environ.get(name))
        else:
            before.pop(name, None)

    class Watched(plain):  # type: ignore[valid-type,misc]
        def __setitem__(self, name: str, value: str) -> None:
            note(name)
            super().__setitem__(name, value)

        def __delitem__(self, name: str) -> None:
            note(name)
            super().__delitem__(name)

    os.environ.__class__ = Watched
    try:
        yield
    finally:
        os.environ.__class__ = plain
        for name, value in list(before.items()):
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def short_collections() -> Iterator[None]:
    """Keep the million objects that importing vLLM makes out of the garbage collector's way.

    A full collection over them stops every thread for half a second, during the import and for
    ever after. So none runs meanwhile, and then all that exists is set aside, once.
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
        atexit.register(gc.unfreeze)  # Or native modules would report their objects as leaked.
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
            return  # The import will find its own way, or say what is wrong.


@contextmanager
def no_hub_bars() -> Iterator[None]:
    """The hub draws bars even for cached files, and even into a log file. We show our own."""
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    with nullcontext() if "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ else disable_progress_bars():
        yield


@contextmanager
def quiet_logging() -> Iterator[None]:
    """Let vLLM log as a library should: to the host's handlers, or else nowhere."""
    builder = threading.current_thread()

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != builder.ident or record.levelno >= logging.ERROR

    record_factory = logging.getLogRecordFactory()
    logging.getLogger("vllm").addHandler(_NULL_HANDLER)
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).addFilter(from_elsewhere)
    try:
        yield
    finally:
        # Where Ray is installed, vLLM imports it, and that wraps the factory.
        if logging.getLogRecordFactory().__module__.startswith("ray."):
            logging.setLogRecordFactory(record_factory)
        for name in _CHATTY_LOGGERS:
            logging.getLogger(name).removeFilter(from_elsewhere)
