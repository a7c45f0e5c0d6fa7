"""The objects that vLLM loads by dotted name. Each is imported when vLLM asks for it.

They pass through here so that a failed import is marked as the hook's failure.
"""

import pkgutil
from typing import Any

from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions

_LOCATIONS = {
    "build_scheduler": "asyncsdk.plugin.scheduler:build_scheduler",
    "AdapterLoader": "asyncsdk.plugin.lora:AdapterLoader",
    "TunedWorker": "asyncsdk.plugin.cpu.worker:TunedWorker",
    "Int8Worker": "asyncsdk.plugin.cpu.worker:Int8Worker",
    "EmptyProposer": "asyncsdk.plugin.drafts.writer:EmptyProposer",
    "SchedulerDraftsConfig": "asyncsdk.plugin.drafts.v2_config:SchedulerDraftsConfig",
    "EmptySpeculator": "asyncsdk.plugin.drafts.v2_runner:EmptySpeculator",
}


def register_drafts() -> None:
    """Give our drafts a name in vLLM, which calls this plugin in each of its processes."""
    if vllm_versions.takes_v2_drafts():
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

        register_speculative_method(hook.DRAFT_METHOD, f"{__name__}.SchedulerDraftsConfig")


def __getattr__(name: str) -> Any:
    if name not in _LOCATIONS:
        raise AttributeError(name)
    with hook.marking_failures():
        try:
            return pkgutil.resolve_name(_LOCATIONS[name])
        except AttributeError as error:  # vLLM would swallow this, and report a missing name.
            raise ImportError(f"{_LOCATIONS[name]} cannot be imported.") from error
