"""Every call into vLLM from the host process, and the translation of its errors.

`decoding/hook/` is its counterpart in the core process.
"""

import asyncio
import dataclasses
import sys
from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from vllm import AsyncEngineArgs, RequestOutput, SamplingParams
from vllm.config import StructuredOutputsConfig
from vllm.config.logging import LoggingConfig
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.renderers import ChatParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError as VllmDeadError

from asyncsdk._checks import reject_unknown
from asyncsdk.decoding import wire
from asyncsdk.engines.embedded import companions
from asyncsdk.errors import (
    AsyncSDKError,
    ConfigError,
    EngineDeadError,
    EngineError,
    OverloadedError,
    RequestError,
)
from asyncsdk.prompts import Message

T = TypeVar("T")

SAMPLING_FIELDS = [name for name in SamplingParams.__struct_fields__ if not name.startswith("_")]
_SHUTDOWN_SECONDS = 5.0
_DEATH_POLL_SECONDS = 0.05


class Structure(NamedTuple):
    """A request's constraint, in vLLM's terms."""

    fields: Mapping[str, Any]
    """Those of `StructuredOutputsParams`."""
    extra_args: Mapping[str, str] = {}
    after_thinking: Mapping[str, Any] | None = None
    """If vLLM is to wait for the end of the thinking: the chat template's arguments."""


def hide_from_model_inspection() -> None:
    """vLLM imports a model's class in a subprocess of its own, unless it has cached the result."""
    if hidden := companions.hidden_names():
        from vllm.model_executor.models import registry

        code = (
            f"import runpy, sys; sys.modules.update(dict.fromkeys({hidden!r})); "
            f"runpy.run_module({registry.__name__!r}, run_name='__main__', alter_sys=True)"
        )
        registry._SUBPROCESS_COMMAND = [sys.executable, "-c", code]


def on_cpu() -> bool:
    return bool(current_platform.is_cpu())


def _sampling_params(values: Mapping[str, Any], structure: Structure | None) -> SamplingParams:
    values = {**values, "output_kind": RequestOutputKind.DELTA}
    if structure is not None:
        values["structured_outputs"] = StructuredOutputsParams(**structure.fields)
        values["extra_args"] = {**(values.get("extra_args") or {}), **structure.extra_args}
    try:
        params = SamplingParams(**values)
        # vLLM does not check types, and a wrong one would break the core as it reads the request.
        msgspec.msgpack.decode(msgspec.msgpack.encode(params), type=SamplingParams)
    except Exception as error:
        raise ConfigError(f"vLLM refuses these options: {error}") from error
    params.skip_clone = True
    return params


def _lora_request(number: int, folder: Path) -> LoRARequest:
    # vLLM tells adapters apart by name in some places, and by number in others.
    return LoRARequest(f"adapter-{number}", number, str(folder))


def suits_drafts(arguments: Mapping[str, Any]) -> bool:
    """A recurrent state cannot take back a wrong draft, and vLLM refuses `min_p` beside drafts."""
    model = AsyncEngineArgs(**arguments).create_model_config()
    unusual = model.is_hybrid or model.is_attention_free or model.is_encoder_decoder
    return not (unusual or model.is_diffusion or model.get_diff_sampling_param().get("min_p"))


class Vllm:
    """A running `AsyncLLM`. Building one blocks; all else runs on the engine's loop."""

    def __init__(self, arguments: Mapping[str, Any], *, drafts_optional: bool) -> None:
        known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        reject_unknown(arguments, known, "vLLM argument in `extra`:")
        arguments = {"logging_config": LoggingConfig(configure_logging=False), **arguments}
        if isinstance(structured := arguments.get("structured_outputs_config"), dict):
            arguments["structured_outputs_config"] = StructuredOutputsConfig(**structured)
        if drafts_optional and not suits_drafts(arguments):
            arguments["speculative_config"] = None
        self._llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))
        config = self._llm.vllm_config
        self.max_model_len: int = config.model_config.max_model_len
        self._checks_adapters = "asyncsdk" in (config.parallel_config.worker_extension_cls or "")
        self.speculates = config.speculative_config is not None
        self.sampling_defaults: dict[str, Any] = config.model_config.get_diff_sampling_param()
        self._tokenizer = self._llm.renderer.get_tokenizer()
        # Tokenizers that are not Hugging Face's have their template built in.
        self.has_chat_template = bool(getattr(self._tokenizer, "chat_template", True))
        name = config.structured_outputs_config.reasoning_parser
        self._parser_class = ReasoningParserManager.get_reasoning_parser(name) if name else None
        self.reasoning_parser({})  # Fails now if the tokenizer lacks the parser's markers.

    @property
    def dead(self) -> bool:
        return bool(self._llm.errored)

    def reasoning_parser(self, template_arguments: Mapping[str, Any]) -> Any:
        if self._parser_class is None:
            return None
        return self._parser_class(self._tokenizer, chat_template_kwargs=dict(template_arguments))

    async def render_text(self, text: str) -> Any:
        return (await self._llm.renderer.render_cmpl_async([{"prompt": text}]))[0]

    async def render_chat(self, messages: Sequence[Message], arguments: Mapping[str, Any]) -> Any:
        params = ChatParams(chat_template_kwargs={"add_generation_prompt": True, **arguments})
        _, prompts = await self._llm.renderer.render_chat_async([list(messages)], params)
        return prompts[0]

    async def generate(
        self,
        request_id: str,
        prompt: Any,
        sampling: Mapping[str, Any],
        structure: Structure | None,
        *,
        priority: int,
        adapter: tuple[int, Path] | None,
    ) -> AsyncGenerator[RequestOutput, None]:
        thinking = structure.after_thinking if structure else None
        outputs = self._llm.generate(
            prompt,
            _sampling_params(sampling, structure),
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

    async def ask_hook(self, question: str, *arguments: str) -> str:
        """Call the hook by way of the core's utility calls, which are looked up by name."""
        call = self._llm.engine_core.call_utility_async(wire.UTILITY, question, *arguments)
        return str(await self._unless_dead(call))

    async def count_requests(self) -> int:
        await self._unless_dead(self._llm.is_sleeping())  # Only a working core can answer this.
        return int(self._llm.get_num_unfinished_requests())

    async def load_adapter(self, number: int, folder: Path) -> str | None:
        """Load an adapter, and return what is wrong with it, if anything."""
        request = _lora_request(number, folder)
        if not self._checks_adapters:
            return await self._load_unchecked(request)
        arguments = (request.lora_name, number, str(folder))
        call = self._llm.collective_rpc("asyncsdk_load_adapter", args=arguments)
        layers, faults = zip(*await self._unless_dead(call), strict=True)
        return max(faults) or (None if any(layers) else "it changes none of this model's layers")

    async def unload_adapter(self, number: int) -> None:
        await self._unless_dead(self._llm.remove_lora(number))

    async def aclose(self) -> None:
        cores = []
        with suppress(AttributeError):  # These are private, and Ray's cores are no processes.
            cores = self._llm.engine_core.resources.engine_manager.processes
        self._llm.shutdown(timeout=_SHUTDOWN_SECONDS)
        for core in cores:
            core.join(_SHUTDOWN_SECONDS)  # vLLM kills a slow one, but does not wait for it.
        # This cache would hold each engine's copies of the tokenizer: 50 MB for a small one.
        with suppress(KeyError, AttributeError):
            sys.modules["vllm.utils.func_utils"]._supports_kw.cache_clear()
        await asyncio.sleep(0)  # It leaves its sockets for the loop to close.

    async def _load_unchecked(self, request: LoRARequest) -> str | None:
        try:
            await self._unless_dead(self._llm.add_lora(request))
        except EngineDeadError:
            raise
        except AsyncSDKError as error:
            return str(error)
        return None

    async def _unless_dead(self, call: Awaitable[T]) -> T:
        """vLLM leaves a utility call waiting for ever if the core dies before it answers."""
        answer = asyncio.ensure_future(call)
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
