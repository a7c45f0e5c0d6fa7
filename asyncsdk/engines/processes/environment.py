"""The environment variables that vLLM starts with."""

import os
import sys

from asyncsdk.engines.args import EngineArgs
from asyncsdk.support import heap


def variables(args: EngineArgs) -> dict[str, str]:
    """Return the variables for any device. Only the start method overrides the user's own."""
    defaults = {"VLLM_LOGGING_LEVEL": "WARNING"}
    if "VLLM_DO_NOT_TRACK" not in os.environ:
        defaults["VLLM_NO_USAGE_STATS"] = "1"
    if not _spans_nodes(args):
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        defaults |= {
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
    chosen = {name: value for name, value in defaults.items() if name not in os.environ}
    return chosen | {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}  # A threaded host must not fork.


def cpu_variables(args: EngineArgs) -> dict[str, str]:
    """Return the further variables for a CPU, leaving out those that the user has set."""
    defaults = dict(heap.VARIABLES)
    if args.enforce_eager is not False:
        # Otherwise the first request for logprobs stalls all others while a C++ compiler runs.
        defaults["TORCHDYNAMO_DISABLE"] = "1"
    sizes = (args.tensor_parallel_size, args.pipeline_parallel_size, args.data_parallel_size)
    if (
        max(sizes) == 1
        and args.distributed_executor_backend in (None, "uni")
        and "VLLM_CPU_OMP_THREADS_BIND" not in os.environ  # Only a worker process can be bound.
    ):
        # A single worker can run inside the core, which saves starting another process.
        defaults["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        # Numba, which vLLM's n-gram lookup uses, would raise OpenMP's thread count to its own.
        threads = os.environ.get("OMP_NUM_THREADS", str(_cpu_threads()))
        defaults |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), threads)
    return {name: value for name, value in defaults.items() if name not in os.environ}


def _spans_nodes(args: EngineArgs) -> bool:
    return (
        "ray" in (args.distributed_executor_backend, args.extra.get("data_parallel_backend"))
        or args.distributed_executor_backend == "external_launcher"
        or args.extra.get("nnodes", 1) > 1
        or "data_parallel_address" in args.extra
    )


def _cpu_threads() -> int:
    """Count the usable physical cores, less one that is left for the host."""
    import psutil

    logical = os.cpu_count() or 1
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else logical
    cores = usable * (psutil.cpu_count(logical=False) or logical) // logical
    return max(1, min(cores, _container_cores() or cores) - 1)


def _container_cores() -> int | None:
    """Return the container's CPU quota, if any. More threads than that would be throttled."""
    try:
        with open("/sys/fs/cgroup/cpu.max", encoding="ascii") as file:
            quota, period = file.read().split()
        return max(1, int(quota) // int(period))
    except (OSError, ValueError):
        return None
