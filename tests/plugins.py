"""Changes vLLM from outside, in every process of an engine, by way of its plugin system."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def vllm_plugin(folder, group, function):
    """Plugins are found by entry point, so this one gets a distribution of its own."""
    name = function.rpartition(":")[2]
    (info := folder / f"{name}-0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[vllm.{group}_plugins]\n{name} = {function}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield


def _in_a_child():
    import multiprocessing

    return multiprocessing.parent_process() is not None


def bypass_the_hook():
    """A vLLM in which the hook is installed with no error, and then never called."""
    if _in_a_child():
        from vllm.v1.structured_output import StructuredOutputManager

        stock = StructuredOutputManager.grammar_init
        StructuredOutputManager.grammar_init = property(stock.__get__, lambda *_: None)


def rename_an_internal():
    """A vLLM in which the hook cannot be imported."""
    if _in_a_child():
        from vllm.v1.structured_output import backend_types

        del backend_types.StructuredOutputGrammar


def treat_the_hook_as_a_class():
    """A vLLM that fails on the hook in its own code, where the error gets no mark."""
    if _in_a_child():
        from vllm.config import SchedulerConfig

        stock = SchedulerConfig.get_scheduler_cls
        SchedulerConfig.get_scheduler_cls = lambda config: stock(config).mro()[0]
