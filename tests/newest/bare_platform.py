"""A vLLM platform with no device."""

from vllm.platforms.interface import Platform, PlatformEnum


def register():
    return f"{__name__}.BarePlatform"


class BarePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "vllm.v1.worker.worker_base.WorkerBase"
