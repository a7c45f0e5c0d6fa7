"""Makes a worker run vLLM's forward pass beside ours, and note whether the two agree."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

VARIABLE = "TEST_FORWARD_LOG"


@contextmanager
def expecting_equal_steps(folder):
    """Yield the `extra` of an engine whose steps must all equal vLLM's, bit for bit."""
    log = folder / "steps"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, str(log))
        yield {"worker_extension_cls": f"{__name__}.Comparer"}
    assert set(log.read_text().split()) == {"True"}


def __getattr__(name):
    """vLLM asks for the worker's extension in the worker, before it loads the model."""
    if name != "Comparer":
        raise AttributeError(name)
    from asyncsdk.plugin.cpu.layer_loop import LayerLoop

    ours = LayerLoop.__call__

    def both(forward, *arguments, **keywords):
        # Ours goes first, so that it cannot read keys and values that vLLM's has cached.
        states = ours(forward, *arguments, **keywords)
        with Path(os.environ[VARIABLE]).open("a") as log:
            print(states.equal(forward.stock(*arguments, **keywords)), file=log)
        return states

    LayerLoop.__call__ = both
    return type("Comparer", (), {})
