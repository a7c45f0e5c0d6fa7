"""vLLM as a program would use it without the SDK: the baseline of every benchmark."""

import os
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from asyncsdk.engines import settings
from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.processes import environment, torch_addons


class PlainVllm:
    """It has the model's defaults and vLLM's, but for those that would fail or be unfair.

    Starting it changes the process's environment, so it needs a process of its own.
    """

    def __init__(self, model: str, **arguments: Any) -> None:
        self.model, self.arguments = model, arguments

    async def start(self) -> None:
        os.environ.update(environment.variables(EngineArgs(self.model)))
        torch_addons.hide_broken()
        import torch
        from vllm import AsyncEngineArgs, AsyncLLMEngine

        from asyncsdk.engines import vllm_api

        vllm_api.hide_from_model_inspection()
        defaults: dict[str, Any] = {"disable_log_stats": True}
        if vllm_api.on_cpu():
            defaults["enforce_eager"] = True
            defaults["kv_cache_memory_bytes"] = settings.CPU_KV_CACHE_BYTES
            cpu = torch.cpu.get_capabilities()
            if cpu.get("avx2") and not cpu.get("avx512_bf16"):
                defaults["dtype"] = "float32"
        arguments = {"model": self.model, "max_model_len": -1, **defaults, **self.arguments}
        arguments |= vllm_api.unsuited_defaults(arguments, drafts_optional=False)
        self.engine = AsyncLLMEngine.from_engine_args(
            AsyncEngineArgs(**arguments), usage_context=vllm_api.usage_context()
        )
        self._sampling = self.engine.model_config.get_diff_sampling_param()

    async def text(self, *arguments: Any, **sampling: Any) -> str:
        """Like `outputs`, for a caller that waits for the whole answer."""
        from vllm.sampling_params import RequestOutputKind

        sampling["output_kind"] = RequestOutputKind.FINAL_ONLY
        return "".join([output.text async for output in self.outputs(*arguments, **sampling)])

    async def outputs(
        self,
        prompt: str,
        structured: Mapping[str, Any] | None = None,
        earlier_turns: Sequence[Mapping[str, str]] = (),
        tools: Sequence[Mapping[str, Any]] | None = None,
        **sampling: Any,
    ) -> AsyncIterator[Any]:
        """Yield each new piece of the answer. `structured` is for `StructuredOutputsParams`."""
        from vllm.renderers import ChatParams
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        template = {"add_generation_prompt": True, "enable_thinking": False, "tools": tools}
        _, (rendered,) = await self.engine.renderer.render_chat_async(
            [[*earlier_turns, {"role": "user", "content": prompt}]],
            ChatParams(chat_template_kwargs=template),
        )
        params = SamplingParams(
            structured_outputs=structured and StructuredOutputsParams(**structured),
            **self._sampling | {"output_kind": RequestOutputKind.DELTA} | sampling,
        )
        async for output in self.engine.generate(rendered, params, uuid.uuid4().hex):
            yield output.outputs[0]
