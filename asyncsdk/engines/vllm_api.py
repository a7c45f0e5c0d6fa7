"""The calls into vLLM from the host process, and the translation of its errors.

`plugin/` is its counterpart in the core process.
"""

import asyncio
import dataclasses
import logging
import math
import multiprocessing
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from multiprocessing.context import BaseContext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import llguidance.hf
import msgspec
from vllm import AsyncEngineArgs, RequestOutput, SamplingParams
from vllm.config import CacheConfig, ObservabilityConfig, ParallelConfig, StructuredOutputsConfig
from vllm.config.logging import LoggingConfig
from vllm.exceptions import GracefulHTTPError, VLLMClientError, VLLMValidationError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.renderers import ChatParams, renderer_from_config
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.usage.usage_lib import UsageContext
from vllm.utils.mistral import is_mistral_tokenizer
from vllm.v1.engine import utils as engine_utils
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError as VllmDeadError

from asyncsdk.engines.processes import torch_addons
from asyncsdk.engines.sampler_limits import SamplerLimits, check_sendable
from asyncsdk.errors import (
    AsyncSDKError,
    ConfigError,
    EngineDeadError,
    EngineError,
    OverloadedError,
    RequestError,
)
from asyncsdk.formats.finding import ON
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions

T = TypeVar("T")

ENGINE_FIELDS = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
SAMPLING_FIELDS = [name for name in SamplingParams.__struct_fields__ if not name.startswith("_")]
_SHUTDOWN_SECONDS = 5.0
_DEATH_POLL_SECONDS = 0.05


class VllmConstraint(NamedTuple):
    """A request's constraint, in vLLM's terms."""

    fields: Mapping[str, Any]
    """The arguments of `StructuredOutputsParams`."""
    extra_args: Mapping[str, str] = {}
    after_thinking: Mapping[str, Any] | None = None
    """The chat template's arguments, if vLLM should start the constraint after the thinking."""


def hide_from_model_inspection() -> None:
    """Hide broken PyTorch add-ons from the subprocess in which vLLM inspects a model's class."""
    if hidden := torch_addons.hidden_names():
        from vllm.model_executor.models import registry

        code = (
            f"import runpy, sys; sys.modules.update(dict.fromkeys({hidden!r})); "
            f"runpy.run_module({registry.__name__!r}, run_name='__main__', alter_sys=True)"
        )
        registry._SUBPROCESS_COMMAND = [sys.executable, "-c", code]


@contextmanager
def spawning_cores_with(context: BaseContext) -> Iterator[None]:
    """Make vLLM take the cores that this thread starts from `context`."""
    thread = threading.current_thread()
    original = getattr(engine_utils, "get_mp_context", multiprocessing.get_context)

    def get_mp_context() -> Any:
        return context if threading.current_thread() is thread else original()

    engine_utils.get_mp_context = get_mp_context
    try:
        yield
    finally:
        engine_utils.get_mp_context = original


def on_cpu() -> bool:
    return bool(current_platform.is_cpu())


def usage_context() -> Any:
    """This decides a step's default size.

    A GPU gets that of `vllm.LLM`, up to eight times the plain default. A CPU keeps the small steps
    that were measured.
    """
    return UsageContext.ENGINE_CONTEXT if on_cpu() else UsageContext.LLM_CLASS


def must_render_tokens(tokenizer: Any) -> bool:
    """Whether a chat's text cannot stand for its tokens, as with Mistral's own tokenizers."""
    return bool(is_mistral_tokenizer(tokenizer))


def thought_markers(parser_name: str | None, tokenizer: Any) -> tuple[str, str] | None:
    """Return what opens and closes a thought, if one of vLLM's reasoning parsers says so."""
    if not parser_name:
        return None
    parser_class = ReasoningParserManager.get_reasoning_parser(parser_name)
    parser = parser_class(tokenizer, chat_template_kwargs=ON)  # It checks the tokenizer.
    opening, closing = parser.reasoning_start_str, parser.reasoning_end_str
    return (opening, closing) if opening and closing else None


@contextmanager
def without_template_warnings() -> Iterator[None]:
    """vLLM logs each sample that a template refuses, as if a user's request had failed."""
    thread, logger = threading.get_ident(), logging.getLogger("vllm.renderers.hf")

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_from_elsewhere)
    try:
        yield
    finally:
        logger.removeFilter(is_from_elsewhere)


def renderer_for(arguments: Mapping[str, Any]) -> Any:
    """Build the renderer that an engine would have, with no weights and no device."""
    config = SimpleNamespace(
        model_config=_model_config({"max_model_len": -1, **arguments}),
        parallel_config=ParallelConfig(),
        cache_config=CacheConfig(),
        observability_config=ObservabilityConfig(),
    )
    return renderer_from_config(config)


def invalid_request(message: str) -> Exception:
    error: Exception = VLLMValidationError(message)
    return error


def chat_params(template_arguments: Mapping[str, Any]) -> Any:
    return ChatParams(chat_template_kwargs=dict(template_arguments))


def _sampling_params(
    values: Mapping[str, Any], constraint: VllmConstraint | None
) -> SamplingParams:
    values = {**values, "output_kind": RequestOutputKind.DELTA}
    if constraint is not None:
        values["structured_outputs"] = StructuredOutputsParams(**constraint.fields)
        values["extra_args"] = {**(values.get("extra_args") or {}), **constraint.extra_args}
    try:
        params = SamplingParams(**values)
        check_sendable(params)
        # vLLM does not check types, and a wrong one would break the core as it reads the request.
        msgspec.msgpack.decode(msgspec.msgpack.encode(params), type=SamplingParams)
    except Exception as error:
        raise ConfigError(f"vLLM refuses these options: {error}") from error
    params.skip_clone = True
    return params


def _lora_request(number: int, folder: Path) -> LoRARequest:
    # vLLM tells adapters apart by name in some places, and by number in others.
    return LoRARequest(f"adapter-{number}", number, str(folder))


def _engine_args(arguments: Mapping[str, Any]) -> AsyncEngineArgs:
    arguments = {"logging_config": LoggingConfig(configure_logging=False), **arguments}
    if isinstance(structured := arguments.get("structured_outputs_config"), dict):
        arguments["structured_outputs_config"] = StructuredOutputsConfig(**structured)
    return AsyncEngineArgs(**arguments)


def _model_config(arguments: Mapping[str, Any]) -> Any:
    if arguments["max_model_len"] == -1:  # Not every model takes it: see `unsuited_defaults`.
        arguments = {**arguments, "max_model_len": None}
    return _engine_args(arguments).create_model_config()


def unsuited_defaults(arguments: Mapping[str, Any], *, drafts_optional: bool) -> dict[str, None]:
    """Return `None` for each of our defaults that this model cannot start with."""
    fits_context = arguments["max_model_len"] == -1
    if not (drafts_optional or fits_context):
        return {}
    model = _model_config(arguments)
    stated_context, _ = model.model_arch_config.derived_max_model_len_and_key
    unsuited: dict[str, None] = {}
    if drafts_optional and not _suits_drafts(model):
        unsuited["speculative_config"] = None
    # vLLM fits a context to memory by shortening the model's own. 0.32 fails if it has none.
    if fits_context and math.isinf(stated_context):
        unsuited["max_model_len"] = None
    return unsuited


def llguidance_reads_tokenizer(arguments: Mapping[str, Any]) -> bool:
    """Whether vLLM's own llguidance backend can work with the model's tokenizer."""
    tokenizer = cached_tokenizer_from_config(_model_config(arguments))
    if is_mistral_tokenizer(tokenizer):
        return bool(tokenizer.is_tekken)
    try:
        llguidance.hf.from_tokenizer(tokenizer)
    except ValueError:  # A slow tokenizer, or one whose decoder it does not know.
        return False
    return True


def _suits_drafts(model: Any) -> bool:
    """Whether the model can use drafts.

    A recurrent state cannot undo a wrong draft, and vLLM refuses a default `min_p` with drafts.
    """
    unusual = model.is_hybrid or model.is_attention_free or model.is_encoder_decoder
    return not (unusual or model.is_diffusion or model.get_diff_sampling_param().get("min_p"))


class Vllm:
    """A running `AsyncLLM`. Building one blocks; all else runs on the engine's loop."""

    def __init__(self, arguments: Mapping[str, Any], *, drafts_optional: bool) -> None:
        arguments = {**arguments, **unsuited_defaults(arguments, drafts_optional=drafts_optional)}
        self._llm = AsyncLLM.from_engine_args(
            _engine_args(arguments), usage_context=usage_context()
        )
        config = self._llm.vllm_config
        self.max_model_len: int = config.model_config.max_model_len
        self._checks_adapters = "asyncsdk" in (config.parallel_config.worker_extension_cls or "")
        self._has_fixed_slots = vllm_versions.has_fixed_adapter_slots(self._llm)
        self.speculates = config.speculative_config is not None
        self.watermarks = config.watermark_config is not None
        self._limits = SamplerLimits(self._llm)
        self.scores_labels = not self._limits.mixes_up_requests
        self.sampling_defaults: dict[str, Any] = config.model_config.get_diff_sampling_param()
        self.renderer = self._llm.renderer

    @property
    def dead(self) -> bool:
        return bool(self._llm.errored)

    async def generate(
        self,
        request_id: str,
        prompt: Any,
        sampling: Mapping[str, Any],
        constraint: VllmConstraint | None,
        *,
        priority: int,
        adapter: tuple[int, Path] | None,
    ) -> AsyncGenerator[RequestOutput, None]:
        thinking = constraint.after_thinking if constraint else None
        params = _sampling_params(sampling, constraint)
        self._limits.check(params)
        outputs = self._llm.generate(
            prompt,
            params,
            request_id,
            priority=priority,
            lora_request=adapter and _lora_request(*adapter),
            reasoning_ended=thinking is None,
            reasoning_parser_kwargs={"chat_template_kwargs": thinking} if thinking else None,
        )
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    yield output
        except Exception as error:
            raise self._translate(error) from error

    async def ask_each_hook(self, question: str, *arguments: str) -> list[str]:
        """Ask the hook in each data-parallel replica, through the method it adds to the core."""
        asking = self._llm.engine_core.call_utility_all_async(hook.UTILITY, question, *arguments)
        return list(await self._unless_dead(asking))

    async def count_requests(self) -> int:
        await self._unless_dead(self._llm.is_sleeping())  # Only a working core can answer this.
        return int(self._llm.get_num_unfinished_requests())

    async def load_adapter(self, number: int, folder: Path) -> str | None:
        """Load an adapter, and return what is wrong with it, if anything."""
        request = _lora_request(number, folder)
        if not self._checks_adapters:
            return await self._load_unchecked(request)
        # vLLM must give out the slot first, or the workers would evict an adapter that holds one.
        if self._has_fixed_slots and (fault := await self._load_unchecked(request)):
            return fault
        arguments = (request.lora_name, number, str(folder))
        loading = self._llm.collective_rpc("asyncsdk_load_adapter", args=arguments)
        layers, faults = zip(*await self._unless_dead(loading), strict=True)
        if fault := max(faults):
            return str(fault)
        if not any(layers):
            return "it changes none of this model's layers"
        return None

    async def unload_adapter(self, number: int) -> None:
        if not self._has_fixed_slots:
            await self._unless_dead(self._llm.remove_lora(number))

    async def aclose(self) -> None:
        cores = []
        with suppress(AttributeError):  # These are private, and under Ray they do not exist.
            cores = self._llm.engine_core.resources.engine_manager.processes
        self._llm.shutdown(timeout=_SHUTDOWN_SECONDS)
        for core in cores:
            core.join(_SHUTDOWN_SECONDS)  # vLLM kills a slow one, but does not wait for it.
        # This cache would hold each engine's copies of the tokenizer: 50 MB for a small one.
        with suppress(KeyError, AttributeError):
            sys.modules["vllm.utils.func_utils"]._supports_kw.cache_clear()
        await asyncio.sleep(0)  # Let the loop close vLLM's sockets.

    async def _load_unchecked(self, request: LoRARequest) -> str | None:
        try:
            await self._unless_dead(self._llm.add_lora(request))
        except EngineDeadError:
            raise
        except AsyncSDKError as error:
            return str(error)
        return None

    async def _unless_dead(self, pending: Awaitable[T]) -> T:
        """Await an answer from the core, but raise if the core dies. vLLM would wait for ever."""
        answer = asyncio.ensure_future(pending)
        try:
            while not answer.done():
                if self.dead:
                    raise VllmDeadError
                await asyncio.wait([answer], timeout=_DEATH_POLL_SECONDS)
            return answer.result()
        except Exception as error:
            raise self._translate(error) from error
        finally:
            answer.cancel()

    def _translate(self, error: Exception) -> AsyncSDKError:
        if isinstance(error, VllmDeadError) or self.dead:
            return EngineDeadError("The engine has died. `await client.start()` brings it back.")
        if isinstance(error, GracefulHTTPError):
            return OverloadedError(str(error))
        cause = error if str(error) else error.__cause__  # `EngineGenerateError` is empty.
        if isinstance(cause, VLLMClientError | ValueError):
            return RequestError(str(cause))
        return EngineError(str(cause))
