"""Starts and stops the embedded engine, and falls back to stock vLLM if the hook fails."""

import asyncio
import importlib
import os
import sys
import threading
import warnings
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, ExitStack, aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from asyncsdk.engines import settings
from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.base import Engine
from asyncsdk.engines.embedded.trial import HookError, may_be_the_hooks_fault, try_hook
from asyncsdk.engines.processes import environment, isolation, torch_addons
from asyncsdk.engines.processes.early_core import EarlyCore
from asyncsdk.engines.processes.parent import OutputPipe
from asyncsdk.engines.rules import refused_by_speculation
from asyncsdk.engines.tuned_task import TunedTask
from asyncsdk.errors import ConfigError, EngineDeadError, EngineStartError, RequestError
from asyncsdk.protocol import hook
from asyncsdk.support import vllm_versions
from asyncsdk.support.checks import reject_unknown
from asyncsdk.types import (
    Backend,
    Event,
    LoRA,
    Options,
    Plan,
    Prompt,
    Rendering,
    Request,
    Spec,
    Stats,
)

if TYPE_CHECKING:
    from asyncsdk.engines.embedded.frontend import Frontend
    from asyncsdk.engines.vllm_api import Vllm

_HOOKLESS_WARNING = (
    "asyncsdk runs on vLLM's stock structured output. Values are still validated, but "
    'on_limit="close" and a backend for each request are refused. The hook is off because {why}'
)

# The engine arguments that a checkpoint counts as part of the model.
_MODEL_ARGUMENTS = {
    *("revision", "code_revision", "tokenizer", "tokenizer_revision"),
    *("dtype", "quantization", "reasoning_parser", "backend"),
}

# A build changes the process's environment while it runs, so two must not overlap.
_build_lock = threading.Lock()


class EmbeddedEngine(Engine):
    """vLLM's `AsyncLLM`, with its core in a child process."""

    def __init__(self, args: EngineArgs, defaults: Options) -> None:
        self.model = args.model
        name = refused_by_speculation(defaults)
        if name and vllm_versions.speculation_limits_sampling():
            if args.drafts is True:
                raise ConfigError(f"The default `{name}` cannot go with drafts: pass drafts=False.")
            args = args.model_copy(update={"drafts": False})
        self.args = args
        # Without the hook there is only one backend, so choose the one that calls will ask for.
        backend = defaults.get("backend")
        if backend in (None, "auto"):
            backend = args.backend
        self._hookless_args = args.model_copy(update={"hook": False, "backend": backend})
        self._hook_required = args.hook is True
        self._can_score = True
        self._warned = False
        self._phase = ""
        self._abandoned = False
        self._output: OutputPipe | None = None
        self._vllm: Vllm | None = None
        self._frontend: Frontend | None = None

    @property
    def dead(self) -> bool:
        return self._vllm is not None and self._vllm.dead

    def can_score(self, prompt: Prompt) -> bool:
        return self._can_score

    def identity(self) -> dict[str, object]:
        chosen = self.args.model_dump(include=_MODEL_ARGUMENTS, exclude_defaults=True)
        return super().identity() | chosen

    async def start(self) -> None:
        vllm_versions.require_vllm()
        vllm_versions.warn_if_untested()
        why = "of hook=False."
        if self.args.hook is not False:
            try:
                await self._start(self.args)
                self._hook_required = True  # It works here, so a later failure has another cause.
                return
            except EngineStartError as error:
                if self._hook_required or not may_be_the_hooks_fault(error):
                    raise
                why = f"it does not work with vLLM {vllm_versions.installed()}. {error}"
                if hook.TOKENIZER_MARK in error.log:
                    why = f"{hook.TOKENIZER_MARK}. {error}"
            await self.aclose()
        try:
            await self._start(self._hookless_args)
        except ConfigError as error:
            if self.args.hook is not False:
                error.add_note(f"The hook was tried first, but {why}")
            raise
        if not self._warned:
            self._warned = True
            warnings.warn(_HOOKLESS_WARNING.format(why=why), RuntimeWarning, stacklevel=1)

    async def aclose(self) -> None:
        frontend = self._frontend
        vllm, self._vllm, self._frontend = self._vllm, None, None
        async with AsyncExitStack() as steps:  # They run in reverse, even after a cancellation.
            if self._output is not None:
                steps.callback(self._output.close)
            if vllm is not None:
                steps.push_async_callback(vllm.aclose)
            if frontend is not None:
                steps.push_async_callback(frontend.adapters.aclose)

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        assert self._output is not None
        try:
            async with aclosing(self._started_frontend().generate(request)) as events:
                async for event in events:
                    yield event
        except EngineDeadError as error:
            if cause := self._output.first_exception():
                error.add_note(f"The engine reported: {cause}")
            raise

    async def prepare(self, spec: Spec, backend: Backend | None) -> Plan:
        return await self._started_frontend().prepare(spec, backend)

    async def render(self, request: Request) -> Rendering:
        return await self._started_frontend().render(request)

    async def task_of(self, lora: LoRA) -> TunedTask | None:
        return await self._started_frontend().task_of(lora)

    async def stats(self) -> Stats:
        return await self._started_frontend().stats()

    def _started_frontend(self) -> "Frontend":
        assert self._frontend is not None
        return self._frontend

    async def _start(self, args: EngineArgs) -> None:
        self._phase, self._abandoned = "Importing vLLM", False
        self._output = output = OutputPipe()
        progress = asyncio.create_task(_show_progress(self.model, lambda: self._phase))
        building = asyncio.create_task(asyncio.to_thread(self._build, args, output))
        try:
            await asyncio.shield(building)
            self._phase = "Warming up"
            await self._warm_up()
            self.can_think = await self._started_frontend().can_think()
            if args.hook is not False:
                await try_hook(self, with_drafts=settings.has_v2_drafts(args))
        except asyncio.CancelledError:
            self._abandoned = True
            output.close()  # The children exit, which makes the build fail.
            await asyncio.gather(building, return_exceptions=True)
            raise
        except ConfigError:
            raise
        except Exception as error:
            message = _start_failure_message(self.model, error, output.first_exception())
            raise EngineStartError(message, log=output.last_lines()) from error
        finally:
            progress.cancel()
            await asyncio.wait([progress])

    def _build(self, args: EngineArgs, output: OutputPipe) -> None:
        """Import vLLM and load the model. This blocks, so it runs in a thread."""
        with (
            _build_lock,
            isolation.restoring_environment(),
            isolation.quiet_logging(),
            isolation.without_full_collections(),
            output.attaching_children(),
            ExitStack() as stack,
        ):
            os.environ.update(environment.variables(args))
            early_core = None
            # On a GPU, vLLM may choose a core's devices and memory node as it spawns it.
            if vllm_versions.is_cpu_build() and args.data_parallel_size == 1:
                early_core = EarlyCore(environment.cpu_variables(args))
                stack.callback(early_core.close)
            isolation.preload_torch()
            torch_addons.hide_broken()
            from asyncsdk.engines import vllm_api

            vllm_api.hide_from_model_inspection()
            if early_core is not None:
                stack.enter_context(vllm_api.spawning_cores_with(early_core))
            # Imported now, it does not delay the first schema, and its objects are frozen too.
            importlib.import_module("asyncsdk.schemas.building")
            if vllm_api.on_cpu():
                os.environ.update(environment.cpu_variables(args))
            self._phase = f"Loading {self.model}"
            if not self._abandoned:
                with isolation.without_hub_progress_bars():
                    self._load(args)

    def _load(self, args: EngineArgs) -> None:
        from asyncsdk.engines import vllm_api
        from asyncsdk.engines.embedded import frontend

        known, on_cpu = vllm_api.ENGINE_FIELDS, vllm_api.on_cpu()
        reject_unknown(args.extra, known, "vLLM argument in `extra`:")
        arguments = settings.vllm_arguments(args, on_cpu=on_cpu, known=known)
        chooses_backend = args.hook is False and args.backend == "auto"
        if chooses_backend and not vllm_api.llguidance_reads_tokenizer(arguments):
            args = args.model_copy(update={"backend": "xgrammar"})
            arguments = settings.vllm_arguments(args, on_cpu=on_cpu, known=known)
        optional = settings.drafts_are_optional(args, arguments)
        self._vllm = vllm_api.Vllm(arguments, drafts_optional=optional)
        self._frontend = frontend.Frontend(self._vllm, args)
        self.context_length = self._vllm.max_model_len
        self._can_score = self._vllm.scores_labels
        self.default_temperature = self._vllm.sampling_defaults.get("temperature", 1.0)

    async def _warm_up(self) -> None:
        """Pay the first request's one-off costs now."""
        request = Request.new(Prompt.from_text("Hi"), None, {"max_tokens": 2})
        with suppress(RequestError):  # Such as a context too short for the chat template.
            async for _ in self.generate(request):
                pass


def _start_failure_message(model: str, error: Exception, child_cause: str | None) -> str:
    if child_cause is not None:
        cause = child_cause
    elif "Failed core proc(s)" in str(error) and "-9" in str(error):
        cause = "its process was killed, most likely for lack of memory"
    elif isinstance(error, HookError):
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error}"
    if isinstance(error, ImportError) and (error.name or "").startswith("vllm"):
        cause += f". {vllm_versions.describe()}"
    if "torchvision" in cause.lower():
        cause += torch_addons.advice_on_torchvision()
    return f"The engine could not start {model!r}: {cause}"


async def _show_progress(model: str, phase: Callable[[], str]) -> None:
    """Redraw a status line until cancelled, if stderr is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        return
    from tqdm import tqdm

    with tqdm(desc=phase(), bar_format="{desc} [{elapsed}]", leave=False) as line:
        while True:
            if size := _bytes_downloading(model):
                line.set_description_str(f"Downloading {model}: {size / 1e6:,.0f} MB")
            else:
                line.set_description_str(phase())
            await asyncio.sleep(0.2)


def _bytes_downloading(model: str) -> int:
    # The download runs in a child process, so its progress is read from the hub's cache.
    cache = getattr(sys.modules.get("huggingface_hub.constants"), "HF_HUB_CACHE", None)
    if cache is not None:
        with suppress(OSError):
            blobs = list(Path(cache, f"models--{model.replace('/', '--')}", "blobs").iterdir())
            if any(blob.suffix == ".incomplete" for blob in blobs):
                return sum(blob.stat().st_size for blob in blobs)
    return 0
