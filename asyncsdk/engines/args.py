"""The arguments that build an embedded engine."""

import os
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError
from typing_extensions import TypedDict, Unpack

from asyncsdk.errors import ConfigError
from asyncsdk.support.checks import config_error, reject_unknown
from asyncsdk.types import Backend

DType = Literal["auto", "half", "float16", "bfloat16", "float", "float32"]
Drafts = Literal["auto"] | bool
Hook = Literal["auto"] | bool
SchedulingPolicy = Literal["fcfs", "priority"]


class EngineKeywords(TypedDict, total=False):
    """The fields of `EngineArgs`, as keywords for type checkers."""

    tokenizer: str | None
    tokenizer_mode: str
    revision: str | None
    code_revision: str | None
    tokenizer_revision: str | None
    trust_remote_code: bool
    dtype: DType
    quantization: str | None
    tensor_parallel_size: int
    pipeline_parallel_size: int
    data_parallel_size: int
    distributed_executor_backend: str | None
    max_model_len: int | None
    gpu_memory_utilization: float | None
    kv_cache_memory_bytes: int | None
    seed: int | None
    enforce_eager: bool | None
    disable_custom_all_reduce: bool
    enable_lora: bool
    max_loras: int | None
    max_lora_rank: int | None
    max_cpu_loras: int | None
    max_num_seqs: int | None
    max_num_batched_tokens: int | None
    enable_prefix_caching: bool | None
    scheduling_policy: SchedulingPolicy
    reasoning_parser: str | None
    speculative_config: dict[str, Any] | None
    backend: Backend
    drafts: Drafts
    hook: Hook
    enable_log_requests: bool
    disable_log_stats: bool
    extra: dict[str, Any]


class EngineArgs(BaseModel):
    """The checked, immutable settings of an embedded engine. Pass one to `Client` as its model.

    Most are vLLM's own arguments, under the same names. `None` leaves the choice to the SDK or to
    vLLM. A few arguments of older vLLM releases are translated or dropped, with a `FutureWarning`.

    Args:
        model: A hub id or a folder.
        keywords: Any of the other fields, each of which is described where it is declared.
            vLLM's remaining arguments go in `extra`, whose names are checked at the start.

    Raises:
        ConfigError: An argument is unknown or has a bad value, or two arguments conflict.

    Example:
        args = EngineArgs("HuggingFaceTB/SmolLM2-360M-Instruct", max_model_len=2048)
        async with Client(args) as client:
            print((await client.generate("Why is the sea salty?")).text)
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: Annotated[str, Field(min_length=1)]
    """A hub id, or a folder."""
    tokenizer: str | None = None
    """A hub id or folder for the tokenizer, where it is not the model's own."""
    tokenizer_mode: str = "auto"
    """Which tokenizer implementation to use, such as `"hf"` or `"mistral"`."""
    revision: str | None = None
    """The model's branch, tag or commit."""
    code_revision: str | None = None
    """The branch, tag or commit of the model's code."""
    tokenizer_revision: str | None = None
    """The tokenizer's branch, tag or commit."""
    trust_remote_code: bool = False
    """Let the model's repository run its own Python code."""
    dtype: DType = "auto"
    """The type of weights and activations."""
    quantization: str | None = None
    """A method of vLLM's, or `"int8"` to quantize plain weights as they load on an x86 CPU."""

    tensor_parallel_size: PositiveInt = 1
    """How many devices share each layer."""
    pipeline_parallel_size: PositiveInt = 1
    """How many stages the layers are split into."""
    data_parallel_size: PositiveInt = 1
    """How many replicas of the model run."""
    distributed_executor_backend: str | None = None
    """What runs the workers: `"uni"`, `"mp"`, `"ray"`, or the dotted name of a class."""
    disable_custom_all_reduce: bool = False
    """Use NCCL's all-reduce in place of vLLM's."""

    max_model_len: PositiveInt | None = None
    """The context, in tokens. The default is as much of the model's as the cache holds."""
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of the device's memory to claim: 0.92 of a GPU by default. On CPU, it is RAM."""
    kv_cache_memory_bytes: PositiveInt | None = None
    """The size of the KV cache. On CPU the default is 1 GiB."""
    seed: int | None = None
    """The seed for requests that have none. By default each start draws a new one."""
    enforce_eager: bool | None = None
    """Skip graph compilation. On CPU it is skipped by default: it costs minutes, for no gain."""

    enable_lora: bool = False
    """Allow `lora=` on requests."""
    max_loras: PositiveInt | None = None
    """How many adapters one batch may hold."""
    max_lora_rank: PositiveInt | None = None
    """The highest rank that an adapter may have."""
    max_cpu_loras: PositiveInt | None = None
    """How many adapters stay loaded."""

    max_num_seqs: PositiveInt | None = None
    """How many requests run at once. The rest queue."""
    max_num_batched_tokens: PositiveInt | None = None
    """How many tokens one model step may take."""
    enable_prefix_caching: bool | None = None
    """Reuse the KV cache for prompts that share a prefix. It is on by default."""
    scheduling_policy: SchedulingPolicy = "fcfs"
    """`"priority"` allows `priority=` on requests."""

    reasoning_parser: str | None = None
    """A parser of vLLM's, such as `"qwen3"`, whose markers replace those found in the template."""
    speculative_config: dict[str, Any] | None = None
    """vLLM's own speculation settings. They take the place of `drafts`."""
    backend: Backend = "auto"
    """The guided-decoding backend for requests that name none."""
    drafts: Drafts = "auto"
    """Whether to guess tokens ahead from the schema and the prompt, for the model to verify."""
    hook: Hook = "auto"
    """Whether our code guides decoding inside vLLM's core. `"auto"` turns it off if it fails."""

    enable_log_requests: bool = False
    """Log each request, on the `vllm` logger."""
    disable_log_stats: bool = True
    """Turn off vLLM's periodic statistics and its Prometheus metrics."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Any other argument of vLLM's `AsyncEngineArgs`."""

    def __init__(self, model: str | Path = "", **keywords: Unpack[EngineKeywords]) -> None:
        values = _translate_old_arguments({"model": model, **keywords})
        try:
            reject_unknown(values, type(self).model_fields, "engine argument")
        except ConfigError as error:
            raise ConfigError(f"{error} vLLM's other arguments go in `extra`.") from None
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise config_error(error, "engine argument") from None
        self._check_combination()

    def _check_combination(self) -> None:
        for name in self.extra.keys() & type(self).model_fields.keys():
            raise ConfigError(f"{name!r} is an engine argument of its own: move it out of `extra`.")
        if "scheduler_cls" in self.extra and self.hook is not False:
            raise ConfigError("`scheduler_cls` is taken by the hook, unless you pass hook=False.")
        for name in ("max_loras", "max_lora_rank", "max_cpu_loras"):
            if getattr(self, name) is not None and not self.enable_lora:
                raise ConfigError(f"`{name}` needs enable_lora=True.")


def backend_name(name: Any) -> Any:
    """Translate "guidance", which is vLLM's name for llguidance. Other values pass unchanged."""
    return "llguidance" if name == "guidance" else name


_DROPPED = {
    "swap_space": "vLLM no longer swaps to CPU memory",
    "max_context_len_to_capture": "vLLM now sizes its CUDA graphs by itself",
    "max_seq_len_to_capture": "vLLM now sizes its CUDA graphs by itself",
}


def _translate_old_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Translate or drop the arguments of older vLLM releases, with a warning for each."""

    def warn(message: str) -> None:
        warnings.warn(message, FutureWarning, stacklevel=4)

    for name in ("model", "tokenizer"):
        if isinstance(values.get(name), os.PathLike):
            values[name] = os.fspath(values[name])
    for name, reason in _DROPPED.items():
        if name in values:
            del values[name]
            warn(f"`{name}` is dropped: {reason}.")
    for old, new, translate in (
        ("disable_log_requests", "enable_log_requests", lambda value: not value),
        ("guided_decoding_backend", "backend", backend_name),
    ):
        if old in values:
            value = translate(values.pop(old))
            if values.setdefault(new, value) != value:
                raise ConfigError(f"`{old}` contradicts `{new}`, which replaces it.")
            warn(f"`{old}` is translated to {new}={value!r}.")
    if values.get("tokenizer_mode") == "slow":
        values["tokenizer_mode"] = "auto"
        warn("tokenizer_mode='slow' is translated to 'auto': vLLM has no slow tokenizers now.")
    return values
