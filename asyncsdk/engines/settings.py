"""Turns `EngineArgs` into vLLM's arguments, with defaults that leave room for the host program."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from asyncsdk.engines.args import EngineArgs
from asyncsdk.errors import ConfigError
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions
from asyncsdk.types import BackendName

HOOK = "asyncsdk.plugin.entry_points.build_scheduler"
LORA_EXTENSION = "asyncsdk.plugin.entry_points.AdapterLoader"
CPU_WORKER = "asyncsdk.plugin.entry_points.TunedWorker"
INT8_WORKER = "asyncsdk.plugin.entry_points.Int8Worker"
CPU_KV_CACHE_BYTES = 2**30
GPU_MEMORY_SHARE = 0.92
"""vLLM may otherwise take all free memory, and leave the host none."""

# vLLM's names for the backends that serve without the hook.
_STOCK_BACKENDS = {"llguidance": "guidance", "xgrammar": "xgrammar"}
_VLLM_STEP_REQUESTS, _VLLM_STEP_TOKENS = 128, 2048  # vLLM's default limits for one step.
_HOOK_DRAFT_TOKENS = 32
_HOOK_DRAFTS = {
    "method": "custom_class",
    "model": hook.PROPOSER,
    "num_speculative_tokens": _HOOK_DRAFT_TOKENS,
}
# The V2 runner's masks have a row for each token that a draft may hold, used or not.
_V2_DRAFTS = {"method": hook.DRAFT_METHOD, "num_speculative_tokens": 16}
# vLLM's n-gram lookup works on any model runner. It drafts values from the prompt, and keys from
# the schema that the prompt shows.
_STOCK_DRAFTS = {
    "method": "ngram",
    "num_speculative_tokens": 6,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 4,
}


def vllm_arguments(
    args: EngineArgs, *, on_cpu: bool, known: Collection[str] = ()
) -> dict[str, Any]:
    """Return the keywords for `AsyncEngineArgs`: our defaults, overridden by what was given.

    `known` names the arguments of the installed vLLM, for defaults that only some releases take.
    """
    given = given_arguments(args)
    # vLLM's default seed is 0, with which every run of a program would draw the same samples.
    defaults: dict[str, Any] = {"seed": int.from_bytes(os.urandom(3))}
    defaults["max_model_len"] = -1  # As much of the model's context as the cache holds.
    hooked = args.hook is not False
    if hooked:
        defaults["scheduler_cls"] = HOOK
    else:
        defaults |= _without_hook(args, on_cpu=on_cpu)
    # Whether our own CPU worker runs the model.
    tuned = hooked and on_cpu and "worker_cls" not in given
    tuned = tuned and vllm_versions.release() == vllm_versions.TUNED
    if has_v2_drafts(args):
        defaults |= {"speculative_config": dict(_V2_DRAFTS), "async_scheduling": False}
    elif _wants_drafts(args, by_default=tuned):
        defaults["speculative_config"] = dict(_HOOK_DRAFTS if tuned else _STOCK_DRAFTS)
    if on_cpu:
        defaults |= _cpu_defaults(args, tuned=tuned)
    else:
        defaults["gpu_memory_utilization"] = GPU_MEMORY_SHARE
    if args.quantization == "int8":
        _check_int8(args, on_cpu=on_cpu, tuned=tuned)
        given |= {"quantization": None, "worker_cls": INT8_WORKER}
    if args.enable_lora:
        defaults |= vllm_versions.lora_defaults(known)
    if args.enable_lora and hooked:
        if "worker_extension_cls" in given:
            raise ConfigError("`worker_extension_cls` is taken: enable_lora=True needs it.")
        defaults["worker_extension_cls"] = LORA_EXTENSION
        if _has_hook_drafts(defaults):
            defaults |= _room_for_drafts_beside_adapters(args)
    return defaults | given


def given_arguments(args: EngineArgs) -> dict[str, Any]:
    """Return those of the arguments that are vLLM's own, and are not left to a default."""
    sdk_only = {"backend", "drafts", "hook", "extra"}
    return args.model_dump(exclude=sdk_only, exclude_none=True) | args.extra


def stock_backend(args: EngineArgs) -> BackendName:
    """Return the backend that serves every request when the hook is off."""
    return "llguidance" if args.backend == "auto" else args.backend


def _cpu_defaults(args: EngineArgs, *, tuned: bool) -> dict[str, Any]:
    # The prefix cache shares whole blocks only, and vLLM's own CPU blocks hold 128 tokens.
    defaults: dict[str, Any] = {"enforce_eager": True, "block_size": 32}
    if tuned:
        defaults["worker_cls"] = CPU_WORKER
        flags = cpu_flags()
        if "avx2" in flags and "amx_tile" not in flags:  # The AMX and Arm kernels need 32.
            defaults["block_size"] = 16
    if args.gpu_memory_utilization is None:  # vLLM would claim 92% of RAM.
        defaults["kv_cache_memory_bytes"] = CPU_KV_CACHE_BYTES
    return defaults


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
        raise ConfigError("On a CPU, speculation needs the hook, which fixes vLLM's sampling.")
    # `disable_any_whitespace` stays off: it bans the space after `:`, which small models need.
    return {"structured_outputs_config": {"backend": _STOCK_BACKENDS[backend]}}


def _check_int8(args: EngineArgs, *, on_cpu: bool, tuned: bool) -> None:
    needs = {
        "an x86 CPU with AVX2": on_cpu and "avx2" in cpu_flags(),
        f"vLLM {vllm_versions.TUNED}, the hook, and no `worker_cls` of your own": tuned,
        "eager mode": args.enforce_eager is not False,
        "a `dtype` of bfloat16": args.dtype in ("auto", "bfloat16"),
    }
    for need, is_met in needs.items():
        if not is_met:
            raise ConfigError(f'quantization="int8" needs {need}.')


def _room_for_drafts_beside_adapters(args: EngineArgs) -> dict[str, Any]:
    """With adapters, vLLM demands that one step can hold a whole draft for every request."""
    requests = args.max_num_seqs or _VLLM_STEP_REQUESTS
    needed = requests * (1 + _HOOK_DRAFT_TOKENS)
    tokens = args.max_num_batched_tokens or max(needed, _VLLM_STEP_TOKENS)
    if tokens < needed and args.drafts == "auto":
        return {"speculative_config": None}
    return {"max_num_seqs": requests, "max_num_batched_tokens": tokens}


def _wants_drafts(args: EngineArgs, *, by_default: bool) -> bool:
    """Whether the SDK sets up speculation. It is on by default only where its gain is measured."""
    if _has_own_speculation(args):
        return False
    if args.drafts != "auto":
        return args.drafts
    # vLLM refuses both of these beside speculation.
    return by_default and args.pipeline_parallel_size == 1 and "logits_processors" not in args.extra


def has_v2_drafts(args: EngineArgs) -> bool:
    """Whether the hook drafts for the V2 runner. If not, `drafts=True` has vLLM's n-gram lookup."""
    return (
        _wants_drafts(args, by_default=False)
        and args.hook is not False
        and args.pipeline_parallel_size == 1  # Only the last stage has a speculator.
        and not args.extra.get("async_scheduling")
        and vllm_versions.takes_drafts_plugin()
    )


def _has_own_speculation(args: EngineArgs) -> bool:
    in_extra = any(name.startswith("spec_") for name in args.extra)
    return args.speculative_config is not None or in_extra


def drafts_are_optional(args: EngineArgs, arguments: Mapping[str, Any]) -> bool:
    """Whether `arguments` has drafts only by default, so that an unsuited model may drop them."""
    return args.drafts == "auto" and _has_hook_drafts(arguments)


def _has_hook_drafts(arguments: Mapping[str, Any]) -> bool:
    return bool(arguments.get("speculative_config") == _HOOK_DRAFTS)


def cpu_flags() -> list[str]:
    """Return the names of the CPU's instruction sets, among other words."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
        return file.read(16384).split()
    return []
