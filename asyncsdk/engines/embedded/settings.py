"""Turns `EngineArgs` into vLLM's arguments and environment, with defaults that suit a guest."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from asyncsdk.decoding import wire
from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.embedded import heap
from asyncsdk.errors import ConfigError
from asyncsdk.schemas.spec import BackendName

HOOK = "asyncsdk.decoding.hook.scheduler.build_scheduler"
LORA_EXTENSION = "asyncsdk.decoding.hook.lora.AdapterLoader"
TESTED_VLLM = ("0.32.", "0.35.")
TUNED_VLLM = "0.32."
"""The release whose CPU worker and model runner the SDK's own speed-ups are written for."""
CPU_WORKER = "asyncsdk.decoding.hook.cpu_worker.TunedWorker"
CPU_KV_CACHE_BYTES = 2**30

# vLLM's names for the backends that serve without the hook.
_STOCK_BACKENDS = {"llguidance": "guidance", "xgrammar": "xgrammar"}
_VLLM_STEP_REQUESTS, _VLLM_STEP_TOKENS = 128, 2048
_HOOK_DRAFT_TOKENS = 32
_HOOK_DRAFTS = {
    "method": "custom_class",
    "model": wire.PROPOSER,
    "num_speculative_tokens": _HOOK_DRAFT_TOKENS,
}
# On any runner, vLLM's own lookup copies values from the prompt and keys from the shown schema.
_STOCK_DRAFTS = {
    "method": "ngram",
    "num_speculative_tokens": 6,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 4,
}


def environment(args: EngineArgs) -> dict[str, str]:
    """The variables to set while the engine is built. Those that the user has set win."""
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


def cpu_environment(args: EngineArgs) -> dict[str, str]:
    """More of the same, for an engine on CPU."""
    defaults = dict(heap.VARIABLES)
    if args.enforce_eager is not False:
        # Or the first request for logprobs would hold up all others while a C++ compiler runs.
        defaults["TORCHDYNAMO_DISABLE"] = "1"
    sizes = (args.tensor_parallel_size, args.pipeline_parallel_size, args.data_parallel_size)
    if (
        max(sizes) == 1
        and args.distributed_executor_backend in (None, "uni")
        and "VLLM_CPU_OMP_THREADS_BIND" not in os.environ  # Only a worker process can be bound.
    ):
        # A lone worker runs inside the core process, which saves a process and its start.
        defaults["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        # Numba, which vLLM's n-gram lookup uses, would raise OpenMP's thread count to its own.
        threads = os.environ.get("OMP_NUM_THREADS", str(_cpu_threads()))
        defaults |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), threads)
    return {name: value for name, value in defaults.items() if name not in os.environ}


def vllm_arguments(args: EngineArgs, *, on_cpu: bool) -> dict[str, Any]:
    """Keyword arguments for `AsyncEngineArgs`."""
    ours = {"backend", "drafts", "hook", "extra"}
    given = args.model_dump(exclude=ours, exclude_none=True) | args.extra
    # vLLM's default seed is 0, with which every run of a program would draw the same samples.
    defaults: dict[str, Any] = {"seed": int.from_bytes(os.urandom(3))}
    hooked = args.hook is not False
    defaults |= {"scheduler_cls": HOOK} if hooked else _without_hook(args, on_cpu=on_cpu)
    tuned = hooked and on_cpu and vllm_version().startswith(TUNED_VLLM)
    tuned = tuned and "worker_cls" not in given
    if _wants_drafts(args, by_default=tuned):
        defaults["speculative_config"] = dict(_HOOK_DRAFTS if tuned else _STOCK_DRAFTS)
    if on_cpu:
        # The prefix cache shares whole blocks only, and vLLM's own CPU blocks hold 128 tokens.
        defaults |= {"enforce_eager": True, "block_size": 32, "max_model_len": -1}
        if tuned:
            defaults |= {"worker_cls": CPU_WORKER, "block_size": _smallest_block()}
        if "gpu_memory_utilization" not in given:  # vLLM would claim 92% of RAM.
            defaults["kv_cache_memory_bytes"] = CPU_KV_CACHE_BYTES
    if args.enable_lora and hooked:
        if "worker_extension_cls" in given:
            raise ConfigError("`worker_extension_cls` is taken: enable_lora=True needs it.")
        defaults["worker_extension_cls"] = LORA_EXTENSION
        if has_hook_drafts(defaults):
            defaults |= _room_for_drafts_beside_adapters(args)
    return defaults | given


def stock_backend(args: EngineArgs) -> BackendName:
    """The one backend of an engine that runs without the hook."""
    return "llguidance" if args.backend == "auto" else args.backend


def _without_hook(args: EngineArgs, *, on_cpu: bool) -> dict[str, Any]:
    if (backend := stock_backend(args)) not in _STOCK_BACKENDS:
        raise ConfigError(f"Without the hook, `backend` is llguidance or xgrammar, not {backend}.")
    if "structured_outputs_config" in args.extra:
        raise ConfigError("`structured_outputs_config` is taken: choose with `backend`.")
    if on_cpu and args.enable_lora:
        raise ConfigError(
            "On a CPU, enable_lora=True needs the hook: vLLM would apply an adapter to requests "
            "that ask for none."
        )
    if on_cpu and (args.drafts is True or _has_own_speculation(args)):
        raise ConfigError("On a CPU, speculation needs the hook, which mends how vLLM samples.")
    # `disable_any_whitespace` would also ban the space after `:`, and small models then go astray.
    return {"structured_outputs_config": {"backend": _STOCK_BACKENDS[backend]}}


def _room_for_drafts_beside_adapters(args: EngineArgs) -> dict[str, Any]:
    """With adapters, vLLM demands that one step can hold a whole draft for every request."""
    requests = args.max_num_seqs or _VLLM_STEP_REQUESTS
    needed = requests * (1 + _HOOK_DRAFT_TOKENS)
    tokens = args.max_num_batched_tokens or max(needed, _VLLM_STEP_TOKENS)
    if tokens < needed and args.drafts == "auto":
        return {"speculative_config": None}
    return {"max_num_seqs": requests, "max_num_batched_tokens": tokens}


def _wants_drafts(args: EngineArgs, *, by_default: bool) -> bool:
    """Whether the SDK sets up speculation. Where it is unmeasured, it must be asked for."""
    own_speculation = _has_own_speculation(args)
    if own_speculation or args.drafts != "auto":
        return args.drafts is True and not own_speculation
    # vLLM refuses both of these beside speculation.
    return by_default and args.pipeline_parallel_size == 1 and "logits_processors" not in args.extra


def _has_own_speculation(args: EngineArgs) -> bool:
    return args.speculative_config is not None or any(it.startswith("spec_") for it in args.extra)


def has_hook_drafts(arguments: Mapping[str, Any]) -> bool:
    return bool(arguments.get("speculative_config") == _HOOK_DRAFTS)


def refused_by_speculation(options: Mapping[str, Any]) -> str | None:
    """The name of a set option that vLLM cannot apply to drafts."""
    if options.get("min_p"):
        return "min_p"
    return "logit_bias" if (options.get("extra") or {}).get("logit_bias") else None


def vllm_version() -> str:
    from importlib import metadata  # It would add a tenth to the time of `import asyncsdk`.

    for name in ("vllm", "vllm-cpu"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return ""


def _spans_nodes(args: EngineArgs) -> bool:
    return (
        "ray" in (args.distributed_executor_backend, args.extra.get("data_parallel_backend"))
        or args.distributed_executor_backend == "external_launcher"
        or args.extra.get("nnodes", 1) > 1
        or "data_parallel_address" in args.extra
    )


def _smallest_block() -> int:
    """The attention kernels for AMX and for Arm need blocks of 32 tokens."""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            flags = file.read(16384)
    except OSError:
        return 32
    return 16 if " avx2" in flags and " amx_tile" not in flags else 32


def _cpu_threads() -> int:
    """One thread for each usable physical core but one, which is left to the host."""
    import psutil

    logical = os.cpu_count() or 1
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else logical
    cores = usable * (psutil.cpu_count(logical=False) or logical) // logical
    return max(1, min(cores, _container_cores() or cores) - 1)


def _container_cores() -> int | None:
    """More threads than a container's quota would make each step wait on the throttle."""
    try:
        with open("/sys/fs/cgroup/cpu.max", encoding="ascii") as file:
            quota, period = file.read().split()
        return max(1, int(quota) // int(period))
    except (OSError, ValueError):
        return None
