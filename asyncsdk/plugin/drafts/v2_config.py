"""Describes `v2_runner` to vLLM. Every process imports this, so it leaves the runner unimported."""

from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig


class SchedulerDraftsConfig(SpeculatorConfig):  # type: ignore[misc]
    speculator_class = "asyncsdk.plugin.entry_points.EmptySpeculator"
